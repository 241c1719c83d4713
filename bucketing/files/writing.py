"""Write a graph in the format that the path's suffix names."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from ..graph import Graph
from ..graph.nodes import own_names
from .atomic import PathName, replacing
from .read_options import DEFAULT_WIDTH
from .registry import COMPRESSION_SUFFIXES, WRITTEN_SUFFIXES, format_suffix
from .write_options import WriteOptions

DROPPABLE = ("features", "names", "nodes")


def write_graph(
    graph: Graph,
    path: PathName,
    *,
    drop: Collection[str] = (),
    edge_width: int = DEFAULT_WIDTH,
    node_width: int = DEFAULT_WIDTH,
) -> None:
    """Write a graph as text, Parquet or the binary format, all or nothing.

    Args:
        graph: what to write.
        path: its suffix names the format, and a further `.gz`, `.bz2` or `.zst` compresses.
        drop: what to leave out, of "features", "names" and "nodes" (those without edges).
        edge_width: in the binary format, the zeros that stand for an edge's missing features.
        node_width: likewise for a node.

    Raises:
        OSError: if the file cannot be written. An earlier one is then left whole.
        ValueError: if the format cannot hold something that `drop` does not list.
    """
    import pyarrow as pa

    suffix = format_suffix(Path(path))
    compression = COMPRESSION_SUFFIXES.get(Path(path).suffix.lower())
    if suffix not in WRITTEN_SUFFIXES:
        known = ", ".join(WRITTEN_SUFFIXES)
        raise ValueError(f"{path}: the suffix names the format: use one of {known}")
    options = WriteOptions(suffix, edge_width, node_width)
    try:
        graph = _without(graph, {drop} if isinstance(drop, str) else set(drop))
        with replacing(path) as file, contextlib.ExitStack() as stack:
            if compression:
                file = stack.enter_context(pa.CompressedOutputStream(file, compression))
            WRITTEN_SUFFIXES[suffix].write(graph, file, options)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _without(graph: Graph, drop: set[str]) -> Graph:
    if unknown := drop - set(DROPPABLE):
        raise ValueError(f"`drop` takes {', '.join(DROPPABLE)}, got {min(unknown)!r}")
    if "features" in drop:
        graph = graph.replace(node_types=None, edge_features=None, node_features=None)
    if "names" in drop:
        graph = graph.replace(names=None, src_names=None)
    return _without_isolated_nodes(graph) if "nodes" in drop else graph


def _without_isolated_nodes(graph: Graph) -> Graph:
    bare = Graph(graph.src, graph.dst, edge_features=graph.edge_features, two_mode=graph.two_mode)
    if graph.two_mode:
        if graph.names is not None:
            dst, names = own_names(graph.dst, graph.names)
            bare = bare.replace(dst=dst, names=names)
        if graph.src_names is not None:
            src, names = own_names(graph.src, graph.src_names)
            bare = bare.replace(src=src, src_names=names)
        return bare
    per_node = (graph.names, graph.node_types, graph.node_features)
    if all(rows is None for rows in per_node):
        return bare
    # Rows belong to the nodes 0, 1, 2, ..., so those that remain are numbered again.
    kept, types, features = (None if rows is None else rows[bare.nodes] for rows in per_node)
    src, dst = bare.positions()
    return bare.replace(src=src, dst=dst, names=kept, node_types=types, node_features=features)
