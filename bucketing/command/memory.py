"""Refuse, before reading it, an input that cannot fit in memory."""

import contextlib
import glob
import os
from pathlib import Path

from ..files.input_file import open_input
from ..files.read_options import ReadOptions
from ..files.registry import HEAD_BYTES, find_format

LEAST_BYTES_PER_EDGE = 24  # Two int64 ids and one message id.
MIN_SIZE_TO_CHECK = 1 << 24
REMEDY = "give --memory, such as --memory 2GB, and --out FOLDER to work on it in parts"


def machine_memory() -> int:
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def check_fits_in_memory(file: str) -> None:
    path = Path(file)
    if path.is_dir() or "://" in file or (glob.has_magic(file) and not path.exists()):
        raise ValueError(f"{file} is a folder, a pattern or a URL: {REMEDY}")
    if not path.is_file() or path.stat().st_size < MIN_SIZE_TO_CHECK or not hasattr(os, "sysconf"):
        return
    edges = 0
    # Of a damaged file, the reader says what is wrong.
    with contextlib.suppress(ValueError), open_input(file) as opened:
        edges = find_format(path, opened.head(HEAD_BYTES), ReadOptions()).estimate_edges(opened)
    if edges * LEAST_BYTES_PER_EDGE > machine_memory():
        raise ValueError(
            f"{file} has about {edges:,} edges, which will not fit in memory: {REMEDY}"
        )
