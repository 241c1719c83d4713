"""A schedule's layout on CPU threads, and the index arrays that go with it."""

import numpy as np

from ...cpu.passes import bounds, group_by
from ...cpu.scheduler import order_edges
from ...jit.compiling import GRAIN, i64, kernel, prefetch, u64
from ...jit.threads import run_ranges
from ...ordering import Edges, Floats, Ids, index_dtype
from ..contract import UNUSED, Layout, OutOfRangeError
from .sharing import aligned_empty, row_at

ROWS_AHEAD = 32


def lay_out(index: Ids, num_nodes: int) -> Layout[Ids]:
    dtype = index_dtype(max(num_nodes, len(index)))
    low, high = id_range = bounds(index)
    if low < 0 or (len(index) and high >= num_nodes):
        raise OutOfRangeError
    ordering = order_edges(Edges(index, (None,), None, dtype), id_range)
    rows = min(num_nodes, len(index))
    layout = Layout(np.empty(rows, dtype), np.empty(rows + 1, dtype), ordering.columns[0])
    _write_rows(ordering.degrees, ordering.node_counts, ordering.nodes, layout.nodes, layout.starts)
    return layout


@kernel
def _write_rows(degrees: Ids, node_counts: Ids, busy: Ids, nodes: Ids, starts: Ids) -> None:
    row = slot = 0
    for bucket in range(len(degrees)):
        for place in range(u64(node_counts[bucket])):
            nodes[u64(row) + place] = busy[u64(row) + place]
            starts[u64(row) + place] = slot + i64(place) * degrees[bucket]
        row, slot = row + node_counts[bucket], slot + i64(node_counts[bucket]) * degrees[bucket]
    nodes[row:] = UNUSED
    starts[row:] = slot


def lay_out_offsets(ptr: Ids, num_edges: int) -> Layout[Ids]:
    degrees = np.diff(ptr)
    if ptr[0] != 0 or ptr[-1] != num_edges or (ptr[1:] < ptr[:-1]).any():
        raise OutOfRangeError
    dtype, rows = index_dtype(max(len(degrees), num_edges)), min(len(degrees), num_edges)
    by_degree, offsets = group_by(degrees, 1)
    layout = Layout(np.empty(rows, dtype), np.empty(rows + 1, dtype), np.empty(num_edges, dtype))
    _write_rows_of(ptr, by_degree[offsets[1] :], layout.nodes, layout.starts)
    run_ranges(lambda *slots: _write_edges(ptr, layout, *slots), num_edges, GRAIN)
    return layout


@kernel
def _write_rows_of(ptr: Ids, busy: Ids, nodes: Ids, starts: Ids) -> None:
    slot = 0
    for row, node in enumerate(busy):
        nodes[u64(row)], starts[u64(row)] = node, slot
        slot += ptr[u64(node + 1)] - ptr[u64(node)]
    nodes[len(busy) :] = UNUSED
    starts[len(busy) :] = slot


@kernel
def _write_edges(ptr: Ids, layout: Layout[Ids], begin: int, end: int) -> None:
    nodes, starts, edges = layout
    row = row_at(starts, begin)
    while begin < end:
        stop, shift = min(end, starts[u64(row + 1)]), ptr[u64(nodes[u64(row)])] - starts[u64(row)]
        for slot in range(begin, stop):
            edges[u64(slot)] = slot + shift
        row, begin = row + 1, stop


def receivers(layout: Layout[Ids]) -> Ids:
    index = np.empty_like(layout.edges)
    run_ranges(lambda *slots: _write_receivers(layout, index, *slots), len(index), GRAIN)
    return index


@kernel
def _write_receivers(layout: Layout[Ids], index: Ids, begin: int, end: int) -> None:
    nodes, starts, edges = layout
    row = row_at(starts, begin)
    while begin < end:
        stop, node = min(end, starts[u64(row + 1)]), nodes[u64(row)]
        for slot in range(u64(begin), u64(stop)):
            index[u64(edges[slot])] = node
        row, begin = row + 1, stop


def in_slot_order(ids: Ids, layout: Layout[Ids], limit: int) -> Ids:
    edges, ordered = layout.edges, np.empty_like(layout.edges)
    if any(run_ranges(lambda *slots: _take(ids, edges, limit, ordered, *slots), len(edges), GRAIN)):
        raise OutOfRangeError
    return ordered


@kernel
def _take(ids: Ids, edges: Ids, limit: int, ordered: Ids, begin: int, end: int) -> bool:
    """Whether any id is out of range."""
    is_bad = False
    for slot in range(u64(begin), u64(end)):
        value = i64(ids[u64(edges[slot])])
        ordered[slot] = value
        is_bad |= u64(value) >= u64(limit)
    return is_bad


def rows_in_slot_order(table: Floats, edges: Ids) -> Floats:
    """`table[edges]`. Inside a reducer's loop, these reads would cost three times as much, since
    they and the messages would push each other's pages out of the TLB."""
    ordered = aligned_empty(table.shape, table.dtype)
    run_ranges(lambda *slots: _take_rows(table, edges, ordered, *slots), len(edges), GRAIN)
    return ordered


@kernel
def _take_rows(table: Floats, edges: Ids, ordered: Floats, begin: int, end: int) -> None:
    heads, by_edge, by_slot = u64(table.shape[1]), table.reshape(-1), ordered.reshape(-1)
    if heads == 1:
        for slot in range(u64(begin), u64(end)):
            by_slot[slot] = by_edge[u64(edges[slot])]
        return
    for slot in range(u64(begin), u64(end)):
        prefetch(by_edge, u64(edges[min(slot + u64(ROWS_AHEAD), u64(end - 1))]) * heads)
        for head in range(heads):
            by_slot[slot * heads + head] = by_edge[u64(edges[slot]) * heads + head]
