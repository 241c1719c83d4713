"""The cluster, and how many edges a task may hold within the memory budget."""

import contextlib
import logging
import signal
from collections.abc import Iterator
from typing import Any

import dask.utils
from distributed import Client, LocalCluster, get_client

from bucketing_kernels.threads import THREADS_VARIABLE, get_num_threads

DRIVER_BYTES = 350_000_000  # This process, with the scheduler.
WORKER_BYTES = 350_000_000  # Python, Dask, Arrow and Numba, before any data.
BYTES_PER_ROW = 130
MIN_ROWS = 1_000_000
MAX_ROWS = 16_000_000
LEAST_PER_WORKER = WORKER_BYTES + MIN_ROWS * BYTES_PER_ROW
LOOPBACK = "127.0.0.1"


def parse_memory(memory: int | str) -> int:
    try:
        return int(dask.utils.parse_bytes(memory))
    except ValueError:
        raise ValueError(f"--memory must be a size such as 2GB, got {memory!r}") from None


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _rows(budget: int, threads: int, least: int) -> int:
    """`budget` is one worker's."""
    rows = (budget - WORKER_BYTES) // (BYTES_PER_ROW * threads)
    if rows * threads < MIN_ROWS:
        raise ValueError(
            f"the memory budget is too small: give --memory {least / 1e6:.0f}MB or more"
        )
    return min(rows, MAX_ROWS)


@contextlib.contextmanager
def connect(memory: int | str | None, scheduler: Any, dashboard: bool) -> Iterator[tuple[Any, int]]:
    """A client, and the number of rows for a task."""
    budget = None if memory is None else parse_memory(memory)
    if scheduler is None and budget is not None:
        workers = max(min(get_num_threads(), (budget - DRIVER_BYTES) // (2 * WORKER_BYTES)), 1)
        each = (budget - DRIVER_BYTES) // workers
        rows = _rows(each, 1, DRIVER_BYTES + LEAST_PER_WORKER)
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=int(1.25 * each),  # Dask pauses a worker at 80% of this.
            host=LOOPBACK,
            # Dask serves HTTP even without a dashboard, by default on every interface.
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL,
            env={THREADS_VARIABLE: str(max(get_num_threads() // workers, 1))},
        )
        with cluster, Client(cluster, set_as_default=False) as client:
            # Ctrl-C reaches the whole process group, and each worker would print a traceback.
            client.run(_ignore_interrupts)
            yield client, rows
        return

    with contextlib.ExitStack() as stack:
        if isinstance(scheduler, str):
            scheduler = stack.enter_context(Client(scheduler, set_as_default=False))
        try:
            client = scheduler or get_client()
        except ValueError:
            raise ValueError(
                "give --memory to start a local cluster, or --scheduler to use one"
            ) from None
        client.wait_for_workers(1)
        threads = client.nthreads()
        limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
        # Dask pauses a worker at 80% of its limit.
        each = int(0.8 * min(limit or 2**33 for limit in limits.values()))
        each = each if budget is None else min(each, budget // len(threads))
        yield client, _rows(each, max(threads.values()), LEAST_PER_WORKER * len(threads))
