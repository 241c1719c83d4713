"""The binary graph format, which docs/formats.md lays out."""

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from bucketing_kernels.ordering import INT32_MAX, Array

from ...computation.syntax_trees import names_follow_from_types
from ...graph import Graph
from ..read_options import DEFAULT_WIDTH, Reading, ReadOptions

if TYPE_CHECKING:
    from ..input_file import InputFile

HEADER = struct.Struct("<ii")
MAX_WIDTH = 1 << 24
WRITE_BYTES = 1 << 24


def record_dtype(width: int, option: str) -> np.dtype[Any]:
    if not 0 <= width <= MAX_WIDTH:
        raise ValueError(f"{option} must be from 0 to {MAX_WIDTH:,}, got {width}")
    return np.dtype([("first", "<i4"), ("second", "<i4"), ("features", "<f4", (width,))])


def checked_counts(header: Any, size: int, edge_width: int, node_width: int) -> tuple[int, int]:
    """The numbers of edges and nodes, if they fit the size of the whole."""
    edge_record, node_record = (
        record_dtype(edge_width, "edge_width"),
        record_dtype(node_width, "node_width"),
    )
    if size < HEADER.size:
        raise ValueError(f"expected at least the {HEADER.size} bytes of a header, got {size}")
    edge_count, node_count = HEADER.unpack_from(header)
    nodes_start = HEADER.size + edge_count * edge_record.itemsize
    expected = nodes_start + node_count * node_record.itemsize
    if edge_count < 0 or node_count < 0 or size != expected:
        cause = "it is truncated" if size < expected else "it has trailing bytes"
        advice = f"{cause}, or its widths differ: set --edge-width and --node-width"
        if edge_count < 0 or node_count < 0:
            advice = "a count is negative, so it is damaged or in another format"
        raise ValueError(
            f"the header gives {edge_count} edges and {node_count} nodes, so with widths "
            f"{edge_width} and {node_width} expected {expected} bytes, got {size}; {advice}"
        )
    return edge_count, node_count


def deserialize_graph(
    buffer: Any, *, edge_width: int = DEFAULT_WIDTH, node_width: int = DEFAULT_WIDTH
) -> Graph:
    """A graph whose arrays are views of `buffer`. The widths are the features in each record."""
    data = np.frombuffer(buffer, np.uint8)
    edge_count, node_count = checked_counts(
        data[: HEADER.size].data, len(data), edge_width, node_width
    )
    edge_record, node_record = (
        record_dtype(edge_width, "edge_width"),
        record_dtype(node_width, "node_width"),
    )
    nodes_start = HEADER.size + edge_count * edge_record.itemsize
    edges = data[HEADER.size : nodes_start].view(edge_record)
    nodes = data[nodes_start:].view(node_record)
    per_node: dict[str, Any] = {
        "node_types": nodes["first"],
        "names": nodes["second"],
        "node_features": nodes["features"],
    }
    return Graph(
        edges["first"],
        edges["second"],
        edge_features=edges["features"],
        **(per_node if node_count else {}),
    )


def read_binary(source: "InputFile", options: ReadOptions) -> Reading:
    with source.plain_path() as path:
        data = np.memmap(path, mode="r")
    widths = {"edge_width": options.edge_width, "node_width": options.node_width}
    return Reading(deserialize_graph(data, **widths))


def serialize_graph(
    graph: Graph, *, edge_width: int = DEFAULT_WIDTH, node_width: int = DEFAULT_WIDTH
) -> bytes:
    """The graph in the binary format. Features that it lacks are zeros of the given widths."""
    return b"".join(binary_pieces(graph, edge_width, node_width))


def binary_pieces(graph: Graph, edge_width: int, node_width: int) -> Iterator[bytes]:
    if graph.two_mode:
        raise ValueError("the binary format has no two-mode graphs: write text or Parquet")
    src, dst, labels = graph.src, graph.dst, graph.names
    nodes = np.empty(0, np.int32) if graph.declared_nodes is None else graph.nodes
    if len(nodes):
        src, dst = graph.positions()
    if names_follow_from_types(graph):
        labels = None
    if labels is not None and labels.dtype.kind not in "iu":
        raise ValueError(
            "the binary format cannot hold text names: write text or Parquet, or keep only the "
            "node numbers with --drop names"
        )
    types = np.zeros(len(nodes), np.int32) if graph.node_types is None else graph.node_types
    labels = nodes if labels is None else labels
    integers = {"src": src, "dst": dst, "node_types": types, "node ids": labels}
    for name, values in (integers | {"the counts": np.array([len(src), len(nodes)])}).items():
        if len(values) and (
            values.dtype.kind not in "iu"
            or values.min() < -INT32_MAX - 1
            or values.max() > INT32_MAX
        ):
            raise ValueError(
                f"{name} must fit in the binary format's int32: renumber, or write text or Parquet"
            )
    yield HEADER.pack(len(src), len(nodes))
    yield from _records(src, dst, graph.edge_features, edge_width, "edge")
    yield from _records(types, labels, graph.node_features, node_width, "node")


def _records(
    first: Array, second: Array, features: Array | None, width: int, kind: str
) -> Iterator[bytes]:
    if features is not None:
        features = features[:, None] if features.ndim == 1 else features
        if features.ndim != 2 or features.dtype.kind not in "biuf":
            raise ValueError(f"{kind}_features must be a table of numbers for the binary format")
        width = features.shape[1]
    record = record_dtype(width, f"{kind}_width")
    step = max(WRITE_BYTES // record.itemsize, 1)
    for start in range(0, len(first), step):
        rows = slice(start, start + step)
        piece = np.zeros(len(first[rows]), record)
        piece["first"], piece["second"] = first[rows], second[rows]
        if features is not None:
            piece["features"] = features[rows]
            if not np.can_cast(features.dtype, np.float32) and not np.array_equal(
                piece["features"], features[rows], equal_nan=True
            ):
                raise ValueError(
                    f"{kind}_features would be rounded to float32: cast them yourself first"
                )
        yield piece.tobytes()
