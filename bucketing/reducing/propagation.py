"""Pass states through an acyclic graph, level by level.

A level's states are gathered once, for all edges that leave it, and handed out in one piece for
each later level. Writing them into one array of all states instead would cost a full-size
gradient for every level.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bucketing_kernels.ordering import Array

from ..arrays.libraries import is_jax, restore
from ..engine import degree_bucketing
from ..graph import Graph
from ..orders import level_of_each_node
from .blocks import Block
from .layout import Layout
from .operations import Operations, operations_for, outside_torch_compile
from .schedule import Schedule, Shape
from .trees import leaves, map_leaves, rebuild


class LevelSchedule:
    """The levels of a graph, or of a batch of graphs, each bucketed by degree. Build it once to
    `propagate` many times. With `reverse`, states flow against the edges."""

    def __init__(self, graphs: Graph | Sequence[Graph], *, reverse: bool = False) -> None:
        graph = graphs if isinstance(graphs, Graph) else _side_by_side(graphs)
        graph = graph.reversed() if reverse else graph
        (src, dst), level = graph.positions(), level_of_each_node(graph).astype(np.int64)
        self.num_nodes, count = len(level), int(level.max(initial=0)) + 1

        # One call buckets every level. A stable sort by level then keeps that order within each.
        buckets = degree_bucketing(None, dst, np.arange(len(level)))
        order = buckets.nids[np.argsort(level[buckets.nids], kind="stable")]
        edges = buckets.mids[np.argsort(level[dst[buckets.mids]], kind="stable")]
        lengths, places = np.bincount(dst, minlength=len(level))[order], _inverse(order)
        self.sizes: list[int] = np.bincount(level, minlength=count).tolist()
        first_node = np.cumsum([0, *self.sizes])
        slots = np.concatenate([[0], lengths.cumsum()])
        first_slot, node_levels = slots[first_node], level[order]

        sender, receiver = level[src], level[dst]
        sent = np.argsort(sender * count + receiver, kind="stable")
        received = sent[np.argsort(receiver[sent], kind="stable")]
        self.arrays = [
            order,
            places,
            (places[src] - first_node[sender])[sent],
            np.arange(len(order)) - first_node[node_levels],
            _inverse(received)[edges] - first_slot[receiver[edges]],
            slots[:-1] - first_slot[node_levels],
            lengths,
        ]
        self.blocks = _runs(node_levels, lengths, count)
        self.deliveries = _runs(sender[sent], receiver[sent], count)


def _inverse(order: Array) -> Array:
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return places


def _runs(groups: Array, values: Array, count: int) -> list[list[tuple[int, int]]]:
    """For each of `count` groups, its runs of equal values as (value, length)."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1) | np.diff(values, prepend=-1))
    columns = (groups[starts], values[starts], np.diff(starts, append=len(groups)))
    runs: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    for group, value, length in zip(*(column.tolist() for column in columns), strict=True):
        runs[group].append((value, length))
    return runs


def _side_by_side(graphs: Sequence[Graph]) -> Graph:
    firsts = np.cumsum([0, *(len(graph.nodes) for graph in graphs)])
    ends = [
        np.stack(graph.positions()) + first for graph, first in zip(graphs, firsts, strict=False)
    ]
    src, dst = np.concatenate([np.empty((2, 0), np.int64), *ends], axis=1)
    return Graph(src, dst, int(firsts[-1]))


@outside_torch_compile
def propagate(
    graph: Graph | Sequence[Graph] | LevelSchedule,
    reduce_fn: Callable[..., Any],
    update_fn: Callable[[Any, Any], Any],
    node_data: Any,
    *,
    reverse: bool = False,
    empty: Any = None,
    reduce_with_data: bool = False,
) -> Any:
    """Every node's state, `update_fn(data, reduce_fn(mailbox))`, from its inputs' states.

    Rows follow `graph.nodes`, graph after graph. Nodes without inputs get the row `empty` as their
    reduced value. By default that is zeros, shaped as if states were shaped like `node_data`.
    With `reduce_with_data`, the call is `reduce_fn(mailbox, data)`.
    """
    if isinstance(graph, LevelSchedule) and reverse:
        raise ValueError("a LevelSchedule has its direction already: pass reverse when building it")
    plan = graph if isinstance(graph, LevelSchedule) else LevelSchedule(graph, reverse=reverse)
    named = _checked_rows(node_data, "node_data", plan.num_nodes)
    operations, like = operations_for(*named[0][::-1]), named[0][1]
    order, places, outgoing, *layout = plan.arrays if is_jax(like) else restore(plan.arrays, like)
    data_by_level = [
        operations.split(operations.take(array, order), plan.sizes) for _, array in named
    ]

    inboxes: dict[int, list[Sequence[Array]]] = {}
    states: list[list[Array]] = []
    state: Any = None
    node = slot = sent = 0
    for level, size in enumerate(plan.sizes):
        data = rebuild(node_data, (pieces[level] for pieces in data_by_level))
        own = data if reduce_with_data else None
        if level == 0:
            reduced = _leaf_values(reduce_fn, data, own, size, empty, operations)
        else:
            blocks = tuple(Block(*run) for run in plan.blocks[level])
            count, rows = sum(block.slots for block in blocks), slice(node, node + size)
            nodes, edges, starts, lengths = layout
            part = Layout(nodes[rows], edges[slot : slot + count], starts[rows], lengths[rows])
            schedule = Schedule._from(part, Shape(blocks, size, count, None), count)
            messages = map(operations.join, zip(*inboxes.pop(level), strict=True))
            reduced = schedule.reduce(reduce_fn, rebuild(state, messages), node_data=own)
            slot += count
        state = update_fn(data, reduced)
        arrays = [array for _, array in _checked_rows(state, f"the state at level {level}", size)]
        if states and [array.shape[1:] for array in arrays] != [
            array.shape[1:] for array in states[0]
        ]:
            raise ValueError(
                f"the state at level {level} differs in shape from that at level 0: check `empty`"
            )
        states.append(arrays)
        node += size

        if plan.deliveries[level]:
            receivers, counts = zip(*plan.deliveries[level], strict=True)
            rows, sent = slice(sent, sent + sum(counts)), sent + sum(counts)
            pieces = [
                operations.split(operations.take(array, outgoing[rows]), counts) for array in arrays
            ]
            for receiver, delivery in zip(receivers, zip(*pieces, strict=True), strict=True):
                inboxes.setdefault(receiver, []).append(delivery)
    return rebuild(
        state,
        (operations.take(operations.join(pieces), places) for pieces in zip(*states, strict=True)),
    )


def _checked_rows(tree: Any, name: str, count: int) -> list[tuple[str, Array]]:
    named = list(leaves(tree, name))
    for own_name, array in named or [(name, None)]:
        if tuple(getattr(array, "shape", ())[:1]) != (count,):
            found = getattr(array, "shape", type(array).__name__)
            raise ValueError(f"{own_name} needs a row for each of {count:,} nodes, got {found}")
    return named


def _leaf_values(
    reduce_fn: Any, data: Any, own: Any, count: int, empty: Any, operations: Operations
) -> Any:
    if empty is not None:
        return map_leaves(lambda row: operations.xp.broadcast_to(row, (count, *row.shape)), empty)
    none = map_leaves(lambda array: array[:0], data)
    like = next(leaves(none, ""))[1]
    schedule = Schedule([], count) if is_jax(like) else Schedule([], count).to(like)
    try:
        return schedule.reduce(reduce_fn, none, node_data=own)
    except Exception as error:
        error.add_note("If states are not shaped like node_data, pass `empty`, the leaves' value.")
        raise
