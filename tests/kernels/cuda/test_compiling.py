import pytest

from bucketing_kernels.cuda.programs import SWEEP, Tuning, elements_program, scheduler_program

from ...emulator.building import kernel_names
from .nvrtc import compile_report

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
