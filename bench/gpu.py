"""Both functions on a GPU, beside the CuPy and torch recipes, and a sweep of the tuning."""

from functools import partial

from bucketing_kernels.cuda.device import CupyDevice, import_cupy
from bucketing_kernels.cuda.programs import SWEEP, Tuning

from . import recipes
from .measuring import FUNCTIONS, equal_to, median_ms
from .workloads import Workload

RECIPE_BYTES_PER_EDGE = 72


def workloads():
    yield from (Workload("power law", 10**power) for power in range(4, 9))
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


def sweep(options):
    cupy = import_cupy()
    sizes = [edges for edges in (10**4, 10**6, 10**8) if edges <= options.max_edges]
    calls = [
        partial(FUNCTIONS["schedule"], *Workload("power law", n).arguments(cupy)) for n in sizes
    ]
    checks = [equal_to(call(), equal=cupy.array_equal) for call in calls]
    try:
        for CupyDevice.tuning in SWEEP:
            times = map(timed, calls, checks)
            yield CupyDevice.tuning._asdict() | {f"{n:,} edges": next(times) for n in sizes}
    finally:
        CupyDevice.tuning = Tuning()
