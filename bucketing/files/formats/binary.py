"""The binary graph format, which docs/formats.md lays out."""

import io
import mmap
import struct
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.ordering import INT32_MAX, Ids

from ...computation.syntax_trees import names_follow_from_types
from ...graph import Graph
from ...graph.edge_list import Rows
from ...graph.frozen import MappedFile, freeze
from ..read_options import DEFAULT_WIDTH, Reading, ReadOptions
from ..write_options import WriteOptions

if TYPE_CHECKING:
    from ..input_file import InputFile

HEADER = struct.Struct("<ii")
MAX_WIDTH = 1 << 24
CHUNK_BYTES = 1 << 24
MAP_FROM_BYTES = 1 << 24

ByteBuffer: TypeAlias = bytes | bytearray | memoryview | mmap.mmap | NDArray[np.uint8]


class Sections(NamedTuple):
    """Where the records of one graph lie, after its header."""

    edge_record: np.dtype[np.void]
    node_record: np.dtype[np.void]
    edges: int
    nodes: int

    def edge_offset(self, edge: int) -> int:
        """The first byte of that edge's record. The nodes begin after the last."""
        return HEADER.size + edge * self.edge_record.itemsize


def record_dtype(width: int, option: str) -> np.dtype[np.void]:
    if not 0 <= width <= MAX_WIDTH:
        raise ValueError(f"`{option}` must be from 0 to {MAX_WIDTH:,}, got {width}")
    return np.dtype([("first", "<i4"), ("second", "<i4"), ("features", "<f4", (width,))])


def find_sections(header: bytes, size: int, edge_width: int, node_width: int) -> Sections:
    """Raises `ValueError` unless the header and the widths give exactly `size` bytes."""
    edge_record = record_dtype(edge_width, "edge_width")
    node_record = record_dtype(node_width, "node_width")
    if size < HEADER.size:
        raise ValueError(f"expected at least the {HEADER.size} bytes of a header, got {size}")
    edges, nodes = HEADER.unpack_from(header)
    sections = Sections(edge_record, node_record, edges, nodes)
    expected = sections.edge_offset(edges) + nodes * node_record.itemsize
    if edges < 0 or nodes < 0 or size != expected:
        cause = "it is truncated" if size < expected else "it has trailing bytes"
        advice = f"{cause}, or its widths differ: set `edge_width` and `node_width`"
        if edges < 0 or nodes < 0:
            advice = "a count is negative, so it is damaged or in another format"
        raise ValueError(
            f"the header gives {edges} edges and {nodes} nodes, so with widths "
            f"{edge_width} and {node_width} expected {expected} bytes, got {size}; {advice}"
        )
    return sections


def deserialize_graph(
    buffer: ByteBuffer, *, edge_width: int = DEFAULT_WIDTH, node_width: int = DEFAULT_WIDTH
) -> Graph:
    """Read a graph in the binary format from memory.

    Args:
        buffer: the whole graph. `bytes` are not copied. Any other buffer could change, so it is,
            but for the features in a file that is mapped for reading.
        edge_width: the number of features in each edge's record.
        node_width: the number in each node's record.

    Raises:
        ValueError: if the size does not fit the header and the widths, or an end is no node.
    """
    data = np.frombuffer(buffer, np.uint8)
    sections = find_sections(data[: HEADER.size].tobytes(), len(data), edge_width, node_width)
    nodes_start = sections.edge_offset(sections.edges)
    edges = data[HEADER.size : nodes_start].view(sections.edge_record)
    nodes = data[nodes_start:].view(sections.node_record)
    if isinstance(buffer, MappedFile):
        src, dst = _take_ends(buffer, edges)
    else:
        src, dst = edges["first"], edges["second"]
    if not sections.nodes:
        return Graph(src, dst, edge_features=edges["features"])
    return Graph(
        src,
        dst,
        names=nodes["second"],
        node_types=nodes["first"],
        edge_features=edges["features"],
        node_features=nodes["features"],
    )


def _take_ends(mapped: MappedFile, edges: NDArray[np.void]) -> tuple[Ids, Ids]:
    """Copy the ids out of the file, and let its pages go, so that they are in memory once."""
    src, dst = np.empty(len(edges), np.int32), np.empty(len(edges), np.int32)
    step = max(CHUNK_BYTES // edges.itemsize, 1)
    for start in range(0, len(edges), step):
        rows = slice(start, start + step)
        src[rows], dst[rows] = edges["first"][rows], edges["second"][rows]
        if hasattr(mapped, "madvise"):
            mapped.madvise(mmap.MADV_DONTNEED)
    return freeze(src), freeze(dst)


def read_binary(file: "InputFile", options: ReadOptions) -> Reading:
    with file.plain_path() as path, path.open("rb") as stream:
        is_large = path.stat().st_size >= MAP_FROM_BYTES
        buffer = MappedFile.of(stream) if is_large else stream.read()
    return Reading(
        deserialize_graph(buffer, edge_width=options.edge_width, node_width=options.node_width)
    )


def serialize_graph(
    graph: Graph, *, edge_width: int = DEFAULT_WIDTH, node_width: int = DEFAULT_WIDTH
) -> bytes:
    """A graph in the binary format.

    Args:
        graph: a one-mode graph whose names, if any, are integers.
        edge_width: the number of zeros to write for each edge, if the graph has no edge features.
        node_width: likewise for each node.

    Raises:
        ValueError: if anything would be lost, or would not fit int32 or float32 exactly.
    """
    buffer = io.BytesIO()  # Joining the chunks would hold all of them twice.
    buffer.writelines(_chunks(graph, edge_width, node_width))
    return buffer.getvalue()


def write_binary(graph: Graph, file: IO[bytes], options: WriteOptions) -> None:
    for chunk in _chunks(graph, options.edge_width, options.node_width):
        file.write(chunk)


def _chunks(graph: Graph, edge_width: int, node_width: int) -> Iterator[bytes]:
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
            "node numbers with `drop='names'`"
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
    first: Ids, second: Ids, features: Rows | None, width: int, kind: str
) -> Iterator[bytes]:
    if features is not None:
        features = features[:, None] if features.ndim == 1 else features
        if features.ndim != 2 or features.dtype.kind not in "biuf":
            raise ValueError(f"{kind}_features must be a table of numbers for the binary format")
        width = features.shape[1]
    record = record_dtype(width, f"{kind}_width")
    step = max(CHUNK_BYTES // record.itemsize, 1)
    for start in range(0, len(first), step):
        rows = slice(start, start + step)
        chunk = np.zeros(len(first[rows]), record)
        chunk["first"], chunk["second"] = first[rows], second[rows]
        if features is not None:
            chunk["features"] = features[rows]
            if not np.can_cast(features.dtype, np.float32) and not np.array_equal(
                chunk["features"], features[rows], equal_nan=True
            ):
                raise ValueError(
                    f"{kind}_features would be rounded to float32: write Parquet, or cast them"
                )
        yield chunk.tobytes()
