"""Refuse, before reading it, an input that cannot fit in memory."""

import contextlib
import glob
import os
from pathlib import Path

from ..files.input_file import format_suffix, open_input
from ..files.reading import find_format

LEAST_BYTES_PER_EDGE = 24  # Two int64 ids and one message id.
LEAST_COMPRESSION = 2
SAMPLE_BYTES = 1 << 20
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
    with open_input(file) as source:
        head, edges = source.head(SAMPLE_BYTES), 0
        kind = find_format(head[:64], format_suffix(path)).name
        if kind == "text":
            size = path.stat().st_size * (LEAST_COMPRESSION if source.compression else 1)
            edges = size * head.count(b"\n") // len(head)
        elif kind == "Parquet" and not source.compression:
            import pyarrow.parquet

            with contextlib.suppress(ValueError, OSError):  # The reader says what is wrong.
                edges = pyarrow.parquet.read_metadata(path).num_rows
    if edges * LEAST_BYTES_PER_EDGE > machine_memory():
        raise ValueError(
            f"{file} has about {edges:,} edges, which will not fit in memory: {REMEDY}"
        )
