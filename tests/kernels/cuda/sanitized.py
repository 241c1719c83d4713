"""Every kernel on small inputs, for compute-sanitizer on a GPU and for ASan on the emulator."""

import numpy as np

from bucketing import backends
from bucketing.reducing.messages import programs
from bucketing.reducing.messages.formula import Formula
from bucketing_kernels.cuda.device import CupyDevice, import_cupy
from bucketing_kernels.cuda.workspace import Workspace
from bucketing_kernels.reducers.numpy_target import NumpyTarget

from ... import cases
from ...devices import SMALL_TILES, carve_apart
from ..reducers import reference
from ..reducers.running import OnTarget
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


def exercise_formulas(device):
    """Every kind of table and map: broadcast, strided, shared, summed, and in half precision."""
    random, target = np.random.default_rng(0), ThroughHost(device)
    index, num_nodes = reference.graph_of_degrees(random, [1, 3, 7, 8, 33])
    graphs = [
        OnTarget(each, index, num_nodes, index[::-1].copy(), num_nodes)
        for each in (target, NumpyTarget())
    ]
    for features, dtype in ((3, np.float32), (72, np.float16)):
        shapes = {
            "source": (num_nodes, 2, 2 * features),
            "node": (num_nodes, 2, 1),
            "edge": (len(index), 1, features),
            "shared": (1, 2, features),
        }
        arrays = {place: random.normal(size=shape).astype(dtype) for place, shape in shapes.items()}
        arrays["source"] = arrays["source"][..., ::2]
        formula = Formula.of("edge", random.random((len(index), 2)).astype(dtype))
        for place, array in arrays.items():
            product = Formula.apply(
                "mul", [formula, Formula.of(place, array)], (2, features), array.dtype
            )
            formula = Formula.apply("tanh", [product], (2, features), array.dtype)
        program = programs.folds(formula, reference.STATISTICS[:2])[0]
        upstreams = [np.ones((num_nodes, 2, features), dtype)] * 2
        ours, expected = (
            [*each.run(program, formula), *each.gradients(upstreams)] for each in graphs
        )
        for found, right in zip(ours, expected, strict=True):
            np.testing.assert_allclose(found, right, 2e-3, 1e-4)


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
    exercise_formulas(gpu)
