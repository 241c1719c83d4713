"""What the tests of the CUDA backend share."""

import contextlib

from bucketing_kernels.cuda.device import CupyDevice, import_cupy
from bucketing_kernels.cuda.programs import Tuning
from bucketing_kernels.ordering import INT32

from .processes import run_python
from .stand_in import has_nvidias_driver

# Tiny tiles, digits and chunks put every boundary within reach of small inputs.
SMALL_TILES = Tuning(
    threads=64,
    items=2,
    digit_bits=4,
    blocks_per_multiprocessor=3,
    single_block_limit=300,
    single_kernel_limit=700,
    reducer_threads=64,
    fold_chunk=4,
    fold_fan_in=4,
    rank_chunk=32,
)


def tuned_device(tuning=SMALL_TILES):
    device = CupyDevice()
    device.tuning = tuning
    return device


def carve_apart(space, **sizes):
    """In place of `Workspace.carve`, whose one allocation would hide overruns."""
    return {
        name: space.address(space.allocate((size // 4,), INT32)) for name, size in sizes.items()
    }


def run_with_cuda(*arguments, **options):
    """`python -m` with these arguments, on the stand-in if there is no GPU."""
    runner = () if has_nvidias_driver() else ("tests.stand_in",)
    return run_python("-m", *runner, *arguments, **options)


@contextlib.contextmanager
def memory_limit(size):
    """CuPy may allocate that many bytes in all. What it frees does not count again."""
    cuda = import_cupy().cuda
    allocate, left = cuda.get_allocator(), size

    def allocate_within_limit(wanted):
        nonlocal left
        left -= wanted
        if left < 0:
            raise cuda.memory.OutOfMemoryError(wanted, size - left - wanted, size)
        return allocate(wanted)

    with cuda.using_allocator(allocate_within_limit):
        yield
