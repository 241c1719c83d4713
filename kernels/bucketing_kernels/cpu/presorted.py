"""Keys that already ascend, as those of a CSR matrix do.

Each node's edges are one run, so there is nothing to partition: the runs are measured, and then
moved whole.
"""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..jit.compiling import GRAIN, i64, kernel, u64
from ..jit.threads import run_ranges, run_tasks, task_count
from ..ordering import Ids, Numbers, Ordering
from . import buckets
from .buckets import EDGE, mark_degrees, place_nodes
from .passes import payload_at

BATCH = 4096


def ascends(keys: Ids) -> bool:
    if not len(keys) or not _ascends(keys, 0, min(len(keys), BATCH)):
        return False
    return all(run_ranges(lambda start, stop: _ascends(keys, start, stop), len(keys), GRAIN))


@kernel
def _ascends(keys: Ids, start: int, stop: int) -> bool:
    for first in range(max(start, 1), stop, BATCH):
        descents = 0
        for edge in range(u64(first), u64(min(first + BATCH, stop))):
            descents += keys[edge - u64(1)] > keys[edge]
        if descents:
            return False
    return True


def order_dense(
    keys: Ids,
    listed: Ids,
    low: int,
    span: int,
    payloads: tuple[Ids | None, ...],
    dtype: np.dtype[Any],
) -> Ordering[Ids]:
    states = buckets.listed_states(listed, low, span, len(keys))
    tasks = task_count()
    even_in_edges = (keys[:: -(-len(keys) // tasks)] - np.int64(low)).tolist()
    chunks = list(pairwise(sorted({*even_in_edges, *range(0, span, -(-span // tasks)), span})))

    firsts = np.zeros_like(states)
    occurs = np.zeros(buckets.occurs_length(len(keys)), np.uint8)
    largest = max(
        run_tasks(lambda chunk: _measure(keys, low, *chunk, states, firsts, occurs), chunks)
    )
    plan = buckets.plan_buckets([states[slice(*chunk)] for chunk in chunks], occurs, largest, dtype)
    run_tasks(
        lambda at: _find_moves(plan, at, low, *chunks[at], states, firsts), range(len(chunks))
    )

    def order_column(payload: Ids | None) -> Numbers:
        column = np.empty(len(keys), dtype)
        run_ranges(partial(_move, keys, low, firsts, payload, column), len(keys), GRAIN)
        return column

    return plan.ordering(tuple(map(order_column, payloads)))


@kernel
def _first_edge(keys: Ids, low: int, node: int) -> int:
    start, stop = 0, len(keys)
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if keys[middle] - low < node else (start, middle)
    return start


@kernel
def _measure(
    keys: Ids, low: int, start: int, stop: int, states: Numbers, firsts: Numbers, occurs: Numbers
) -> int:
    """Set the state and the first edge of these nodes, and return their largest degree."""
    edge = _first_edge(keys, low, start)
    for last in range(u64(edge), u64(_first_edge(keys, low, stop))):
        firsts[u64(keys[last] - low)] = last + u64(1)  # The last write to a node is its end.
    for node in range(u64(start), u64(stop)):
        end = max(i64(firsts[node]), edge)
        states[node] += EDGE * (end - edge)
        firsts[node], edge = edge, end
    return mark_degrees(states[start:stop], occurs)


@kernel
def _find_moves(
    plan: buckets.Plan,
    chunk: int,
    low: int,
    start: int,
    stop: int,
    states: Numbers,
    firsts: Numbers,
) -> None:
    """Replace each node's first edge by how far its run moves, which may wrap around."""
    chunk_states, cursors = states[start:stop], plan.cursors[chunk].copy()
    place_nodes(
        chunk_states, low + start, plan.bucket_of, plan.bases, cursors, plan.nodes, chunk_states
    )
    for node in range(u64(start), u64(stop)):
        firsts[node] = states[node] - firsts[node]


@kernel
def _move(
    keys: Ids, low: int, moves: Numbers, payload: Ids | None, column: Ids, start: int, stop: int
) -> None:
    for edge in range(u64(start), u64(stop)):
        place = moves.dtype.type(edge + u64(moves[u64(keys[edge] - low)]))
        column[u64(place)] = payload_at(payload, edge)
