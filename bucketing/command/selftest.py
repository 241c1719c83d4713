"""`bucketing selftest`."""

import time

import numpy as np

from bucketing_kernels.cuda.device import import_cupy
from bucketing_kernels.jit.threads import get_num_threads
from bucketing_kernels.ordering import Ids

from ..backends import Backend
from ..engine import degree_bucketing, group_edge_by_node_degree
from .samples import power_law

SIZES = (1_000, 600_000)  # Each backend treats small and large graphs differently.
SCATTER = 0x2545F4914F6CDD1D
EXAMPLE = ([10, 11, 12, 13, 14], [3, 1, 3, 7, 3], [0, 1, 3, 0, 9])
EXAMPLE_RESULT = [[1, 3, 0], [1, 7, 3, 0, 9], [2, 1, 2], [11, 13, 10, 12, 14], [2, 3]]


def check_backends() -> bool:
    """Print a line for each backend, and return whether all that run agree."""
    print(f"Checking with {get_num_threads()} CPU threads. The first run compiles the kernels.")
    results: dict[Backend, list[Ids]] = {}
    all_agree = True
    backend: Backend
    for backend in ("numpy", "numba", "cuda"):
        started = time.perf_counter()
        try:
            _open(backend)
        except (ImportError, RuntimeError) as error:
            print(f"{backend:6} not available: {error}")
            continue
        found = _run_samples(backend)
        others = {"the known example": list(map(np.array, EXAMPLE_RESULT))} | results
        wrong = [
            name for name, theirs in others.items() if not all(map(np.array_equal, found, theirs))
        ]
        verdict = (
            f"FAILED, differs from {', '.join(wrong)}"
            if wrong
            else f"ok, agrees with {', '.join(others)}"
        )
        print(f"{backend:6} {verdict} ({time.perf_counter() - started:.1f} s)", flush=True)
        results[backend], all_agree = found, all_agree and not wrong
    return all_agree


def _open(backend: Backend) -> None:
    """It launches nothing on a GPU, where a kernel that fails must not pass for a missing one."""
    if backend == "cuda":
        import_cupy()
    else:
        degree_bucketing(None, np.empty(0, np.int64), backend=backend)


def _run_samples(backend: Backend) -> list[Ids]:
    """The example's five arrays come first."""
    message_ids, destinations, listed = map(np.array, EXAMPLE)
    arrays = list(degree_bucketing(message_ids, destinations, listed, backend=backend))
    for edges in SIZES:
        dense, nodes = power_law(edges, edges // 5), np.arange(edges // 4)
        for keys, listed in ((dense, nodes), (dense * SCATTER, nodes * SCATTER)):
            arrays += degree_bucketing(np.arange(edges) + 7, keys, listed, backend=backend)
            arrays += group_edge_by_node_degree(keys, keys[::-1], backend=backend)
    return arrays
