"""`LevelSchedule`: the buckets of every level of an acyclic graph.

A level's states are gathered once, for all edges that leave it, and handed out in one piece for
each later level. Writing them into one array of all states instead would cost a full-size
gradient for every level.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bucketing_kernels.ordering import Array

from ..computation.operators import OpGraph
from ..computation.orders import CycleError, as_graph, level_of_each_node, levels
from ..engine import degree_bucketing
from ..graph import Graph

Graphs = Graph | OpGraph | Iterable[Graph | OpGraph]


class Routes(NamedTuple):
    """Each array goes level after level."""

    order: Array
    """The nodes."""
    places: Array
    """The inverse of `order`."""
    outgoing: Array
    """For each edge, by sending and then receiving level, its source's row in the sending one."""
    nodes: Array
    """With the next three, each level's `Layout` over the messages that it was handed."""
    edges: Array
    starts: Array
    lengths: Array


class LevelSchedule:
    """The levels of a graph, or of a batch of graphs, each bucketed by degree. Build it once to
    `propagate` many times. With `reverse`, states flow against the edges."""

    def __init__(self, graphs: Graphs, *, reverse: bool = False) -> None:
        members = list(map(as_graph, graphs if isinstance(graphs, Iterable) else [graphs]))
        graph = _side_by_side(members)
        graph = graph.reversed() if reverse else graph
        try:
            level = level_of_each_node(graph).astype(np.int64)
        except CycleError as error:
            raise _own_cycle(members) or error from None
        src, dst = graph.src, graph.dst
        self.num_nodes, count = len(level), int(level.max(initial=0)) + 1

        # One call buckets every level. A stable sort by level then keeps that order within each.
        buckets = degree_bucketing(None, dst, np.arange(len(level)))
        sender, receiver = level[src], level[dst]
        order, edges = _sorted_by(level, buckets.nids), _sorted_by(receiver, buckets.mids)
        lengths, places = np.bincount(dst, minlength=len(level))[order], _inverse(order)
        self.sizes: list[int] = np.bincount(level, minlength=count).tolist()
        first_node = np.cumsum([0, *self.sizes])
        slots = np.concatenate([[0], lengths.cumsum()])
        first_slot, node_levels = slots[first_node], level[order]

        sent = _sorted_by(sender, _sorted_by(receiver, np.arange(len(src))))
        received = _sorted_by(receiver, sent)
        self.routes = Routes(
            order=order,
            places=places,
            outgoing=(places[src] - first_node[sender])[sent],
            nodes=np.arange(len(order)) - first_node[node_levels],
            edges=_inverse(received)[edges] - first_slot[receiver[edges]],
            starts=slots[:-1] - first_slot[node_levels],
            lengths=lengths,
        )
        self.blocks = _runs(node_levels, lengths, count)
        self.deliveries = _runs(sender[sent], receiver[sent], count)


def _own_cycle(graphs: list[Graph]) -> CycleError | None:
    """In one graph's own ids and direction, which the batch has lost."""
    for at, graph in enumerate(graphs):
        try:
            levels(graph)
        except CycleError as error:
            if len(graphs) > 1:
                error.add_note(f"That is graph {at} of the batch, counting from 0.")
            return error
    return None


def _sorted_by(level: Array, items: Array) -> Array:
    """Stable, and linear."""
    from bucketing_kernels.cpu.passes import group_by

    return items[group_by(level[items])[0]]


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


def _side_by_side(graphs: list[Graph]) -> Graph:
    *firsts, nodes = np.cumsum([0, *(len(graph.nodes) for graph in graphs)])
    ends = [
        np.stack(graph.positions()) + first for graph, first in zip(graphs, firsts, strict=True)
    ]
    src, dst = np.concatenate([np.empty((2, 0), np.int64), *ends], axis=1)
    return Graph(src, dst, int(nodes))
