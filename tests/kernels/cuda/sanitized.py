"""Every kernel on small inputs, for compute-sanitizer on a GPU and for ASan on the emulator."""

import numpy as np

from bucketing import backends
from bucketing_kernels.cuda.device import CupyDevice, import_cupy
from bucketing_kernels.cuda.workspace import Workspace
from bucketing_kernels.ordering import INT32

from ... import cases
from ...emulator import SMALL_TILES
from .layout_checks import check_index, check_offsets


def carve_apart(space, **sizes):
    """In place of `Workspace.carve`, whose one allocation would hide overruns."""
    return {
        name: space.address(space.allocate((size // 4,), INT32)) for name, size in sizes.items()
    }


def exercise_the_scheduler(device, shapes=("int32", "one hub", "33 bits")):
    """`device` has `SMALL_TILES`, and stands behind the CUDA backend."""
    random = np.random.default_rng(0)
    for edges in (0, 1, 129, 513, 1025):
        for shape in shapes:
            cases.check_both_functions("cuda", cases.SHAPES[shape](random, edges), random)
        index = cases.power_law(random, edges)
        for num_nodes in (edges // 6 + 1, 2 * edges + 1):
            check_index(device, index, num_nodes)
            check_offsets(device, index, num_nodes)


def prepare(device):
    """For a process of its own."""
    Workspace.carve = carve_apart
    backends.open_device = lambda keys, gpu: device
    return device


if __name__ == "__main__":
    import_cupy().cuda.set_allocator(None)  # A pool rounds sizes up, which would hide overruns.
    gpu = prepare(CupyDevice())
    gpu.multiprocessors, gpu.tuning = 2, SMALL_TILES
    exercise_the_scheduler(gpu)
