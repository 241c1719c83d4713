"""`bucketing demo`: bucket a generated graph, and aggregate over it."""

import sys
import time

import numpy as np
from numpy.typing import NDArray

from .. import reducers
from ..graph import Graph
from ..reducing.schedule import Schedule
from .jobs import (
    Outcome,
    Request,
    bucket,
    check_request_in_memory,
    choose_backend,
    duration,
    hand_out,
)
from .samples import power_law

FEATURES = 16
REHEARSAL_EDGES = 1_000_000  # Enough to need every kernel that a larger graph does.
COMPILING = "Compiling the kernels. This happens once: later runs load them from disk."


def run_demo(request: Request, edges: int) -> None:
    """A rehearsal compiles or loads the kernels, so that the later times are the work's own."""
    check_request_in_memory(request)
    graph = _generate(edges)
    backend = choose_backend(request.backend, graph)
    rehearsal = graph if edges <= REHEARSAL_EDGES else _generate(REHEARSAL_EDGES)
    if not request.as_json:
        print(COMPILING, file=sys.stderr, flush=True)
        started = time.perf_counter()
        bucket(request.job, rehearsal, backend)
        _medians(rehearsal, _features(rehearsal))
        seconds = time.perf_counter() - started
        print(f"Kernels ready in {duration(seconds)}\n", file=sys.stderr, flush=True)

    started = time.perf_counter()
    result = bucket(request.job, graph, backend)
    timing = f"Bucketed in {duration(time.perf_counter() - started)} on {backend}"
    outcome = Outcome(result, edges, len(graph.nodes), (), backend, timing)
    hand_out(request, "a power-law graph", outcome, names=None)
    if not request.as_json:
        _show_aggregation(graph)


def _generate(edges: int) -> Graph:
    nodes = edges // 10 + 1
    return Graph(power_law(edges, nodes, seed=1), power_law(edges, nodes, seed=2), nodes)


def _features(graph: Graph) -> NDArray[np.float32]:
    return np.random.default_rng(3).random((len(graph.nodes), FEATURES), np.float32)


def _medians(graph: Graph, features: NDArray[np.float32]) -> NDArray[np.float32]:
    schedule = Schedule(graph.dst, len(graph.nodes))
    return schedule.reduce(reducers.median, features, gather=graph.src)


def _show_aggregation(graph: Graph) -> None:
    features = _features(graph)
    started = time.perf_counter()
    medians = _medians(graph, features)
    seconds = time.perf_counter() - started
    node = graph.dst[0]
    print(
        f"Took the median of each node's neighbours, for {FEATURES} features, in "
        f"{duration(seconds)}:\n\n"
        "  Schedule(dst, num_nodes).reduce(reducers.median, x, gather=src)\n\n"
        f"The result has shape {medians.shape}. Row {node} begins "
        f"{', '.join(f'{value:.3f}' for value in medians[node, :3])}"
    )
