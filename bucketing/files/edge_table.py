"""A graph as two columns, for the formats that have a row for each edge and none for nodes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..graph import Graph
from ..graph.edge_list import Rows
from ..tables.arrow import from_numpy
from ..tables.numbering import without_blanks
from .declarations import Declarations


def name_texts(names: Rows) -> pa.Array:
    return pa.array(list(map(str, names)), pa.large_string())


def edge_table(graph: Graph, format_name: str) -> tuple[pa.Table, Declarations]:
    """Raises if the table and the declarations together would lose something about the nodes."""

    def refuse(what: str, drop: str) -> ValueError:
        return ValueError(f"{format_name} cannot hold {what}: leave them out with `drop={drop!r}`")

    for rows in (graph.node_types, graph.node_features):
        if rows is not None and rows.size:
            raise refuse("node types or node features", "features")
    declared = Declarations(two_mode=graph.two_mode)
    ends: list[pa.Array] = []
    src_names = graph.src_names if graph.two_mode else graph.names
    for ids, names in ((graph.src, src_names), (graph.dst, graph.names)):
        column = from_numpy(ids)
        if names is not None and names.dtype.kind in "iu":
            if not np.array_equal(names, np.arange(len(names))):
                raise refuse("integer labels beside the node ids", "names")
        elif names is not None:
            if graph.two_mode or not ends:  # Otherwise they are those of the sources.
                texts = name_texts(names)
                if not _come_back_unchanged(texts):
                    what = "names that repeat, are empty, span lines or end in blanks"
                    raise refuse(what, "names")
            column, declared.text_ids = texts.take(column), True
        ends.append(column)

    nodes = graph.declared_nodes
    src_nodes = graph.declared_src_nodes if graph.two_mode else None
    if declared.text_ids or isinstance(nodes, np.ndarray) or isinstance(src_nodes, np.ndarray):
        if _count_nodes(Graph(graph.src, graph.dst, two_mode=graph.two_mode)) < _count_nodes(graph):
            raise refuse("nodes without edges, unless ids are consecutive integers", "nodes")
    else:
        declared.nodes, declared.src_nodes = nodes, src_nodes
    return pa.table(ends, names=["source", "target"]), declared


def _come_back_unchanged(texts: pa.Array) -> bool:
    is_altered = pc.any(pc.match_substring_regex(texts, r"^$|[\r\n\x00\x{FEFF}]")).as_py()
    is_trimmed = not without_blanks(texts).equals(texts)
    return not is_altered and not is_trimmed and len(texts.unique()) == len(texts)


def _count_nodes(graph: Graph) -> int:
    return len(graph.nodes) + len(graph.src_nodes)
