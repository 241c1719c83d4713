"""A plain counting sort on one thread, for graphs that fit in cache.

Calls from Python dominate at this size, so there is one for the nodes and one for each column.
"""

from typing import Any

import numpy as np

from ..jit.compiling import i64, kernel, u64
from ..ordering import Ids, Numbers, Ordering
from .buckets import (
    EDGE,
    lay_out,
    list_degrees,
    mark_degrees,
    mark_listed,
    occurs_length,
    place_nodes,
    tally_nodes,
)
from .passes import payload_at


def order_dense(
    keys: Ids,
    listed: Ids,
    low: int,
    span: int,
    payloads: tuple[Ids | None, ...],
    dtype: np.dtype[Any],
) -> Ordering[Ids]:
    degrees, nodes, node_counts, edge_counts, starts = _order_nodes(keys, listed, low, span, dtype)
    columns = []
    for payload in payloads:
        columns.append(np.empty(len(keys), dtype))
        is_last = len(columns) == len(payloads)
        _scatter(keys, low, starts if is_last else starts.copy(), payload, columns[-1])
    return Ordering(degrees, nodes, node_counts, edge_counts, tuple(columns))


@kernel
def _order_nodes(
    keys: Ids, listed: Ids, low: int, span: int, dtype: np.dtype[Any]
) -> tuple[Numbers, Numbers, Numbers, Numbers, Numbers]:
    states = np.zeros(span, np.uint32)
    mark_listed(listed, i64(0), len(listed), low, states)
    for edge in range(u64(1), u64(len(keys)), u64(2)):
        _advance_two(states, keys[edge - u64(1)] - low, keys[edge] - low, EDGE)
    if len(keys) % 2:
        states[keys[-1] - low] += EDGE

    occurs = np.zeros(occurs_length(len(keys)), np.uint8)
    all_degrees, bucket_of = list_degrees(occurs, mark_degrees(states, occurs))
    tallies = np.zeros((1, len(all_degrees)), np.int64)
    tally_nodes(states, bucket_of, tallies[0])
    degrees, nodes, node_counts, edge_counts, bases = lay_out(all_degrees, tallies, dtype)
    place_nodes(states, low, bucket_of, bases, tallies[0], nodes, states)
    return degrees, nodes, node_counts, edge_counts, states


@kernel
def _scatter(keys: Ids, low: int, cursors: Ids, payload: Ids | None, out: Numbers) -> None:
    for edge in range(u64(1), u64(len(keys)), u64(2)):
        first, second = _advance_two(cursors, keys[edge - u64(1)] - low, keys[edge] - low, 1)
        out[first], out[second] = payload_at(payload, edge - u64(1)), payload_at(payload, edge)
    if len(keys) % 2:
        out[cursors[keys[-1] - low]] = payload_at(payload, len(keys) - 1)


@kernel
def _advance_two(counters: Numbers, one: int, other: int, step: int) -> tuple[int, int]:
    """Add `step` to both counters in turn, and return what each held before.

    A hub makes each update wait for the last. Loading two before storing either halves the wait.
    """
    first, second = i64(counters[u64(one)]), counters[u64(other)] + step * (one == other)
    counters[u64(one)] = first + step
    counters[u64(other)] = second + step
    return u64(first), u64(second)
