"""From each node's degree to its place in the result.

A node's *state* is `2 * degree`, plus one if it is listed. So state 0 is an id that is no node,
and state 1 is a node of the zero bucket. Nodes are counted per bucket in contiguous *chunks* of
ids; each chunk then has its own cursor into every bucket, and needs no other chunk.
"""

from typing import Any, NamedTuple

import numpy as np

from ..jit.compiling import GRAIN, i64, kernel, u64
from ..jit.threads import run_ranges, run_tasks
from ..ordering import Ids, Numbers, Ordering

LISTED = 1
EDGE = 2


def state_dtype(edges: int) -> Any:
    return np.uint32 if edges < 2**31 else np.int64


@kernel
def mark_listed(listed: Ids, start: int, stop: int, low: int, states: Numbers) -> None:
    for index in range(u64(start), u64(stop)):
        states[u64(listed[index] - low)] = LISTED


@kernel
def mark_degrees(states: Numbers, occurs: Numbers) -> int:
    """Set `occurs[degree]` for every node, and return the largest degree."""
    largest = 0
    for node in range(u64(len(states))):
        degree = i64(states[node]) >> 1
        largest = max(largest, degree)
        if not occurs[u64(degree)]:  # Only a first write takes the line from other cores.
            occurs[u64(degree)] = 1
    return largest


@kernel
def list_degrees(occurs: Numbers, largest: int) -> tuple[Numbers, Numbers]:
    """The degrees that occur, ascending and then zero, and a table from degree to bucket."""
    count = 0
    for degree in range(u64(1), u64(largest + 1)):
        count += occurs[degree]
    degrees = np.empty(count + 1, np.int64)
    bucket_of = np.empty(largest + 1, np.uint32)
    degrees[count], bucket_of[0] = 0, count
    # A hub leaves the table nearly empty, so it is searched eight entries at a time.
    words, bucket = occurs.view(np.uint64), 0
    for word in range(largest // 8 + 1):
        if words[word]:
            for degree in range(max(8 * word, 1), 8 * word + 8):
                if occurs[degree]:
                    degrees[bucket], bucket_of[degree] = degree, bucket
                    bucket += 1
    return degrees, bucket_of


@kernel
def occurs_length(largest: int) -> int:
    """The length of the `occurs` table for degrees up to `largest`: whole 8-byte words."""
    return largest // 8 * 8 + 8


@kernel
def tally_nodes(states: Numbers, bucket_of: Numbers, tally: Numbers) -> None:
    """Count one chunk's nodes per bucket."""
    turns = np.zeros((4, len(tally)), np.int64)  # Or a common degree would chain the updates.
    for node in range(u64(len(states))):
        state = states[node]
        turns[node & u64(3), bucket_of[u64(state >> 1)]] += state != 0
    for bucket in range(len(tally)):
        tally[bucket] = turns[0, bucket] + turns[1, bucket] + turns[2, bucket] + turns[3, bucket]


@kernel
def lay_out(
    degrees: Ids, tallies: Numbers, dtype: np.dtype[Any]
) -> tuple[Numbers, Numbers, Numbers, Numbers, Numbers]:
    """Turn each chunk's tally into its cursors in `nodes`, and allocate the per-node results.

    Also returns `bases`: the edges of `nodes[i]` start at `bases[bucket] + i * degree`.
    """
    chunks, buckets = tallies.shape
    node_counts, edge_counts = np.empty(buckets, dtype), np.empty(buckets - 1, dtype)
    bucket_degrees, bases = np.empty(buckets, dtype), np.empty(buckets, np.int64)
    nodes = edges = 0
    for bucket in range(buckets):
        degree, first = degrees[bucket], nodes
        for chunk in range(chunks):
            tallies[chunk, bucket], nodes = nodes, nodes + tallies[chunk, bucket]
        bucket_degrees[bucket], node_counts[bucket] = degree, nodes - first
        bases[bucket] = edges - first * degree
        if degree:
            edge_counts[bucket] = (nodes - first) * degree
            edges += (nodes - first) * degree
    kept = buckets if node_counts[buckets - 1] else buckets - 1
    return bucket_degrees[:kept], np.empty(nodes, dtype), node_counts[:kept], edge_counts, bases


@kernel
def place_nodes(
    states: Numbers,
    low: int,
    bucket_of: Numbers,
    bases: Ids,
    cursors: Ids,
    nodes: Ids,
    starts: Numbers,
) -> None:
    """Write each node's id into `nodes`, and where its edges begin into `starts`."""
    for node in range(u64(len(states))):
        state = states[node]
        if state:
            degree = i64(state >> 1)
            bucket = bucket_of[u64(degree)]
            place = cursors[bucket]
            cursors[bucket] = place + 1
            nodes[u64(place)] = low + i64(node)
            starts[node] = bases[bucket] + place * degree


class Plan(NamedTuple):
    """The per-node results, of which `nodes` is still to be filled, and what placing needs."""

    degrees: Ids
    nodes: Ids
    node_counts: Ids
    edge_counts: Ids
    bases: Ids
    bucket_of: Numbers
    cursors: Ids
    """One row for each chunk."""

    def ordering(self, columns: tuple[Ids, ...]) -> Ordering[Ids]:
        return Ordering(self.degrees, self.nodes, self.node_counts, self.edge_counts, columns)


def plan_buckets(
    chunks: list[Numbers], occurs: Numbers, largest: int, dtype: np.dtype[Any]
) -> Plan:
    """From each chunk's states, on threads."""
    degrees, bucket_of = list_degrees(occurs, largest)
    tallies = np.empty((len(chunks), len(degrees)), np.int64)
    run_tasks(lambda at: tally_nodes(chunks[at], bucket_of, tallies[at]), range(len(chunks)))
    return Plan(*lay_out(degrees, tallies, dtype), bucket_of, tallies)


def listed_states(listed: Ids, low: int, span: int, edges: int) -> Numbers:
    """The states before any edge is counted."""
    states = np.zeros(span, state_dtype(edges))
    run_ranges(
        lambda start, stop: mark_listed(listed, start, stop, low, states), len(listed), GRAIN
    )
    return states


def repeat_nodes(ordering: Ordering[Ids], edges: int) -> Numbers:
    """Each node once per edge, which is the keys in their new order."""
    degrees, nodes, _, edge_counts, _ = ordering
    keys = np.empty(edges, nodes.dtype)
    run_ranges(lambda *cut: _repeat(degrees, nodes, edge_counts, keys, *cut), edges, GRAIN)
    return keys


@kernel
def _repeat(degrees: Ids, nodes: Ids, edge_counts: Ids, keys: Ids, start: int, stop: int) -> None:
    first_edge = first_node = 0
    for bucket in range(len(edge_counts)):
        degree, last_edge = i64(degrees[bucket]), first_edge + edge_counts[bucket]
        edge, end = max(start, first_edge), min(stop, last_edge)
        node = first_node + (edge - first_edge) // degree
        left = degree - (edge - first_edge) % degree
        for index in range(u64(edge), u64(end)):
            keys[index] = nodes[u64(node)]
            left -= 1
            if left == 0:
                node, left = node + 1, degree
        first_edge, first_node = last_edge, first_node + edge_counts[bucket] // degree
