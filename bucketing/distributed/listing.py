"""Which files make up an edge list."""

import glob
import os
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from fsspec.implementations.local import LocalFileSystem

from ..files.atomic import PathName
from ..files.file_systems import FileSystem, open_location
from ..files.registry import COMPRESSION_SUFFIXES, WRITTEN_SUFFIXES

HIDDEN = re.compile(r"/(\.|_[^/=]*(/|$))")  # As in Spark, a folder such as _day=1 is data.
SUFFIXES = (*WRITTEN_SUFFIXES, *COMPRESSION_SUFFIXES, ".bak", "~")
ENDINGS = re.compile(f"({'|'.join(map(re.escape, SUFFIXES))})+$", re.IGNORECASE)
USE_A_PATTERN = "choose the files with a quoted pattern, such as 'edges/*.csv'"


class Listing(NamedTuple):
    system: FileSystem
    root: str
    """The file, the folder, or the folder in which a pattern begins."""
    files: list[str]
    """In natural order."""

    def partition_keys(self, name: str) -> list[str]:
        """The columns that are folders, as in `day=1/`, and so are not in the file."""
        return re.findall(r"/([^/=]+)=[^/]*(?=/)", name[len(self.root) :])


def list_files(location: PathName, out_system: FileSystem, out: str) -> Listing:
    """Without those that tools hide, such as `_SUCCESS`. None may be where the result goes."""
    system, path = open_location(location)
    if not system.exists(path) and glob.has_magic(path):
        root = str(next(up for up in PurePosixPath(path).parents if not glob.has_magic(str(up))))
        matches, folders = system.glob(path), []
    else:
        if system.info(path)["type"] == "other":
            raise ValueError(f"{path} is a pipe, which workers cannot read: save it as a file")
        root, matches, folders = path, [path], [path]
    files = [name for match in matches for name in _files_below(system, match, root)]
    if not files:
        raise ValueError(f"{path} gives no files: check the path")
    if out_system == system:
        _check_apart(system, out, [*folders, *files])
    seen: dict[str, str] = {}
    for name in files:
        if (twin := seen.setdefault(ENDINGS.sub("", _resolved(system, name)), name)) != name:
            raise ValueError(f"{twin} and {name} look like copies of one file: {USE_A_PATTERN}")
    return Listing(system, root, sorted(set(files), key=_natural))


def _files_below(system: FileSystem, path: str, root: str) -> list[str]:
    if HIDDEN.search(path, len(root)):
        return []
    if not system.isdir(path):
        return [path]
    names = []
    for name, entry in system.find(path, detail=True).items():
        if entry["type"] != "file":  # A link.
            names += _files_below(system, name, root)
        elif not HIDDEN.search(name, len(root)):
            names.append(name)
    return names


def _resolved(system: FileSystem, name: str) -> str:
    return os.path.realpath(name) if isinstance(system, LocalFileSystem) else name


def _check_apart(system: FileSystem, out: str, inputs: list[str]) -> None:
    output, *paths = (f"{_resolved(system, name)}/" for name in (out, *inputs))
    if any(output.startswith(path) or path.startswith(output) for path in paths):
        raise ValueError(
            f"{out} overlaps the input, which is never written to: choose another `out`"
        )


def _natural(name: str) -> list[int | str]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]
