"""The five arrays as an `.npz` file."""

import os
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from bucketing_kernels.ordering import Array

from ..arrays.ids import flat_ids
from ..arrays.libraries import to_host
from ..engine import DegreeBuckets, EdgeGroups
from .atomic import PathName, replacing
from .sharded import load_sharded

FORMAT_VERSION = 1
MAX_PADDED_NAME_BYTES = 1 << 26

Loaded = TypeVar("Loaded")


def save_schedule(result: DegreeBuckets | EdgeGroups, path: PathName, names: Any = None) -> None:
    """Write the result of either function, and optionally a graph's `names`, to exactly `path`."""
    if not isinstance(result, DegreeBuckets | EdgeGroups):
        raise TypeError(
            "result must come from degree_bucketing or group_edge_by_node_degree, got "
            f"{type(result).__name__}"
        )
    arrays = {name: to_host(flat_ids(name, ids)[0]) for name, ids in result._asdict().items()}
    if names is not None:
        arrays |= _name_arrays(names)
    with replacing(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def _name_arrays(names: Any) -> dict[str, Array]:
    if isinstance(names, np.ndarray) and names.dtype.kind in "iu":
        return {"names": names}
    texts = list(map(str, names))
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    # NumPy pads every name to the longest, which one long name among many makes enormous.
    if 4 * len(texts) * lengths.max(initial=0) <= max(MAX_PADDED_NAME_BYTES, 16 * lengths.sum()):
        return {"names": np.array(texts, str)}
    return {"names_utf8": np.frombuffer("".join(texts).encode(), np.uint8), "name_lengths": lengths}


def load_schedule(path: PathName) -> DegreeBuckets | EdgeGroups:
    """What `save_schedule` wrote, as NumPy arrays, or lazily the folder of a distributed run."""
    if _is_sharded(path):
        return load_sharded(path)

    def fields(stored: Any) -> DegreeBuckets | EdgeGroups:
        kind = DegreeBuckets if "mids" in stored else EdgeGroups
        return kind(*(stored[name] for name in kind._fields))

    return _load(path, fields)


def _is_sharded(path: PathName) -> bool:
    return os.path.isdir(path) or "://" in os.fspath(path)


def load_bucket(folder: PathName, degree: int) -> DegreeBuckets | EdgeGroups:
    """One bucket of a distributed run's result, without reading the others."""
    result = load_sharded(folder, degree)
    return type(result)(*map(np.asarray, result))


def load_names(path: PathName) -> Array | None:
    """The names saved with a schedule, indexed by node id, or None."""

    def names(stored: Any) -> Array | None:
        if "names_utf8" not in stored:
            return stored.get("names")
        text, lengths = stored["names_utf8"].tobytes().decode(), stored["name_lengths"]
        spans = zip(lengths.cumsum().tolist(), lengths.tolist(), strict=True)
        return np.array([text[end - length : end] for end, length in spans], object)

    return None if _is_sharded(path) else _load(path, names)


def _load(path: PathName, take: Callable[[Any], Loaded]) -> Loaded:
    with open(path, "rb") as file:
        try:
            stored = np.lib.npyio.NpzFile(file, allow_pickle=False)
            version = int(stored["format_version"])
            if version <= FORMAT_VERSION:
                return take(stored)
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is damaged, or is not a saved schedule ({error}): save it again"
            ) from None
    raise ValueError(
        f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}: "
        "upgrade bucketing"
    )
