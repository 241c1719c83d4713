"""The cluster, and how many edges a task may hold within the memory budget."""

import contextlib
import logging
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import NamedTuple, TypeVar

import dask
import dask.utils
from distributed import Client, KilledWorker, LocalCluster, as_completed, get_client
from distributed.comm import get_address_host

from bucketing_kernels.jit.threads import THREADS_VARIABLE, get_num_threads

from ..collector import collect_rarely
from .options import Options, Report, SchedulerChoice

DRIVER_BYTES = 350_000_000  # This process, with the scheduler.
WORKER_BYTES = 350_000_000  # Python, Dask, Arrow and Numba, before any data.
BYTES_PER_ROW = 130
MIN_ROWS = 1_000_000
MAX_ROWS = 16_000_000
LEAST_PER_WORKER = WORKER_BYTES + MIN_ROWS * BYTES_PER_ROW
LOOPBACK = "127.0.0.1"
PAUSE_FRACTION = 0.8  # Dask pauses a worker at this fraction of its memory limit.
ASSUMED_LIMIT = 1 << 33

Arguments = Sequence[tuple[object, ...]]
Result = TypeVar("Result")


class Workers(NamedTuple):
    client: Client
    rows: int
    """The most that a task may hold."""
    report: Report

    def run(
        self, stage: str, function: Callable[..., Result], calls: Arguments, lazy: Arguments = ()
    ) -> list[Result]:
        """`function(*call, *computed)` for each call, where Dask computes those of `lazy`."""
        # Dask would search every plain argument for its own collections.
        delayed = [
            dask.delayed(_call)(dask.delayed((function, call), traverse=False), *arguments)
            for call, arguments in zip(calls, lazy or [()] * len(calls), strict=True)
        ]
        futures = self.client.compute(delayed, retries=1)
        results = {}
        try:
            for future in as_completed(futures, loop=self.client.loop):
                results[future.key] = future.result()
                self.report(stage, len(results), len(calls))
        except KilledWorker:
            raise MemoryError(f"workers kept dying while {stage.lower()}: raise `memory`") from None
        except CancelledError:
            raise ConnectionError(
                f"the cluster went away while {stage.lower()}: start it, and run this again"
            ) from None
        finally:
            with contextlib.suppress(OSError, RuntimeError):
                self.client.cancel(futures)
        return [results[future.key] for future in futures]


def _call(prepared: tuple[Callable[..., Result], tuple[object, ...]], *computed: object) -> Result:
    function, arguments = prepared
    return function(*arguments, *computed)


@contextlib.contextmanager
def connect(options: Options) -> Iterator[Workers]:
    budget = None if options.memory is None else _parse_memory(options.memory)
    report = options.report or (lambda *_: None)
    with contextlib.ExitStack() as stack:
        if options.scheduler is None and budget is not None:
            client, rows = _start_local(stack, budget, options.dashboard)
        else:
            client = _join(stack, options.scheduler)
            if not client.nthreads():  # A batch system may take hours to grant one.
                report("Waiting for a worker", 0, 1)
                client.wait_for_workers(1)
                report("Waiting for a worker", 1, 1)
            rows = _rows_on(client, budget)
        if options.dashboard:
            report(f"Dashboard at {client.dashboard_link}", 1, 1)
        yield Workers(client, options.partition_edges or rows, report)


def _parse_memory(memory: int | str) -> int:
    try:
        return int(dask.utils.parse_bytes(memory))
    except ValueError:
        raise ValueError(f"`memory` must be a size such as 2GB, got {memory!r}") from None


def _start_local(stack: contextlib.ExitStack, budget: int, dashboard: bool) -> tuple[Client, int]:
    _check_budget(budget, DRIVER_BYTES + LEAST_PER_WORKER)
    workers = max(min(get_num_threads(), (budget - DRIVER_BYTES) // (2 * WORKER_BYTES)), 1)
    each = (budget - DRIVER_BYTES) // workers
    try:
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=int(each / PAUSE_FRACTION),
            host=LOOPBACK,
            # Dask serves HTTP even without a dashboard, by default on every interface.
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL,
            env={THREADS_VARIABLE: str(max(get_num_threads() // workers, 1))},
        )
    except RuntimeError as error:
        error.add_note('Workers import your script: put its work under if __name__ == "__main__".')
        raise
    client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
    client.run(_prepare_worker)
    return client, _rows(each, 1)


def _prepare_worker() -> None:
    collect_rarely()
    # Ctrl-C reaches the whole process group, and each worker would print a traceback.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _join(stack: contextlib.ExitStack, scheduler: SchedulerChoice) -> Client:
    if scheduler is None:
        try:
            return get_client()
        except ValueError:
            raise ValueError(
                "give `memory` to start a local cluster, or `scheduler` to use one"
            ) from None
    if isinstance(scheduler, str):
        get_address_host(scheduler)  # A client would try a malformed address for a minute.
    if isinstance(scheduler, Client):
        return scheduler
    return stack.enter_context(Client(scheduler, set_as_default=False))


def _rows_on(client: Client, budget: int | None) -> int:
    threads = client.nthreads()
    limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
    each = int(PAUSE_FRACTION * min(limit or ASSUMED_LIMIT for limit in limits.values()))
    if each < LEAST_PER_WORKER:
        raise ValueError(
            "the workers have too little memory: start each with a limit of "
            f"{LEAST_PER_WORKER / PAUSE_FRACTION / 1e6:.0f}MB or more"
        )
    if budget is not None:
        _check_budget(budget, LEAST_PER_WORKER * len(threads))
        each = min(each, budget // len(threads))
    return _rows(each, max(threads.values()))


def _check_budget(budget: int, least: int) -> None:
    if budget < least:
        raise ValueError(
            f"the memory budget is too small: give `memory='{least / 1e6:.0f}MB'` or more"
        )


def _rows(worker_bytes: int, threads: int) -> int:
    return min((worker_bytes - WORKER_BYTES) // (BYTES_PER_ROW * threads), MAX_ROWS)
