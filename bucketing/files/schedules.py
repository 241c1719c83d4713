"""The five arrays as an `.npz` file."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..arrays.ids import flat_ids
from ..arrays.libraries import to_host
from ..engine import DegreeBuckets, EdgeGroups
from ..graph.edge_list import Rows
from .atomic import PathName, replacing
from .numpy_files import check_archive, damage_as
from .sharded.folder import load_sharded

FORMAT_VERSION = 1
MAX_PADDED_NAME_BYTES = 1 << 26

Stored = Mapping[str, NDArray[Any]]
Loaded = TypeVar("Loaded")


def save_schedule(
    result: DegreeBuckets | EdgeGroups, path: PathName, names: Iterable[object] | None = None
) -> None:
    """Write the five arrays as an `.npz` file, all or nothing.

    Args:
        result: from `degree_bucketing` or `group_edge_by_node_degree`, in any array library.
        path: the file. No suffix is added.
        names: `(nodes,)`, such as a graph's `names`. All but an integer array are stored as text.

    Raises:
        OSError: if the file cannot be written. An earlier one is then left whole.
    """
    if not isinstance(result, DegreeBuckets | EdgeGroups):
        raise TypeError(
            "result must come from degree_bucketing or group_edge_by_node_degree, got "
            f"{type(result).__name__}"
        )
    arrays: dict[str, Any] = {
        name: to_host(flat_ids(name, ids)[0]) for name, ids in result._asdict().items()
    }
    if names is not None:
        arrays |= _name_arrays(names)
    with replacing(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def _name_arrays(names: Iterable[object]) -> dict[str, NDArray[Any]]:
    if isinstance(names, np.ndarray) and names.dtype.kind in "iu":
        return {"names": names}
    texts = list(map(str, names))
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    # NumPy pads every name to the longest, which one long name among many makes enormous.
    padded_bytes = 4 * len(texts) * lengths.max(initial=0)
    is_compact = padded_bytes <= max(MAX_PADDED_NAME_BYTES, 16 * lengths.sum())
    joined = "".join(texts)
    if is_compact and "\0" not in joined:  # It pads with NULs, and would strip a name's own.
        return {"names": np.array(texts, str)}
    return {"names_utf8": np.frombuffer(joined.encode(), np.uint8), "name_lengths": lengths}


def load_schedule(path: PathName) -> DegreeBuckets | EdgeGroups:
    """Open the five arrays again.

    Args:
        path: a file of `save_schedule`, which gives NumPy arrays, or the folder or URL of a
            distributed run, whose long arrays are read only when they are sliced.

    Raises:
        OSError: if the file cannot be opened.
        ValueError: if it is damaged, or was written by a later release.
    """
    if _is_sharded(path):
        return load_sharded(path)

    def fields(stored: Stored) -> DegreeBuckets | EdgeGroups:
        kind = DegreeBuckets if "mids" in stored else EdgeGroups
        return kind(*(stored[name] for name in kind._fields))

    return _load(path, fields)


def _is_sharded(path: PathName) -> bool:
    return os.path.isdir(path) or "://" in os.fspath(path)


def load_bucket(folder: PathName, degree: int) -> DegreeBuckets | EdgeGroups:
    """One bucket of a distributed run's result, without reading the others.

    Args:
        folder: the run's folder or URL.
        degree: the bucket's degree. If no node has it, all five arrays are empty.

    Raises:
        ValueError: if the folder is no result, or is damaged.
    """
    result = load_sharded(folder, degree)
    return type(result)(*map(np.asarray, result))


def load_names(path: PathName) -> Rows | None:
    """The names saved with a schedule, indexed by node id, or None if it has none.

    It takes the paths of `load_schedule`, and raises its errors.
    """

    def names(stored: Stored) -> Rows | None:
        if "names_utf8" not in stored:
            return stored.get("names")
        text, lengths = stored["names_utf8"].tobytes().decode(), stored["name_lengths"]
        spans = zip(lengths.cumsum().tolist(), lengths.tolist(), strict=True)
        return np.array([text[end - length : end] for end, length in spans], object)

    return None if _is_sharded(path) else _load(path, names)


def _load(path: PathName, take: Callable[[Stored], Loaded]) -> Loaded:
    fault = f"{path} is damaged, or is not a saved schedule"
    with open(path, "rb") as file, damage_as(fault, "save it again"):
        check_archive(file)
        stored = np.lib.npyio.NpzFile(file, allow_pickle=False)
        version = int(stored["format_version"])
        if version <= FORMAT_VERSION:
            return take(stored)
    raise ValueError(
        f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}: "
        "upgrade bucketing"
    )
