"""The kernels under ASan and UBSan, and proof that the emulator catches planted faults."""

import re
import subprocess

import numpy as np
import pytest

from bucketing_kernels.cuda.arguments import OrderJob, Sort
from bucketing_kernels.cuda.programs import scheduler_program
from bucketing_kernels.cuda.selection.launches import selection_program
from bucketing_kernels.cuda.target import CudaTarget

from ... import cases
from ...compiling import COMPILER
from ...devices import SMALL_TILES
from ...emulator import EmulatedDevice
from ...emulator.building import kernel_names
from ...processes import run_python
from . import sanitized

pytestmark = pytest.mark.needs_dev_tools

SCHEDULER = scheduler_program(SMALL_TILES)


def run(exercise, sanitize, fault=None):
    """In a process of its own, since a faulty kernel may crash it."""
    edits = () if fault is None else (fault,)
    code = f"""
from tests import cases, emulator
from tests.kernels.cuda.sanitized import *

device = prepare(emulator.EmulatedDevice(edits={edits!r}, sanitize={sanitize}))
{exercise}
"""
    environment = {}
    if sanitize:
        runtime = subprocess.check_output([COMPILER, "-print-file-name=libasan.so"], text=True)
        environment = {
            "LD_PRELOAD": runtime.strip(),
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        }
    return run_python("-c", code, environment=environment)


def test_the_scheduler_is_clean_under_the_sanitizers():
    finished = run("exercise_the_scheduler(device, cases.SHAPES)", sanitize=True)
    assert finished.returncode == 0, finished.stderr


def test_the_reducers_are_clean_under_the_sanitizers():
    finished = run("exercise_the_reducers(device)", sanitize=True)
    assert finished.returncode == 0, finished.stderr


def test_generated_kernels_are_clean_under_the_sanitizers():
    finished = run("exercise_formulas(device)", sanitize=True)
    assert finished.returncode == 0, finished.stderr


def test_the_sanitizers_reach_every_kernel(use_device):
    device = use_device(EmulatedDevice())
    sanitized.exercise_the_scheduler(device)
    sanitized.exercise_the_reducers(device, [np.float32])
    assert {"fold", "merge_hubs", "map_0"} <= device.launched
    for program in (SCHEDULER, selection_program("float32", "int32", SMALL_TILES)):
        assert set(kernel_names(program.source())) - device.launched == set()


@pytest.mark.parametrize(
    "barrier",
    [
        "__syncthreads();  // All warps have reported.",
        "__syncthreads();  // The stage is free for the values.",
        "__syncwarp();  // Every peer has read the counter.",
        "grid_barrier(job.arrivals);  // Every node is placed.",
        "grid_barrier(arrivals);  // The counts are summed.",
    ],
)
def test_a_removed_barrier_is_caught(barrier):
    finished = run("exercise_the_scheduler(device)", sanitize=False, fault=(barrier, ""))
    assert "AssertionError" in finished.stderr or finished.returncode < 0


def test_a_removed_barrier_of_the_reducers_is_caught():
    fault = ("__syncthreads();  // Every part has counted.", "")
    finished = run("exercise_the_reducers(device, [np.float32])", sanitize=False, fault=fault)
    assert re.search("AssertionError|missed a barrier", finished.stderr) or finished.returncode < 0


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("if (tile_index(item) < length) ((Key*)", "((Key*)", "heap-buffer-overflow"),
        ("digit < RADIX; digit += 32", "digit <= RADIX; digit += 32", "out of bounds"),
    ],
)
def test_an_out_of_bounds_write_is_caught(right, wrong, report):
    assert report in run("exercise_the_scheduler(device)", True, (right, wrong)).stderr


def test_waiting_for_other_blocks_needs_a_cooperative_launch(random):
    device = EmulatedDevice()
    launch = device.launch
    device.launch = lambda *arguments, cooperative=False: launch(*arguments)
    with pytest.raises(RuntimeError, match="not cooperative"):
        CudaTarget(device).lay_out(cases.power_law(random, 600), 600)


def test_wrong_arguments_are_caught():
    for arguments in ((OrderJob(),), (Sort(), OrderJob())):
        with pytest.raises(AssertionError, match="find_bounds"):
            EmulatedDevice().launch(SCHEDULER, "find_bounds", 1, *arguments)
