"""Orders in which a graph's nodes can be computed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bucketing_kernels.ordering import Array

from ..graph import Graph
from .operators import OpGraph

NAMED_IN_A_CYCLE = 12


class CycleError(ValueError):
    """`nodes` are the ids along one cycle."""

    nodes: list[int]


class Levels(Sequence[Array]):
    """One array of node ids for each level. They are views, made when they are asked for."""

    def __init__(self, nodes: Array, bounds: Array) -> None:
        self.nodes, self.bounds = nodes, bounds

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: Any) -> Any:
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
    """Each level holds, ascending, the nodes whose inputs are all in earlier ones."""
    from bucketing_kernels.cpu.passes import group_by

    graph = as_graph(graph)
    order, bounds = group_by(level_of_each_node(graph))
    return Levels(graph.ids_at(order), bounds)


def level_of_each_node(graph: Graph) -> Array:
    """In the order of `graph.nodes`."""
    from bucketing_kernels.traversal import UNREACHED, node_levels

    src, dst = graph.positions()
    own = node_levels(src, dst, len(graph.nodes))
    if (is_stuck := own == UNREACHED).any():
        raise _cycle_error(graph, src, dst, is_stuck)
    return own


def post_order(graph: Graph | OpGraph) -> Array:
    """Depth-first, from each node not yet seen in node order, with successors in edge order."""
    from bucketing_kernels.traversal import depth_first_post_order

    graph = as_graph(graph)
    return graph.ids_at(depth_first_post_order(*graph.positions(), len(graph.nodes)))


def _cycle_error(graph: Graph, src: Array, dst: Array, is_stuck: Array) -> CycleError:
    """Every stuck node waits for another, so walking backwards must come round."""
    waits_for = np.empty(len(is_stuck), np.int64)
    waits_for[dst[is_stuck[src]]] = src[is_stuck[src]]
    node, steps = int(is_stuck.argmax()), dict[int, int]()
    while node not in steps:
        steps[node], node = len(steps), int(waits_for[node])
    cycle = np.array(list(steps)[steps[node] :][::-1])
    ids = graph.ids_at(np.roll(cycle, -int(cycle.argmin()))).tolist()
    shown = [
        str(at) if graph.names is None else f"{at} ({graph.names[at]})"
        for at in ids[:NAMED_IN_A_CYCLE]
    ]
    rest = [f"({len(ids) - len(shown):,} more)"] * (len(ids) > len(shown))
    error = CycleError(
        f"the graph has a cycle, {' -> '.join([*shown, *rest, shown[0]])}, so it has no levels: "
        "remove one of those edges"
    )
    error.nodes = ids
    return error
