"""Open a sharded schedule. Its small tables are read and checked at once, its shards lazily."""

import io
import operator
import zlib

import numpy as np
from numpy.typing import NDArray

from ...engine import DegreeBuckets, EdgeGroups
from ..atomic import PathName
from ..file_systems import FileSystem, open_location
from ..numpy_files import read_header
from .lazy_array import LazyArray
from .manifest import Manifest, read_manifest
from .shards import PAGE, Records, Shards, naming_damage, pages_name

SEGMENTS = "segments.npy"
SEGMENT = np.dtype(
    [(name, "<i8") for name in ("degree", "shard", "first_node", "nodes", "first_edge", "edges")]
)


def load_sharded(location: PathName, degree: int | None = None) -> DegreeBuckets | EdgeGroups:
    """All buckets, or only the one of `degree`."""
    system, folder = open_location(location)
    manifest = read_manifest(system, folder)
    data, dtype = f"{folder}/{manifest.data}", np.dtype(manifest.dtype)
    segments = _read_table(system, data, SEGMENTS, SEGMENT, manifest)
    if manifest.checksums is None:
        with naming_damage(f"{data}/{SEGMENTS}"):
            _check_segments(segments, manifest)
    if degree is not None:
        segments = segments[segments["degree"] == operator.index(degree)]
    firsts = _bucket_starts(segments)
    degrees = segments["degree"][firsts].astype(dtype)
    nodes = np.add.reduceat(segments["nodes"], firsts).astype(dtype)
    edges = np.add.reduceat(segments["edges"], firsts).astype(dtype)

    def lazy(field: str) -> LazyArray:
        pages = None
        if manifest.checksums is not None:
            pages = _read_table(system, data, pages_name(field), PAGE, manifest)
        return LazyArray(Shards(system, data, field, dtype, pages), segments)

    if manifest.job == "group":
        return EdgeGroups(degrees, lazy("new_uids"), lazy("new_vids"), lazy("new_eids"), edges)
    return DegreeBuckets(degrees, lazy("nids"), nodes, lazy("mids"), edges[degrees > 0])


def _read_table(
    system: FileSystem, data: str, name: str, record: np.dtype[np.void], manifest: Manifest
) -> Records:
    path = f"{data}/{name}"
    with naming_damage(path):
        content = system.cat_file(path)
        if manifest.checksums is not None and zlib.crc32(content) != manifest.checksums[name]:
            raise ValueError("its checksum differs")
        stream = io.BytesIO(content)
        shape, dtype = read_header(stream)
        table = np.frombuffer(content, record, offset=stream.tell())
        if dtype != record or shape != table.shape:
            raise ValueError("its header does not fit its records")
    return table


def _bucket_starts(segments: Records) -> NDArray[np.intp]:
    return np.flatnonzero(np.diff(segments["degree"], prepend=-1))


def _check_segments(segments: Records, manifest: Manifest) -> None:
    """Without checksums, the records can still be held against each other and the manifest."""
    if any((segments[name] < 0).any() for name in SEGMENT.names or ()):
        raise ValueError("it holds a negative number")
    has_all_nodes = manifest.job == "group" or sum(segments["nodes"].tolist()) == manifest.nodes
    if sum(segments["edges"].tolist()) != manifest.edges or not has_all_nodes:
        raise ValueError("its totals are not those in manifest.json")
    starts = _bucket_starts(segments)
    nodes, edges = (np.add.reduceat(segments[name], starts).tolist() for name in ("nodes", "edges"))
    degrees = segments["degree"][starts].tolist()
    if list(map(operator.mul, degrees, nodes)) != edges:
        raise ValueError("a bucket's edges are not its nodes times its degree")
    reached: dict[int, tuple[int, int]] = {}
    for _, shard, first_node, node_count, first_edge, edge_count in segments.tolist():
        if (first_node, first_edge) != reached.get(shard, (0, 0)):
            raise ValueError(f"the segments of shard {shard} do not follow each other")
        reached[shard] = (first_node + node_count, first_edge + edge_count)
