"""The thread pool that runs CPU kernels.

Numba's own `parallel=True` is unsafe in a library: its OpenMP layer kills forked children, and its
workqueue layer aborts when two threads call at once. Kernels that release the GIL, on a pool that
is renewed after a fork, have neither fault.
"""

import contextlib
import functools
import math
import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import cycle, pairwise
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from .openmp import Team

Task = TypeVar("Task")
Result = TypeVar("Result")

THREADS_VARIABLE = "BUCKETING_NUM_THREADS"
MAX_THREADS = 1024
TASKS_PER_THREAD = 4  # Enough that a slow core or a heavy task does not hold up the rest.
POOL_GRAIN = 1 << 20  # Values of a sum that repay waking a thread.
TEAM_GRAIN = 1 << 17  # Another library's threads are awake already.
CPU_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")

_chosen_threads: int | None = None
lent_team: ContextVar[Team | None] = ContextVar("lent_team", default=None)
"""Another library's threads, for a call on its arrays."""


class NativeFunction(Protocol):
    address: int
    call: Callable[[int], None]


def set_num_threads(count: int | None) -> None:
    """Run CPU kernels on `count` threads. `None` restores the default."""
    global _chosen_threads
    if count is not None and not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the thread count must be from 1 to {MAX_THREADS}, got {count}")
    _chosen_threads = count


def get_num_threads() -> int:
    """The count set by `set_num_threads`, else `BUCKETING_NUM_THREADS`, else the usable CPUs."""
    if _chosen_threads is not None:
        return _chosen_threads
    if text := os.environ.get(THREADS_VARIABLE, "").strip():
        if not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
            raise ValueError(f"{THREADS_VARIABLE} must be from 1 to {MAX_THREADS}, got {text!r}")
        return int(text)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cpus or 1, _cpu_quota())


@functools.cache
def _cpu_quota() -> int:
    """A container's CPU limit, which the affinity mask does not show."""
    try:
        quota, period = CPU_QUOTA_FILE.read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):  # No such file, or the quota is "max".
        return MAX_THREADS


class _Pool:
    """Not a `ThreadPoolExecutor`, whose locks stay held for ever if Ctrl-C lands inside it."""

    def __init__(self) -> None:
        self.requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0

    def grow_to(self, size: int) -> None:
        while self.size < size:
            threading.Thread(target=self._serve, name="bucketing", daemon=True).start()
            self.size += 1

    def _serve(self) -> None:
        while True:
            self.requests.get()()


class _Request:
    """Work for a thread of the pool, unless the caller has finished before one takes it."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.work, self.claim = work, threading.Lock()
        self.outcome: SimpleQueue[BaseException | None] = SimpleQueue()

    def __call__(self) -> None:
        if self.claim.acquire(blocking=False):
            try:
                self.work()
            except BaseException as error:
                self.outcome.put(error)
            else:
                self.outcome.put(None)

    def cancel_or_wait(self) -> None:
        if not self.claim.acquire(blocking=False) and (error := self.outcome.get()) is not None:
            raise error


_pool = functools.cache(_Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_tasks(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`[work(task) for task in tasks]`, shared between the calling thread and others."""
    if len(tasks) == 1:
        return [work(tasks[0])]
    results: list[Any] = [None] * len(tasks)
    waiting = deque(enumerate(tasks))

    def drain(take: Callable[[], tuple[int, Task]]) -> None:
        while True:
            try:
                index, task = take()
            except IndexError:
                return
            results[index] = work(task)

    def lead() -> None:
        try:
            drain(waiting.popleft)
        finally:
            waiting.clear()

    # Neighbouring tasks touch the same fresh pages, so threads start from opposite ends.
    ends = cycle((waiting.pop, waiting.popleft))

    def help_out() -> None:
        drain(next(ends))

    threads, team = get_num_threads(), lent_team.get()
    busy = min(threads, len(tasks))
    if team is not None and team.can_replace(busy):
        team.run(lead, help_out)
    else:
        _run_on_pool(lead, help_out, busy)
    return results


def run_native(function: NativeFunction, argument: int, work: int) -> None:
    """Call it on as many threads as repay that many values of a sum. The calls share out the work
    among themselves, so any one of them would do it all."""
    team = lent_team.get()
    threads = get_num_threads() if work >= 2 * (TEAM_GRAIN if team else POOL_GRAIN) else 1
    if threads > 1 and team is not None and team.can_replace(threads):
        team.run_native(function.address, argument)
    elif (busy := min(threads, work // POOL_GRAIN)) > 1:
        call = functools.partial(function.call, argument)
        _run_on_pool(call, call, busy)
    else:
        function.call(argument)


def _run_on_pool(lead: Callable[[], None], help_out: Callable[[], None], busy: int) -> None:
    requests = [_Request(help_out) for _ in range(busy - 1)]
    with contextlib.suppress(RuntimeError):  # No thread can start, as during shutdown.
        pool = _pool()
        pool.grow_to(len(requests))
        for request in requests:
            pool.requests.put(request)
    try:
        lead()
    finally:
        for request in requests:
            request.cancel_or_wait()


def task_count() -> int:
    """How many tasks a large job should be cut into."""
    return TASKS_PER_THREAD * get_num_threads()


def run_ranges(work: Callable[[int, int], Result], length: int, grain: int) -> list[Result]:
    """Call `work(start, stop)` on ranges that cover `length`, none much shorter than `grain`."""
    if length < 2 * grain:
        return [work(0, length)]
    count = min(task_count(), length // grain)
    cuts = [length * index // count for index in range(count + 1)]
    return run_tasks(lambda cut: work(*cut), list(pairwise(cuts)))
