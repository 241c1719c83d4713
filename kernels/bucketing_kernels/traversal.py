"""Orders of a directed graph's nodes, which are 0 to `nodes - 1`. No recursion, and linear."""

import numpy as np

from .cpu.scheduler import order_edges
from .jit.compiling import i64, kernel, prefetch, u64
from .ordering import Edges, Ids, index_dtype

AHEAD = 8
UNREACHED = -1


def _adjacency(src: Ids, dst: Ids, nodes: int) -> tuple[Ids, Ids]:
    """Each node's start and stop in the successors, which keep the order of their edges."""
    dtype = index_dtype(max(nodes, len(src)))
    degrees, busy, node_counts, _, (successors,) = order_edges(Edges(src, (dst,), None, dtype))
    spans = np.zeros((nodes, 2), dtype)
    _fill_spans(degrees, busy, node_counts, spans)
    return spans, successors


@kernel
def _fill_spans(degrees: Ids, busy: Ids, node_counts: Ids, spans: Ids) -> None:
    first = edge = 0
    for bucket in range(len(degrees)):
        for node in busy[first : first + node_counts[bucket]]:
            spans[u64(node), 0], spans[u64(node), 1] = edge, edge + degrees[bucket]
            edge += degrees[bucket]
        first += node_counts[bucket]


def node_levels(src: Ids, dst: Ids, nodes: int) -> Ids:
    """The length of the longest path to each node, or `UNREACHED` on and behind a cycle."""
    spans, successors = _adjacency(src, dst, nodes)
    levels = np.full(nodes, UNREACHED, spans.dtype)
    _ready_queue(spans, successors, np.zeros_like(levels), np.empty(nodes + 1, spans.dtype), levels)
    return levels


@kernel
def _ready_queue(spans: Ids, successors: Ids, waiting: Ids, queue: Ids, levels: Ids) -> None:
    """Every candidate is written to the queue, and kept only if it is ready: no branch to miss."""
    for successor in successors:
        waiting[u64(successor)] += 1
    end = 0
    for node in range(len(levels)):
        queue[u64(end)] = node
        end += waiting[node] == 0
    start = level = 0
    while start < end:
        stop = end
        for place in range(start, stop):
            prefetch(spans, 2 * i64(queue[u64(min(place + 2 * AHEAD, stop - 1))]))
            prefetch(successors, spans[u64(queue[u64(min(place + AHEAD, stop - 1))]), 0])
            node = u64(queue[u64(place)])
            levels[node] = level
            for edge in range(u64(spans[node, 0]), u64(spans[node, 1])):
                successor = u64(successors[edge])
                waiting[successor] -= 1
                queue[u64(end)] = successor
                end += waiting[successor] == 0
        start, level = stop, level + 1


def depth_first_post_order(src: Ids, dst: Ids, nodes: int) -> Ids:
    order = np.empty(nodes, np.int64)
    _post_order(*_adjacency(src, dst, nodes), order)
    return order


@kernel
def _post_order(spans: Ids, successors: Ids, order: Ids) -> None:
    """A node's start in `spans` serves as its cursor."""
    is_seen, path, done = np.zeros(len(order), np.bool_), np.empty(len(order), np.int64), 0
    for root in range(len(order)):
        depth = 0 if is_seen[root] else 1
        path[0], is_seen[root] = root, True
        while depth:
            node = path[depth - 1]
            if spans[node, 0] == spans[node, 1]:
                order[done] = node
                done, depth = done + 1, depth - 1
                continue
            successor = successors[spans[node, 0]]
            spans[node, 0] += 1
            if not is_seen[successor]:
                path[depth], is_seen[successor] = successor, True
                depth += 1
