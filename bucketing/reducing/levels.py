"""`LevelSchedule`: the buckets of every level of an acyclic graph.

A level's states are gathered once, for all edges that leave it, and handed out in one piece for
each later level. Writing them into one array of all states instead would cost a full-size
gradient for every level.
"""

import contextlib
from collections.abc import Iterable
from typing import Any, Generic, NamedTuple

import numpy as np

from bucketing_kernels.ordering import Ids, index_dtype

from ..arrays.imported import imported
from ..arrays.libraries import is_jax, is_torch, restore
from ..arrays.protocols import Array, ArrayT
from ..computation.operators import OpGraph
from ..computation.orders import CycleError, as_graph, level_of_each_node, levels
from ..engine import degree_bucketing
from ..graph import Graph
from .old_pickles import Routes as Routes
from .old_pickles import level_schedule_state
from .operations import operations_for

Graphs = Graph | OpGraph | Iterable[Graph | OpGraph]

PICKLE_VERSION = 1


class LevelRoutes(NamedTuple, Generic[ArrayT]):
    """Each array goes level after level."""

    order: ArrayT
    """The nodes."""
    places: ArrayT
    """The inverse of `order`."""
    outgoing: ArrayT
    """For each edge, by sending and then receiving level, its source's row in the sending one."""
    nodes: ArrayT
    """With the next two, each level's `Layout` over the messages that it was handed."""
    edges: ArrayT
    starts: ArrayT


class LevelSchedule:
    """The levels of a graph, or of a batch of graphs, each bucketed by degree. Build it once to
    `propagate` many times. With `reverse`, states flow against the edges.

    It keeps no reference to the graphs. A cycle raises `CycleError`.
    """

    def __init__(self, graphs: Graphs, *, reverse: bool = False) -> None:
        members = list(map(as_graph, graphs if isinstance(graphs, Iterable) else [graphs]))
        graph = _side_by_side(members)
        graph = graph.reversed() if reverse else graph
        try:
            level = level_of_each_node(graph).astype(np.int64)
        except CycleError as error:
            raise _own_cycle(members) or error from None
        src, dst = graph.src, graph.dst
        self._graph, count = graph, int(level.max(initial=0)) + 1

        # One call buckets every level. A stable sort by level then keeps that order within each.
        buckets = degree_bucketing(None, dst, np.arange(len(level)))
        sender, receiver = level[src], level[dst]
        order, edges = _sorted_by(level, buckets.nids), _sorted_by(receiver, buckets.mids)
        lengths, places = np.bincount(dst, minlength=len(level))[order], _inverse(order)
        self._sizes: list[int] = np.bincount(level, minlength=count).tolist()
        first_node = np.cumsum([0, *self._sizes])
        slots = np.concatenate([[0], lengths.cumsum()])
        first_slot, node_levels = slots[first_node], level[order]

        sent = _sorted_by(sender, _sorted_by(receiver, np.arange(len(src))))
        received = _sorted_by(receiver, sent)
        dtype, ends = index_dtype(max(len(level), len(src))), slots[1:] - first_slot[node_levels]
        self._routes: LevelRoutes[Ids] = LevelRoutes(
            order=order,
            places=places,
            outgoing=(places[src] - first_node[sender])[sent],
            nodes=(np.arange(len(order)) - first_node[node_levels]).astype(dtype),
            edges=(_inverse(received)[edges] - first_slot[receiver[edges]]).astype(dtype),
            starts=np.insert(ends, first_node[:-1], 0).astype(dtype),
        )
        self._blocks = _runs(node_levels, lengths, count)
        self._deliveries = _runs(sender[sent], receiver[sent], count)
        self._uploaded: dict[str, LevelRoutes[Any]] = {}

    @property
    def num_nodes(self) -> int:
        """Of all graphs together."""
        return len(self._routes.order)

    def _routes_on_device_of(self, like: Any) -> LevelRoutes[Array]:
        """Each device gets them once."""
        if is_jax(like) or isinstance(like, np.ndarray):
            return LevelRoutes(*self._routes)
        if operations_for(like, "node_data").binding().is_tracing(like):
            return LevelRoutes(*restore(list(self._routes), like))
        if (place := repr(like.device)) not in self._uploaded:
            # What inference mode makes, training cannot use.
            mode = imported.torch.inference_mode(False) if is_torch(like) else None
            with mode or contextlib.nullcontext():
                self._uploaded[place] = LevelRoutes(*restore(list(self._routes), like))
        return self._uploaded[place]

    def __getstate__(self) -> dict[str, Any]:
        ends = {"src": self._graph.src.copy(), "dst": self._graph.dst.copy()}
        return {"version": PICKLE_VERSION, "num_nodes": self.num_nodes} | ends

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = state if "version" in state else level_schedule_state(state)
        if state["version"] > PICKLE_VERSION:
            raise ValueError("a later release of bucketing pickled this schedule: upgrade")
        LevelSchedule.__init__(self, Graph(state["src"], state["dst"], state["num_nodes"]))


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


def _sorted_by(level: Ids, items: Ids) -> Ids:
    """Stable, and linear."""
    from bucketing_kernels.cpu.passes import group_by

    return items[group_by(level[items])[0]]


def _inverse(order: Ids) -> Ids:
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return places


def _runs(groups: Ids, values: Ids, count: int) -> list[list[tuple[int, int]]]:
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
