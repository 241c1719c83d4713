"""`schedule` and `group` for graphs larger than memory."""

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..files.options import ReadOptions
from ..files.reading import find_format
from ..files.sharded import load_sharded
from ..files.source import format_suffix, open_source
from .jobs import Request, check_request, duration, present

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
    if path.is_dir() or "://" in file:
        raise ValueError(f"{file} is a folder or a URL: {REMEDY}")
    if not path.is_file() or path.stat().st_size < MIN_SIZE_TO_CHECK or not hasattr(os, "sysconf"):
        return
    with open_source(file) as source:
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


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """Bars on a terminal, and otherwise a line for each finished stage."""
    from rich.console import Console
    from rich.progress import Progress

    bars: dict[str, Any] = {}
    with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty()) as progress:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = progress.add_task(stage, total=total)
            progress.update(bars[stage], completed=done)
            if progress.disable and done == total:
                print(f"{stage}: done", file=sys.stderr, flush=True)

        yield report


def run_large_job(
    request: Request, file: str, out: str | None, reading: ReadOptions, **cluster: Any
) -> None:
    from ..distributed.driver import Options, run

    if out is None or file == "-":
        raise ValueError(
            "--memory and --scheduler work from files to a folder: give both, with --out"
        )
    if request.backend not in ("auto", "numba"):
        raise ValueError("with --memory or --scheduler, the backend is numba: leave --backend out")
    check_request(request)
    started = time.perf_counter()
    with _progress() as report:
        options = Options(**dataclasses.asdict(reading), **cluster, by=request.by, report=report)
        facts = run(request.job, file, out, options)
    timing = f"Bucketed in {duration(time.perf_counter() - started)} on numba with Dask, into {out}"
    present(
        request._replace(backend="numba"),
        Path(file).name,
        load_sharded(out),
        facts["edges"],
        facts["nodes"],
        [],
        timing,
    )
