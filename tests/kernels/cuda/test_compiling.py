import re

import pytest

from bucketing_kernels.cuda.programs import SWEEP, Tuning, elements_program, scheduler_program
from bucketing_kernels.cuda.selection.launches import selection_program

from ...emulator.building import kernel_names
from .nvrtc import compile_report, kernel_ptx
from .usual_programs import JOBS, programs_of

pytestmark = pytest.mark.needs_dev_tools

ARCHITECTURES = ("sm_75", "sm_80", "sm_90", "sm_100")


def assert_compiles_without_spills(program, architecture):
    report = compile_report(program, architecture)
    local_bytes = {name: kernel.spill_bytes + kernel.stack_bytes for name, kernel in report.items()}
    assert local_bytes == dict.fromkeys(kernel_names(program.source()), 0)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_scheduler(architecture):
    assert_compiles_without_spills(scheduler_program(Tuning()), architecture)
    assert_compiles_without_spills(elements_program(Tuning()), architecture)


@pytest.mark.parametrize(
    "program",
    sorted(set(map(scheduler_program, SWEEP)) - {scheduler_program(Tuning())}),
    ids=lambda program: str(program.macros),
)
def test_the_tunings_of_the_sweep(program):
    assert_compiles_without_spills(program, "sm_90")


TYPES = pytest.mark.parametrize(
    ("architecture", "dtype", "index_dtype"),
    [(name, "float32", "int32") for name in ARCHITECTURES]
    + [("sm_90", "float64", "int64"), ("sm_75", "float16", "int32")],
)


@TYPES
def test_the_order_statistics(architecture, dtype, index_dtype):
    assert_compiles_without_spills(selection_program(dtype, index_dtype, Tuning()), architecture)


@TYPES
@pytest.mark.parametrize("job", JOBS)
def test_generated_kernels(job, architecture, dtype, index_dtype):
    for program in programs_of(job, dtype, index_dtype):
        assert_compiles_without_spills(program, architecture)


# The stand-in has no caches, and only one architecture. NVRTC has another compiler from 100 on.
@pytest.mark.parametrize("architecture", ["compute_75", "compute_100"])
def test_assertions_and_fences_are_compiled_in(architecture):
    ranks = selection_program("float32", "int32", Tuning())
    kernels = {}
    for program in (scheduler_program(Tuning()), elements_program(Tuning()), ranks):
        kernels |= kernel_ptx(program, architecture)
    checking = {name for name, ptx in kernels.items() if "__assertfail," in ptx}
    assert checking == {"find_bounds", "order_in_grid", "lay_out_offsets", "put_in_slot_order"}
    for name in ("order_in_grid", "lay_out_offsets", "rank_hubs"):
        assert re.search(r"membar\.gl|fence\.\w+\.gpu", kernels[name])
        assert "global.nc" not in kernels[name]  # No fence refreshes the read-only cache.
