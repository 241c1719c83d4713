"""A schedule as a folder of `.npy` shards, which docs/distributed.md lays out. Reading is lazy."""

import contextlib
import json
import operator
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from bucketing_kernels.ordering import Array

from ..engine import DegreeBuckets, EdgeGroups

MANIFEST = "manifest.json"
SEGMENTS = "segments.npy"
FORMAT_VERSION = 1
SEGMENT = np.dtype(
    [(name, "<i8") for name in ("degree", "shard", "first_node", "nodes", "first_edge", "edges")]
)
EDGE_FIELDS = {"schedule": ("mids",), "group": ("new_uids", "new_vids", "new_eids")}


def open_location(location: Any) -> tuple[Any, str]:
    """A file system, and the absolute path in it."""
    try:
        from fsspec.core import url_to_fs
    except ImportError as error:
        raise ImportError("folders and URLs need fsspec: pip install fsspec") from error
    system, path = url_to_fs(os.fspath(location))
    return system, path.rstrip("/")


def shard_path(data: str, shard: int, field: str) -> str:
    return f"{data}/{shard:06}.{field}.npy"


def read_rows(system: Any, path: str, start: int, stop: int) -> Array:
    """Part of a one-dimensional `.npy` file."""
    with _open_npy(system, path) as file:
        np.lib.format.read_magic(file)
        dtype = np.lib.format.read_array_header_1_0(file)[2]
        file.seek(start * dtype.itemsize, 1)
        return np.frombuffer(file.read((stop - start) * dtype.itemsize), dtype, stop - start)


@contextlib.contextmanager
def _open_npy(system: Any, path: str) -> Iterator[Any]:
    try:
        with system.open(path, "rb", cache_type="none") as file:
            yield file
    except (ValueError, EOFError, FileNotFoundError):
        raise ValueError(
            f"{path} is missing, truncated or damaged: copy or compute the schedule again"
        ) from None


class LazyArray:
    """An array on disk. A slice reads only its own part; `numpy.asarray` reads all."""

    ndim = 1

    def __init__(self, system: Any, data: str, field: str, dtype: str, segments: Array) -> None:
        self._system, self._data, self._field, self.dtype = system, data, field, np.dtype(dtype)
        first, length = ("first_node", "nodes") if field == "nids" else ("first_edge", "edges")
        self._shards, self._firsts = segments["shard"], segments[first]
        self._bounds = np.concatenate([[0], segments[length].cumsum()])
        self.shape = (int(self._bounds[-1]),)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> Array:
        if not isinstance(index, slice) and np.ndim(index):
            raise TypeError("an array on disk takes a number or a slice: load it with np.asarray")
        rows = range(len(self))[index]
        if isinstance(rows, int):
            return self[rows : rows + 1][0]
        start, stop = (min(rows[0], rows[-1]), max(rows[0], rows[-1]) + 1) if rows else (0, 0)
        return self._read(start, stop)[:: rows.step]

    def _read(self, start: int, stop: int) -> Array:
        """A shard's segments in any range follow each other in it, so each is opened once."""
        clipped = self._bounds.clip(start, stop)
        segments = np.flatnonzero(np.diff(clipped))
        by_shard: dict[int, list[int]] = {}
        for at, shard in zip(segments.tolist(), self._shards[segments].tolist(), strict=True):
            by_shard.setdefault(shard, []).append(at)
        out = np.empty(stop - start, self.dtype)
        for shard, own in by_shard.items():
            spans = [range(clipped[at] - start, clipped[at + 1] - start) for at in own]
            first = int(self._firsts[own[0]] + clipped[own[0]] - self._bounds[own[0]])
            path = shard_path(self._data, shard, self._field)
            rows = read_rows(self._system, path, first, first + sum(map(len, spans)))
            for span in spans:
                out[span.start : span.stop], rows = rows[: len(span)], rows[len(span) :]
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self[:].astype(dtype or self.dtype, copy=False)

    def tolist(self) -> Any:
        return self[:].tolist()

    def __repr__(self) -> str:
        return f"<{self._field} on disk: {len(self):,} of {self.dtype}>"


def read_manifest(system: Any, folder: str) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(system.cat_file(f"{folder}/{MANIFEST}"))
        version, *_ = manifest["format_version"], EDGE_FIELDS[manifest["job"]], manifest["data"]
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        raise ValueError(
            f"{folder} is no finished result of a run in parts, since it has no valid {MANIFEST}: "
            "check the path, or compute it again into a new folder"
        ) from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{folder} has format version {version}: upgrade bucketing")
    return manifest


def load_sharded(location: Any, degree: int | None = None) -> DegreeBuckets | EdgeGroups:
    """All buckets, or only the one of `degree`."""
    system, folder = open_location(location)
    manifest = read_manifest(system, folder)
    data, dtype, job = f"{folder}/{manifest['data']}", manifest["dtype"], manifest["job"]
    with _open_npy(system, f"{data}/{SEGMENTS}") as file:
        segments = np.load(file, allow_pickle=False)
    if degree is not None:
        segments = segments[segments["degree"] == operator.index(degree)]
    firsts = np.flatnonzero(np.diff(segments["degree"], prepend=-1))
    degrees = segments["degree"][firsts].astype(dtype)
    nodes, edges = (
        np.add.reduceat(segments[name], firsts).astype(dtype) for name in ("nodes", "edges")
    )
    columns = [LazyArray(system, data, field, dtype, segments) for field in EDGE_FIELDS[job]]
    if job == "group":
        return EdgeGroups(degrees, columns[0], columns[1], columns[2], edges)
    nids = LazyArray(system, data, "nids", dtype, segments)
    return DegreeBuckets(degrees, nids, nodes, columns[0], edges[degrees > 0])
