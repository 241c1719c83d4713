import re

import pytest

from bucketing_kernels.cuda.programs import SWEEP, Tuning, elements_program, scheduler_program
from bucketing_kernels.cuda.shipped.variants import FILES, Variant, reducer_program

from ...emulator.building import kernel_names
from .nvrtc import compile_report, kernel_ptx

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


@pytest.mark.parametrize("subject", FILES)
@pytest.mark.parametrize(
    ("architecture", "variant"),
    [(name, Variant(4, 4, 4, 4)) for name in ARCHITECTURES] + [("sm_90", Variant(8, 2, 8, 8))],
    ids=str,
)
def test_the_reducers(subject, architecture, variant):
    widths = {1, variant.width} if subject in ("folds", "gradients") else {1}
    for width in widths:
        program = reducer_program(subject, variant._replace(width=width), Tuning())
        assert_compiles_without_spills(program, architecture)


# The stand-in has no caches, and only one architecture. NVRTC has another compiler from 100 on.
@pytest.mark.parametrize("architecture", ["compute_75", "compute_100"])
def test_assertions_and_fences_are_compiled_in(architecture):
    ranks = reducer_program("ranks", Variant(4, 1, 4, 4), Tuning())
    kernels = {}
    for program in (scheduler_program(Tuning()), elements_program(Tuning()), ranks):
        kernels |= kernel_ptx(program, architecture)
    checking = {name for name, ptx in kernels.items() if "__assertfail," in ptx}
    assert checking == {"find_bounds", "order_in_grid", "lay_out_offsets", "put_in_slot_order"}
    for name in ("order_in_grid", "lay_out_offsets", "rank_hubs"):
        assert re.search(r"membar\.gl|fence\.\w+\.gpu", kernels[name])
        assert "global.nc" not in kernels[name]  # No fence refreshes the read-only cache.
