"""Every kernel on small inputs, for compute-sanitizer on a GPU and for ASan on the emulator."""

import numpy as np

from bucketing import backends
from bucketing_kernels.cuda.device import CupyDevice, import_cupy
from bucketing_kernels.cuda.workspace import Workspace

from ... import cases
from ...devices import SMALL_TILES, carve_apart
from ..reducers import reference
from .through_host import ThroughHost


def exercise_the_scheduler(device, shapes=("int32", "one hub", "33 bits")):
    """`device` has `SMALL_TILES`, and stands behind the CUDA backend."""
    random = np.random.default_rng(0)
    for edges in (0, 1, 129, 513, 1025):
        for shape in shapes:
            cases.check_both_functions("cuda", cases.SHAPES[shape](random, edges), random)
        index = cases.power_law(random, edges)
        for num_nodes in (edges // 6 + 1, 2 * edges + 1):
            reference.check_layout(ThroughHost(device), index, num_nodes)
            reference.check_layout(ThroughHost(device), np.sort(index), num_nodes)


def exercise_the_reducers(device, dtypes=(np.float32, np.float64)):
    """`device` has `SMALL_TILES`."""
    random, target = np.random.default_rng(0), ThroughHost(device)
    index, num_nodes = reference.graph_of_degrees(random, [1, 3, 7, 8, 16, 32, 33, 41, 64, 131])
    gather = np.minimum(random.integers(60, size=len(index)), 30)
    for dtype in dtypes:
        weights = random.normal(size=(len(index), 1)).astype(dtype)
        reference.check_softmax(target, index, num_nodes, weights)
        for features in (3, 4):
            values = reference.awkward_values(random, (len(index), features), dtype, True)
            reference.check_reduce(target, reference.STATISTICS, index, num_nodes, values)
            for own in (*([each] for each in reference.STATISTICS[:3]), reference.STATISTICS):
                reference.check_reduce(target, own, index, num_nodes, values[:40], gather, weights)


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
    exercise_the_reducers(gpu)
