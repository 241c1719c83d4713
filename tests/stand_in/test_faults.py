"""Proof that the stand-in catches planted faults, and refuses what it does not know."""

import numpy as np
import pytest

from ..processes import ROOT, run_python

pytestmark = pytest.mark.stand_in

SOURCE = r"""
#define KERNEL extern "C" __global__ void
KERNEL read(const int* in, int* out, long at) { *out = in[at]; }
KERNEL write(int* in, int* out, long at) { in[at] = 1; }
KERNEL add(int* in, int* out, long at) { atomicAdd(in + at, 1); }
KERNEL read_bytes(const char* in, int* out, long at) { *out = *(const int*)(in + at); }
KERNEL write_vector(int* in, int* out, long at) { *(int4*)(in + at) = int4{1, 2, 3, 4}; }

KERNEL shared_array(int* in, int* out, long at) {
  __shared__ int first[8], second[8];
  first[at] = second[*in] = 1;
  __syncthreads();
  *out = first[in[1]] + second[in[2]];
}

KERNEL shared_vector(int* in, int* out, long at) {
  __shared__ __align__(16) int numbers[8];
  *(int4*)(numbers + at) = int4{1, 2, 3, 4};
  __syncthreads();
  *out = numbers[*in];
}

KERNEL local_array(int* in, int* out, long at) {
  int numbers[8];
  for (int i = 0; i < 8; ++i) numbers[in[i]] = i;
  *out = numbers[at];
}

KERNEL unwritten(int* in, int* out, long at) {
  __shared__ int numbers[8];
  numbers[at] = 0;
  __syncthreads();
  *out = numbers[in[1]];
}

KERNEL missed_barrier(int* in, int* out, long at) {
  if (threadIdx.x < at) __syncthreads();
  else *out = __shfl_sync(~0u, *in, 0);
}

KERNEL wrong_members(int* in, int* out, long at) {
  *out = __ballot_sync(threadIdx.x < at ? 0xffffu : ~0u, 1);
}

KERNEL wait_for_other_block(volatile int* in, int* out, long at) {
  atomicAdd((int*)in, 1);
  while (*in < gridDim.x) __nanosleep(20);
}

KERNEL unknown_opcode(int* in, int* out, long at) {
  if (at) asm volatile("pmevent 1;");
}
KERNEL unknown_modifier(int* in, int* out, long at) {
  asm("add.sat.s32 %0, %1, %1;" : "=r"(*out) : "r"(*in));
}
KERNEL unknown_register(int* in, int* out, long at) { *out = clock(); }
KERNEL unknown_function(int* in, int* out, long at) { printf("%d", *in); }
"""


@pytest.fixture
def run(cupy):
    """Launches a kernel on the numbers 0 to 7, and returns what it wrote."""

    def launch(kernel, at, numbers=None, blocks=1, threads=1, **options):
        numbers = cupy.asarray(np.arange(8, dtype=np.int32)) if numbers is None else numbers
        out = cupy.zeros(1, np.int32)
        cupy.RawKernel(SOURCE, kernel, **options)((blocks,), (threads,), (numbers, out, at))
        return out.item()

    return launch


@pytest.mark.parametrize("kernel", ["read", "write", "add", "shared_array", "local_array"])
@pytest.mark.parametrize(("good", "bad"), [(0, -1), (7, 8), (7, 2**20 + 7)])
def test_an_access_out_of_range(run, kernel, good, bad):
    run(kernel, good)
    with pytest.raises(RuntimeError, match=f"{kernel}: .*(out of range|in no allocation)"):
        run(kernel, bad)


@pytest.mark.parametrize("kernel", ["read_bytes", "write_vector", "shared_vector"])
def test_a_misaligned_access(run, kernel):
    run(kernel, 4)
    with pytest.raises(RuntimeError, match=f"{kernel}: .* is misaligned"):
        run(kernel, 2)


def test_freed_memory_and_the_hosts(run, cupy):
    freed = np.uint64(cupy.empty(8).data.ptr)
    with pytest.raises(RuntimeError, match="has been freed"):
        run("read", 0, freed)
    on_host = np.arange(8)
    with pytest.raises(RuntimeError, match="in no allocation"):
        run("read", 0, np.uint64(on_host.ctypes.data))


def test_memory_that_was_never_written_is_poisoned(run, cupy):
    poison = np.frombuffer(b"\xa5" * 4, np.int32)[0]
    assert run("read", 3, cupy.empty(8, np.int32)) == run("unwritten", 0) == poison


def test_lanes_that_disagree_about_who_takes_part(run):
    assert run("wrong_members", 0, threads=32) == -1
    with pytest.raises(RuntimeError, match="members disagree"):
        run("wrong_members", 16, threads=32)


def test_a_deadlock(run):
    with pytest.raises(RuntimeError, match="deadlock"):
        run("missed_barrier", 5, threads=32)
    run("wait_for_other_block", 0, blocks=2, enable_cooperative_groups=True)
    with pytest.raises(RuntimeError, match="not cooperative"):
        run("wait_for_other_block", 0, blocks=2)


@pytest.mark.parametrize(
    ("kernel", "culprit"),
    [
        ("unknown_opcode", "pmevent"),
        ("unknown_modifier", "add.sat.s32"),
        ("unknown_register", "%clock"),
        ("unknown_function", "vprintf"),
    ],
)
def test_what_is_unknown_is_an_error_even_if_it_would_not_run(run, kernel, culprit):
    with pytest.raises(RuntimeError, match=f"unknown .*{culprit}"):
        run(kernel, 0)


@pytest.mark.parametrize(("in_ci", "outcome"), [("", "1 skipped"), ("true", "1 error")])
def test_where_it_cannot_run(in_ci, outcome):
    test = f"{__file__}::test_a_deadlock"
    environment = {"CXX": "no-such-compiler", "CI": in_ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = ("-q", "-rs", "-p", "no:cacheprovider")
    finished = run_python("-m", "pytest", *options, test, environment=environment, cwd=ROOT)
    assert outcome in finished.stdout
    assert "no stand-in for one: it needs g++ 12" in finished.stdout
