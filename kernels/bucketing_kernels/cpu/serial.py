"""A plain counting sort on one thread, for graphs that fit in cache.

Calls from Python dominate at this size, so there is one for the nodes and one for each column.
"""

from typing import Any

import numpy as np

from ..ordering import Array, Ordering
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
from .jit import i64, kernel, u64


def order_dense(
    keys: Array, listed: Array, low: int, span: int, payloads: tuple[Array | None, ...], dtype: Any
) -> Ordering:
    degrees, nodes, node_counts, edge_counts, starts = _order_nodes(keys, listed, low, span, dtype)
    columns = []
    for payload in payloads:
        columns.append(np.empty(len(keys), dtype))
        is_last = len(columns) == len(payloads)
        _scatter(keys, low, starts if is_last else starts.copy(), payload, columns[-1])
    return Ordering(degrees, nodes, node_counts, edge_counts, tuple(columns))


@kernel
def _order_nodes(
    keys: Array, listed: Array, low: int, span: int, dtype: Any
) -> tuple[Array, Array, Array, Array, Array]:
    states = np.zeros(span, np.uint32)
    mark_listed(listed, i64(0), len(listed), low, states)
    for edge in range(u64(len(keys))):
        states[u64(keys[edge] - low)] += EDGE

    occurs = np.zeros(occurs_length(len(keys)), np.uint8)
    all_degrees, bucket_of = list_degrees(occurs, mark_degrees(states, occurs))
    tallies = np.zeros((1, len(all_degrees)), np.int64)
    tally_nodes(states, bucket_of, tallies[0])
    degrees, nodes, node_counts, edge_counts, bases = lay_out(all_degrees, tallies, dtype)
    place_nodes(states, low, bucket_of, bases, tallies[0], nodes, states)
    return degrees, nodes, node_counts, edge_counts, states


@kernel
def _scatter(keys: Array, low: int, cursors: Array, payload: Array | None, out: Array) -> None:
    for edge in range(u64(len(keys))):
        node = u64(keys[edge] - low)
        place = cursors[node]
        cursors[node] = place + 1
        if payload is None:
            out[place] = edge
        else:
            out[place] = payload[edge]
