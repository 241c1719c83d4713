"""Both functions on a GPU, beside the CuPy and torch recipes, and a sweep of the tuning."""

from functools import partial

from bucketing import Schedule, reducers
from bucketing_kernels.cuda.device import CupyDevice, import_cupy
from bucketing_kernels.cuda.programs import SWEEP, Tuning

from . import recipes
from .measuring import FUNCTIONS, equal_to, median_ms
from .workloads import Workload, node_count

REDUCER_SWEEP = (
    Tuning(),
    Tuning(fold_chunk=32, rank_chunk=128),
    Tuning(fold_chunk=128, rank_chunk=256),
    Tuning(reducer_threads=128),
)
RECIPE_BYTES_PER_EDGE = 72


def workloads():
    yield from (Workload("power law", 10**power) for power in (8, 7, 6, 5, 4))
    for edges in (10**4, 10**8):
        yield Workload("power law", edges, library="torch")
        yield Workload("power law", edges, job="group")
    yield Workload("power law", 10**8, dtype="int32")
    yield Workload("power law", 10**8, listed=10**7)
    yield from (Workload(shape, 10**8) for shape in ("one hub", "mostly degree one", "scattered"))
    yield Workload("power law", 10**9)


def timed(call, check=None):
    """With the device idle before and after, and with both memory pools emptied in between."""
    import torch

    cupy = import_cupy()
    call()  # Compiles.
    elapsed = median_ms(call, check, seconds=0.15, wait=cupy.cuda.runtime.deviceSynchronize)
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()
    return elapsed


def run(options):
    cupy = import_cupy()
    for workload in workloads():
        fits = workload.edges * RECIPE_BYTES_PER_EDGE < cupy.cuda.Device().mem_info[1]
        if fits and options.wants(workload.label, workload.edges):
            yield compare(workload, cupy)


def compare(workload, cupy):
    import torch

    job, arrays = workload.job, workload.arguments(cupy)
    tensors = [None if array is None else torch.from_dlpack(array) for array in arrays]
    ours = partial(FUNCTIONS[job], *(tensors if workload.library == "torch" else arrays))
    expected = [cupy.from_dlpack(column) for column in recipes.ordered_columns(job, ours())]
    check = equal_to(expected, partial(map, cupy.from_dlpack), cupy.array_equal)
    dense = workload.shape != "scattered"
    on_cupy, on_torch = (recipes.split_arguments(job, both) for both in (arrays, tensors))
    ours_ms = timed(ours)
    recipes_ms = {
        "cupy.sort": timed(partial(recipes.sort_recipe, *on_cupy, dense, cupy), check),
        "cupy.argsort": timed(partial(recipes.argsort_recipe, *on_cupy, dense, cupy), check),
        "torch.sort": timed(partial(recipes.torch_recipe, *on_torch, dense), check),
    }
    return {
        "workload": workload.label,
        "edges": workload.edges,
        "ours": ours_ms,
        **recipes_ms,
        "copy": timed(lambda: [array.copy() for array in arrays if array is not None]),
        "best recipe / ours": min(recipes_ms.values()) / ours_ms,
    }


def scheduling_jobs(options, cupy):
    for edges in (10**4, 10**6, 10**8):
        if edges <= options.max_edges:
            arguments = Workload("power law", edges).arguments(cupy)
            yield f"{edges:,} edges", partial(FUNCTIONS["schedule"], *arguments)


def reducing_jobs(options, cupy):
    edges = int(min(10**6, options.max_edges))
    dst, src, _ = Workload("power law", edges, "group").arguments(cupy)
    x = cupy.random.default_rng(0).standard_normal((node_count(edges), 128), cupy.float32)
    schedule = Schedule(dst, len(x)).with_gather(src, len(x))
    for name in ("sum", "median"):
        yield name, partial(schedule.reduce, [getattr(reducers, name)], x)


def compare_tunings(tunings, jobs, equal):
    """A row for each tuning and job. Results are checked against those of the shipped tuning."""
    try:
        for job, call in jobs:
            CupyDevice.tuning = shipped = Tuning()
            check = equal_to(call(), equal=equal)
            for CupyDevice.tuning in tunings:
                changes = set(CupyDevice.tuning._asdict().items()) - set(shipped._asdict().items())
                label = ", ".join(f"{name}={value}" for name, value in sorted(changes))
                yield {"job": job, "tuning": label or "shipped", "ms": timed(call, check)}
    finally:
        CupyDevice.tuning = Tuning()


def sweep(options):
    cupy = import_cupy()
    is_close = partial(cupy.allclose, rtol=1e-3, atol=1e-2)  # Sums are cut in other places.
    yield from compare_tunings(SWEEP, scheduling_jobs(options, cupy), cupy.array_equal)
    yield from compare_tunings(REDUCER_SWEEP, reducing_jobs(options, cupy), is_close)
