"""Write a graph in the format that the path's suffix names."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from ..graph import Graph
from .atomic import PathName, replacing
from .formats.binary import binary_pieces
from .read_options import DEFAULT_WIDTH

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t", ".edges": "\t"}
SUFFIXES = (*DELIMITERS, ".parquet", ".graph")
DROPPABLE = ("features", "names", "nodes")


def write_graph(
    graph: Graph,
    path: PathName,
    *,
    drop: Collection[str] = (),
    edge_width: int = DEFAULT_WIDTH,
    node_width: int = DEFAULT_WIDTH,
) -> None:
    """Write text, Parquet or the binary format, all or nothing.

    What the format cannot hold raises `ValueError`, unless `drop` lists it: "features", "names"
    or "nodes" (those without edges). The widths are those of `serialize_graph`.
    """
    import pyarrow as pa

    from .input_file import COMPRESSION_SUFFIXES, format_suffix

    suffix = format_suffix(Path(path))
    compression = COMPRESSION_SUFFIXES.get(Path(path).suffix.lower())
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: the suffix names the format: use one of {', '.join(SUFFIXES)}")
    try:
        graph = _without(graph, {drop} if isinstance(drop, str) else set(drop))
        with replacing(path) as file, contextlib.ExitStack() as stack:
            if compression:
                file = stack.enter_context(pa.CompressedOutputStream(file, compression))
            if suffix == ".graph":
                for piece in binary_pieces(graph, edge_width, node_width):
                    file.write(piece)
            elif suffix == ".parquet":
                from .formats.columnar import write_parquet

                write_parquet(graph, file)
            else:
                from .text.writer import write_text

                write_text(graph, file, DELIMITERS[suffix])
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _without(graph: Graph, drop: set[str]) -> Graph:
    if unknown := drop - set(DROPPABLE):
        raise ValueError(f"--drop takes {', '.join(DROPPABLE)}, got {min(unknown)!r}")
    if "features" in drop:
        graph = graph.replace(node_types=None, edge_features=None, node_features=None)
    if "names" in drop:
        graph = graph.replace(names=None)
    if "nodes" in drop:
        per_node = {name: getattr(graph, name) for name in ("names", "node_types", "node_features")}
        graph = graph.replace(nodes=None, src_nodes=None, **dict.fromkeys(per_node))
        if kept := {name: rows[graph.nodes] for name, rows in per_node.items() if rows is not None}:
            src, dst = graph.positions()
            graph = graph.replace(src=src, dst=dst, **kept)
    return graph
