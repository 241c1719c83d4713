"""The kernels under ASan and UBSan, and proof that the emulator catches planted faults."""

import subprocess

import pytest

from bucketing_kernels.cuda.arguments import Job, Sort
from bucketing_kernels.cuda.source import cuda_source

from ..emulator import COMPILER, SMALL_TILES, EmulatedDevice, build
from ..processes import run_python

pytestmark = pytest.mark.needs_dev_tools

# In a process of its own, since a faulty kernel may crash it.
PROGRAM = """
import sys, numpy
from bucketing import backends
from tests import cases, emulator

sanitize = sys.argv[1] == "True"
device = emulator.EmulatedDevice(source=sys.stdin.read(), sanitize=sanitize)
backends.open_device = lambda keys, gpu: device
random = numpy.random.default_rng(0)
for make in cases.SHAPES.values():
    for edges in (0, 1, 129, 1025):
        cases.check_both_functions("cuda", make(random, edges), random)
"""


def run(source, sanitize):
    build(source, SMALL_TILES, sanitize)
    environment = {}
    if sanitize:
        runtime = subprocess.check_output([COMPILER, "-print-file-name=libasan.so"], text=True)
        environment = {
            "LD_PRELOAD": runtime.strip(),
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        }
    return run_python("-c", PROGRAM, sanitize, input=source, environment=environment)


def planted(right, wrong):
    assert cuda_source().count(right) == 1
    return cuda_source().replace(right, wrong)


def test_the_kernels_are_clean_under_the_sanitizers():
    finished = run(cuda_source(), sanitize=True)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    "barrier",
    [
        "__syncthreads();  // All warps have reported.",
        "__syncthreads();  // The stage is free for the values.",
        "__syncthreads();  // Every node is placed.",
        "__syncwarp();  // Every peer has read the counter.",
    ],
)
def test_a_removed_barrier_is_caught(barrier):
    finished = run(planted(barrier, ""), sanitize=False)
    assert "AssertionError" in finished.stderr or finished.returncode < 0


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("if (tile_index(item) < length) ((Key*)", "((Key*)", "heap-buffer-overflow"),
        ("digit < RADIX; digit += 32", "digit <= RADIX; digit += 32", "out of bounds"),
    ],
)
def test_an_out_of_bounds_write_is_caught(right, wrong, report):
    assert report in run(planted(right, wrong), sanitize=True).stderr


def test_wrong_arguments_are_caught():
    for arguments in ((Job(),), (Sort(), Job())):
        with pytest.raises(AssertionError, match="find_bounds"):
            EmulatedDevice().launch("find_bounds", 1, *arguments)
