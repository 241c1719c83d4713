"""A graph as two columns, for the formats that have a row for each edge and none for nodes."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..graph import Graph
from ..tables.arrow import from_numpy
from .declarations import Declarations


def name_texts(graph: Graph) -> Any:
    return pa.array(list(map(str, np.asarray(graph.names))), pa.large_string())


def edge_table(graph: Graph, format_name: str) -> tuple[Any, Declarations]:
    """Raises if the table and the declarations together would lose something about the nodes."""

    def refuse(what: str, drop: str) -> ValueError:
        return ValueError(f"{format_name} cannot hold {what}: leave them out with --drop {drop}")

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
        is_altered = pc.match_substring_regex(texts, r"^$|^[\s\p{Z}]|[\s\p{Z}]$|[\r\n\x00\x{FEFF}]")
        if pc.any(is_altered).as_py() or len(texts.unique()) < len(texts):
            raise refuse("names that repeat, are empty, span lines or end in blanks", "names")
        ends, declared.text_ids = [texts.take(end) for end in ends], True

    sides = (graph.declared_nodes, graph.declared_src_nodes if graph.two_mode else None)
    if declared.text_ids or any(isinstance(side, np.ndarray) for side in sides):
        occurring = Graph(graph.src, graph.dst, two_mode=graph.two_mode)
        if len(occurring.nodes) + len(occurring.src_nodes) < len(graph.nodes) + len(
            graph.src_nodes
        ):
            raise refuse("nodes without edges, unless ids are consecutive integers", "nodes")
    else:
        declared.nodes, declared.src_nodes = sides
    return pa.table(ends, names=["source", "target"]), declared
