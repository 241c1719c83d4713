"""`schedule` and `group` for graphs larger than memory."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..files.read_options import ReadOptions
from ..files.sharded.folder import load_sharded
from .jobs import Outcome, Request, check_request, duration, present


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """Bars on a terminal, and otherwise a line for each finished stage."""
    from rich.console import Console
    from rich.progress import Progress, TaskID

    bars: dict[str, TaskID] = {}
    with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty()) as progress:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = progress.add_task(stage, total=total)
            progress.update(bars[stage], completed=done)
            if progress.disable and done in (0, total):
                print(f"{stage}: done" if done else stage, file=sys.stderr, flush=True)

        yield report


class ClusterFlags(NamedTuple):
    memory: str | None
    scheduler: str | None
    edge_ids: str | None
    dashboard: bool


def run_large_job(
    request: Request, file: str, out: str | None, reading: ReadOptions, cluster: ClusterFlags
) -> None:
    from ..distributed.driver import run
    from ..distributed.options import Options

    if out is None or file == "-":
        raise ValueError(
            "--memory and --scheduler work from files to a folder: give both, with --out"
        )
    if request.backend not in ("auto", "numba"):
        raise ValueError("with --memory or --scheduler, the backend is numba: leave --backend out")
    check_request(request)
    started = time.perf_counter()
    with _progress() as report:
        options = Options(
            **dataclasses.asdict(reading), **cluster._asdict(), by=request.by, report=report
        )
        summary = run(request.job, file, out, options)
    timing = f"Bucketed in {duration(time.perf_counter() - started)} on numba with Dask, into {out}"
    outcome = Outcome(
        load_sharded(out), summary.edges, summary.nodes, summary.notes, "numba", timing
    )
    present(request, Path(file).name, outcome)
