"""Orders in which a graph's nodes can be computed."""

from collections.abc import Sequence
from typing import overload

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from ..graph import Graph
from .operators import OpGraph

NAMED_IN_A_CYCLE = 12


class CycleError(ValueError):
    """The graph has a cycle, and so no levels. `nodes` are the ids along one cycle."""

    nodes: list[int]


class Levels(Sequence[Ids]):
    """One array of node ids for each level. They are views, made when they are asked for."""

    def __init__(self, nodes: Ids, bounds: Ids) -> None:
        self.nodes, self.bounds = nodes, bounds

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @overload
    def __getitem__(self, index: int) -> Ids: ...
    @overload
    def __getitem__(self, index: slice) -> list[Ids]: ...
    def __getitem__(self, index: int | slice) -> Ids | list[Ids]:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[level] for level in at]
        return self.nodes[self.bounds[at] : self.bounds[at + 1]]

    def __repr__(self) -> str:
        return f"<{len(self):,} levels of {len(self.nodes):,} nodes>"


def as_graph(graph: Graph | OpGraph) -> Graph:
    if not isinstance(graph, Graph | OpGraph):
        raise TypeError(
            f"expected a Graph or an OpGraph, got {type(graph).__name__}: make one with Graph(src, "
            "dst), Graph.from_networkx or read_graph, or take a model's subgraphs[0]"
        )
    return graph.dependencies() if isinstance(graph, OpGraph) else graph


def levels(graph: Graph | OpGraph) -> Levels:
    """The nodes of a `Graph`, or the operations of an `OpGraph`, in dependency levels.

    Returns:
        A sequence of id arrays. Each holds, ascending, the nodes whose inputs are all in earlier
        ones.

    Raises:
        CycleError: if the graph has a cycle.
        ValueError: for a two-mode graph.
    """
    from bucketing_kernels.cpu.passes import group_by

    graph = as_graph(graph)
    order, bounds = group_by(level_of_each_node(graph))
    return Levels(graph.ids_at(order), bounds)


def level_of_each_node(graph: Graph) -> Ids:
    """In the order of `graph.nodes`."""
    from bucketing_kernels.traversal import UNREACHED, node_levels

    src, dst = graph.positions()
    numbers = node_levels(src, dst, len(graph.nodes))
    if (is_stuck := numbers == UNREACHED).any():
        raise _cycle_error(graph, src, dst, is_stuck)
    return numbers


def post_order(graph: Graph | OpGraph) -> Ids:
    """The ids of a `Graph` or an `OpGraph` in depth-first post-order, as `(nodes,)`.

    The search starts from each node not yet seen, in node order, and takes successors in edge
    order. Cycles are allowed.

    Raises:
        ValueError: for a two-mode graph.
    """
    from bucketing_kernels.traversal import depth_first_post_order

    graph = as_graph(graph)
    return graph.ids_at(depth_first_post_order(*graph.positions(), len(graph.nodes)))


def _cycle_error(graph: Graph, src: Ids, dst: Ids, is_stuck: NDArray[np.bool_]) -> CycleError:
    """Every stuck node waits for another, so walking backwards must come round."""
    waits_for = np.empty(len(is_stuck), np.int64)
    waits_for[dst[is_stuck[src]]] = src[is_stuck[src]]
    node = int(is_stuck.argmax())
    steps: dict[int, int] = {}
    while node not in steps:
        steps[node] = len(steps)
        node = int(waits_for[node])
    backwards = list(steps)[steps[node] :]
    cycle = np.array(backwards[::-1])
    ids = graph.ids_at(np.roll(cycle, -int(cycle.argmin()))).tolist()
    shown = [
        str(at) if graph.names is None else f"{at} ({graph.names[at]})"
        for at in ids[:NAMED_IN_A_CYCLE]
    ]
    if len(ids) > len(shown):
        shown.append(f"({len(ids) - len(shown):,} more)")
    error = CycleError(
        f"the graph has a cycle, {' -> '.join([*shown, shown[0]])}, so it has no levels: "
        "remove one of those edges"
    )
    error.nodes = ids
    return error
