"""Graphviz pictures."""

import colorsys
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..graph import Graph
from .operators import Operand, OpGraph
from .orders import as_graph, level_of_each_node

if TYPE_CHECKING:
    from graphviz import Digraph

MAX_ITEMS = 2_000_000
MAX_TEXT = 200
UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")

Attributes = Callable[..., Mapping[str, object] | None]
Colouring = Literal["degree", "level"]
Style = Mapping[str, object]
DrawnNode = tuple[object, Style]
"""What the callback gets, and the attributes that it may override."""
DrawnEdge = tuple[int, int, tuple[object, ...], Style]
"""The numbers of the tail and the head, the callback's arguments, and the attributes."""
Parts = tuple[Iterable[DrawnNode], Iterable[DrawnEdge]]


def to_dot(
    graph: Graph | OpGraph,
    *,
    node_attributes: Attributes | None = None,
    edge_attributes: Attributes | None = None,
    colour_by: Colouring | None = None,
) -> "Digraph":
    """A picture of `graph` as a `graphviz.Digraph`, whose `source` is the DOT text.

    Args:
        graph: a `Graph` or an `OpGraph`.
        node_attributes: gives a dict of Graphviz attributes for a node's id or, in an `OpGraph`,
            for an `Operation` or `Operand`. All values stay plain text.
        edge_attributes: likewise for an edge's number or, in an `OpGraph`, for its two ends.
        colour_by: fills the nodes by their incoming "degree" or their "level".

    Raises:
        ImportError: without the graphviz package.
        ValueError: for over 2 million nodes and edges, or the levels of a graph with a cycle.
    """
    try:
        import graphviz
    except ImportError as error:
        raise ImportError("pictures need the graphviz package: pip install graphviz") from error

    @functools.lru_cache(maxsize=4096)
    def quoted(text: str) -> str:
        return str(graphviz.quoting.quote(graphviz.escape(_plain(text))))

    def attributes(style: Style, callback: Attributes | None, *subject: object) -> str:
        if callback:
            style = {**style, **dict(callback(*subject) or {})}
        if not style:
            return ""
        return f" [{' '.join([f'{quoted(key)}={quoted(str(style[key]))}' for key in style])}]"

    if isinstance(graph, OpGraph):
        nodes, edges = _operator_parts(graph, colour_by)
    else:
        nodes, edges = _graph_parts(as_graph(graph), colour_by)
    # Nodes go by number, so that no name can be taken for a port or a keyword.
    body = [
        f"\t{number}{attributes(style, node_attributes, subject)}\n"
        for number, (subject, style) in enumerate(nodes)
    ]
    body += [
        f"\t{tail} -> {head}{attributes(style, edge_attributes, *subject)}\n"
        for tail, head, subject, style in edges
    ]
    font = {"fontname": "Helvetica"}
    return graphviz.Digraph(node_attr=font, edge_attr=font, body=body)


def _plain(text: str) -> str:
    text = UNPRINTABLE.sub("\ufffd", text)
    text = text if len(text) <= MAX_TEXT else text[: MAX_TEXT - 1] + "\u2026"
    return text.replace("&", "&amp;")  # Graphviz reads entities even in plain labels.


def _fills(graph: Graph, colour_by: Colouring | None) -> list[dict[str, str]]:
    """From pale yellow for the lowest degree or level to blue for the highest."""
    if len(graph.nodes) + len(graph.src) > MAX_ITEMS:
        raise ValueError(
            f"a picture holds up to {MAX_ITEMS:,} nodes and edges: draw a part of the graph"
        )
    if colour_by is None:
        return [{}] * len(graph.nodes)
    if colour_by == "level":
        values = level_of_each_node(graph)
    elif colour_by == "degree":
        values = np.bincount(np.searchsorted(graph.nodes, graph.dst), minlength=len(graph.nodes))
    else:
        raise ValueError(f"colour_by must be 'degree', 'level' or None, got {colour_by!r}")
    distinct, ranks = np.unique(values, return_inverse=True)
    fills = []
    for value, hue in zip(distinct, np.linspace(0.13, 0.65, len(distinct)), strict=True):
        colour = bytes(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.35, 1)).hex()
        fills.append(
            {"style": "filled", "fillcolor": f"#{colour}", "tooltip": f"{colour_by} {value}"}
        )
    return [fills[rank] for rank in ranks]


def _graph_parts(graph: Graph, colour_by: Colouring | None) -> Parts:
    fills, ids = _fills(graph, colour_by), graph.nodes.tolist()
    labels = ids if graph.names is None else graph.names
    sources = graph.src_nodes.tolist() if graph.two_mode else []
    source_labels = sources if graph.src_names is None else graph.src_names
    nodes = itertools.chain(
        (
            (node, {"label": label} | fill)
            for node, label, fill in zip(ids, labels, fills, strict=True)
        ),
        (
            (node, {"label": label, "shape": "box"})
            for node, label in zip(sources, source_labels, strict=True)
        ),
    )
    heads = np.searchsorted(graph.nodes, graph.dst)
    first_source = len(ids) if graph.two_mode else 0
    tails = first_source + np.searchsorted(graph.src_nodes, graph.src)
    ends = zip(tails.tolist(), heads.tolist(), strict=True)
    return nodes, ((tail, head, (edge,), {}) for edge, (tail, head) in enumerate(ends))


def _operator_parts(graph: OpGraph, colour_by: Colouring | None) -> Parts:
    operations = list(graph.operations.values())
    nodes: list[DrawnNode] = []
    for operation, fill in zip(operations, _fills(graph.dependencies(), colour_by), strict=True):
        is_generated = operation.name.startswith(operation.kind)
        label = operation.name if is_generated else f"{operation.kind}\n{operation.name}"
        nodes.append((operation, {"label": label, "shape": "box"} | fill))
    numbers = {name: len(nodes) + at for at, name in enumerate(graph.operands)}
    ends = {*graph.inputs, *graph.outputs}
    for operand in graph.operands.values():
        style = "bold" if operand.name in ends else "solid" if operand.value is None else "dotted"
        nodes.append(
            (operand, {"label": _operand_label(operand), "shape": "ellipse", "style": style})
        )
    edges: list[DrawnEdge] = []
    for at, operation in enumerate(operations):
        for name in operation.reads:
            dashes = {} if name in operation.inputs else {"style": "dashed"}
            edges.append((numbers[name], at, (graph.operands[name], operation), dashes))
        for name in filter(None, operation.outputs):
            edges.append((at, numbers[name], (operation, graph.operands[name]), {}))
    return nodes, edges


def _operand_label(operand: Operand) -> str:
    if operand.shape is None:
        return operand.name
    sizes = ", ".join("?" if size is None else str(size) for size in operand.shape)
    return f"{operand.name}\n[{sizes}]"
