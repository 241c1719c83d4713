"""Graphviz pictures."""

import colorsys
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from ..graph import Graph
from .operators import Operand, OpGraph
from .orders import as_graph, level_of_each_node

MAX_ITEMS = 2_000_000
MAX_TEXT = 200
UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")

Attributes = Callable[..., Mapping[str, Any] | None]
Colouring = Literal["degree", "level"]
Parts = tuple[Iterable[Any], Iterable[Any]]
"""Nodes as (subject, attributes), and edges as (tail, head, subject, attributes)."""


def to_dot(
    graph: Graph | OpGraph,
    *,
    node_attributes: Attributes | None = None,
    edge_attributes: Attributes | None = None,
    colour_by: Colouring | None = None,
) -> Any:
    """A `graphviz.Digraph`, whose `source` is the DOT text. All attribute values stay plain text.

    For a `Graph` the callbacks get a node's id and an edge's number. For an `OpGraph` they get an
    `Operation` or `Operand`, and an edge's two such ends.
    """
    try:
        import graphviz
    except ImportError as error:
        raise ImportError("pictures need the graphviz package: pip install graphviz") from error

    @functools.lru_cache(maxsize=4096)
    def quoted(text: str) -> Any:
        return graphviz.quoting.quote(graphviz.escape(_plain(text)))

    def attributes(own: dict[str, Any], callback: Attributes | None, *subject: Any) -> str:
        if callback:
            own = own | dict(callback(*subject) or {})
        if not own:
            return ""
        return f" [{' '.join([f'{quoted(key)}={quoted(str(own[key]))}' for key in own])}]"

    if isinstance(graph, OpGraph):
        nodes, edges = _operator_parts(graph, colour_by)
    else:
        nodes, edges = _graph_parts(as_graph(graph), colour_by)
    # Nodes go by number, so that no name can be taken for a port or a keyword.
    body = [
        f"\t{number}{attributes(own, node_attributes, subject)}\n"
        for number, (subject, own) in enumerate(nodes)
    ]
    body += [
        f"\t{tail} -> {head}{attributes(own, edge_attributes, *subject)}\n"
        for tail, head, subject, own in edges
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
    nodes = itertools.chain(
        (
            (node, {"label": label} | fill)
            for node, label, fill in zip(ids, labels, fills, strict=True)
        ),
        ((node, {"label": node, "shape": "box"}) for node in sources),
    )
    heads: Any = np.searchsorted(graph.nodes, graph.dst)
    tails: Any = np.searchsorted(graph.src_nodes, graph.src) + len(ids) * graph.two_mode
    ends = zip(tails.tolist(), heads.tolist(), strict=True)
    return nodes, ((tail, head, (edge,), {}) for edge, (tail, head) in enumerate(ends))


def _operator_parts(graph: OpGraph, colour_by: Colouring | None) -> Parts:
    operations = list(graph.operations.values())
    nodes: list[Any] = []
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
    edges: list[Any] = []
    for at, operation in enumerate(operations):
        for name in operation.reads:
            own = {} if name in operation.inputs else {"style": "dashed"}
            edges.append((numbers[name], at, (graph.operands[name], operation), own))
        for name in filter(None, operation.outputs):
            edges.append((at, numbers[name], (operation, graph.operands[name]), {}))
    return nodes, edges


def _operand_label(operand: Operand) -> str:
    if operand.shape is None:
        return operand.name
    sizes = ", ".join("?" if size is None else str(size) for size in operand.shape)
    return f"{operand.name}\n[{sizes}]"
