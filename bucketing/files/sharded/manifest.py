"""The file that makes a folder a result, and that vouches for the others."""

import json
import re
import zlib
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from ..file_systems import FileSystem

MANIFEST = "manifest.json"
FORMAT_VERSION = 2
DATA_FOLDER = re.compile(r"data-[0-9a-f]{12}")

JobName: TypeAlias = Literal["schedule", "group"]
EDGE_FIELDS: dict[JobName, tuple[str, ...]] = {
    "schedule": ("mids",),
    "group": ("new_uids", "new_vids", "new_eids"),
}


class Manifest(NamedTuple):
    data: str
    """The name of the folder with the shards."""
    job: JobName
    edges: int
    nodes: int
    dtype: str
    checksums: dict[str, int] | None = None
    """The CRC-32 of each table in the data folder, by file name. Version 1 has none."""

    def to_json(self) -> bytes:
        stored = {"format_version": FORMAT_VERSION, **self._asdict()}
        return json.dumps(stored | {"own_checksum": _checksum(stored)}).encode()


def read_manifest(system: FileSystem, folder: str) -> Manifest:
    """Raises `ValueError` if it is missing, damaged, or of a later release."""
    try:
        stored = json.loads(system.cat_file(f"{folder}/{MANIFEST}"))
        version = stored["format_version"]
        if version <= FORMAT_VERSION:
            return _checked(stored)
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        raise ValueError(
            f"{folder} is no finished result of a run in parts, since it has no valid {MANIFEST}: "
            "check the path, or compute it again into a new folder"
        ) from None
    raise ValueError(f"{folder}/{MANIFEST} has format version {version}: upgrade bucketing")


def _checked(stored: dict[str, object]) -> Manifest:
    if stored["format_version"] != 1 or "checksums" in stored:
        own_checksum = stored.pop("own_checksum")
        if own_checksum != _checksum(stored):
            raise ValueError("its checksum differs")
    manifest = Manifest._make(stored.get(name) for name in Manifest._fields)
    if not (
        DATA_FOLDER.fullmatch(manifest.data)
        and manifest.job in EDGE_FIELDS
        and manifest.dtype in ("int32", "int64")
        and isinstance(manifest.edges, int)
        and isinstance(manifest.nodes, int)
    ):
        raise ValueError("a field has no valid value")
    return manifest


def _checksum(stored: Mapping[str, object]) -> int:
    return zlib.crc32(json.dumps(stored, sort_keys=True).encode())
