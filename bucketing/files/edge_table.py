"""A graph as two columns, for the formats that have a row for each edge and none for nodes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..graph import Graph
from ..tables.arrow import from_numpy
from ..tables.numbering import without_blanks
from .declarations import Declarations


def name_texts(graph: Graph) -> pa.Array:
    return pa.array(list(map(str, np.asarray(graph.names))), pa.large_string())


def edge_table(graph: Graph, format_name: str) -> tuple[pa.Table, Declarations]:
    """Raises if the table and the declarations together would lose something about the nodes."""

    def refuse(what: str, drop: str) -> ValueError:
        return ValueError(f"{format_name} cannot hold {what}: leave them out with `drop={drop!r}`")

    for rows in (graph.node_types, graph.node_features):
        if rows is not None and rows.size:
            raise refuse("node types or node features", "features")
    ends, names = [from_numpy(graph.src), from_numpy(graph.dst)], graph.names
    declared = Declarations(two_mode=graph.two_mode)
    if names is not None and names.dtype.kind in "iu":
        if not np.array_equal(names, graph.nodes):
            raise refuse("integer labels beside the node ids", "names")
    elif names is not None:
        texts = name_texts(graph)
        is_altered = pc.match_substring_regex(texts, r"^$|[\r\n\x00\x{FEFF}]")
        is_trimmed = not without_blanks(texts).equals(texts)
        if pc.any(is_altered).as_py() or is_trimmed or len(texts.unique()) < len(texts):
            raise refuse("names that repeat, are empty, span lines or end in blanks", "names")
        ends, declared.text_ids = [texts.take(end) for end in ends], True

    nodes = graph.declared_nodes
    src_nodes = graph.declared_src_nodes if graph.two_mode else None
    if declared.text_ids or isinstance(nodes, np.ndarray) or isinstance(src_nodes, np.ndarray):
        if _count_nodes(Graph(graph.src, graph.dst, two_mode=graph.two_mode)) < _count_nodes(graph):
            raise refuse("nodes without edges, unless ids are consecutive integers", "nodes")
    else:
        declared.nodes, declared.src_nodes = nodes, src_nodes
    return pa.table(ends, names=["source", "target"]), declared


def _count_nodes(graph: Graph) -> int:
    return len(graph.nodes) + len(graph.src_nodes)
