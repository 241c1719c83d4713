"""Timing, memory and tables."""

import contextlib
import itertools
import multiprocessing
import os
import platform
import statistics
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from unittest import mock

import numpy as np

import bucketing

FUNCTIONS = {"schedule": bucketing.degree_bucketing, "group": bucketing.group_edge_by_node_degree}
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}
"""glibc then keeps what is freed, so that no array's pages are faulted in again."""


def median_ms(call, check=None, seconds=0.4, wait=lambda: None):
    """The median time after a first call, whose result is checked. A first call of more than two
    seconds needs no warming up, and is the only one."""

    def once():
        wait()
        started = time.perf_counter()
        result = call()
        wait()
        return time.perf_counter() - started, result

    first, result = once()
    if check is not None:
        check(result)
    del result
    times = [first] if first > 2 else []
    total = 0
    while first <= 2 and (len(times) < 3 or total < seconds):
        times.append(once()[0])
        total += times[-1]
    return 1000 * statistics.median(times)


def in_turns(calls, wait=lambda: None, rounds=3):
    """Each named call's median time, as the best of a few rounds in which they take turns."""
    times = dict.fromkeys(calls, float("inf"))
    for call in calls.values():
        call()  # Compiles.
    for _ in range(rounds):
        for name, call in calls.items():
            if times[name] == float("inf") or times[name] < 1000:
                time.sleep(0.02)  # Lets the last contender's threads stop spinning.
                times[name] = min(times[name], median_ms(call, seconds=0.1, wait=wait))
    return times


@contextlib.contextmanager
def other_process(environment):
    """Gives `call(function, *arguments)`, which runs in one new process with these variables."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def call(function, *arguments):
            with mock.patch.dict(os.environ, environment):  # The first call starts the process.
                return pool.submit(function, *arguments).result()

        yield call


def equal_to(expected, prepare=lambda result: result, equal=np.array_equal):
    def check(result):
        if not all(equal(*pair) for pair in zip(prepare(result), expected, strict=True)):
            raise AssertionError("the results differ")

    return check


def peak_bytes(call):
    """The most that NumPy and Numba held at once during the call, the result included."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def machine():
    lines = (
        Path("/proc/cpuinfo").read_text().splitlines() if os.path.exists("/proc/cpuinfo") else []
    )
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    wanted = ("numpy", "numba", "scipy", "torch", "dgl", "pyarrow", "pandas")
    return {
        "cpu": next(models, platform.machine()),
        "threads": bucketing.get_num_threads(),
        "python": platform.python_version(),
    } | {name: installed[name] for name in wanted if name in installed}


def cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else value or "-"


def table_lines(rows):
    """Dictionaries as a Markdown table."""
    for place, row in enumerate(rows):
        if place == 0:
            yield f"| {' | '.join(row)} |"
            yield f"|{'---|' * len(row)}"
        yield f"| {' | '.join(map(cell, row.values()))} |"


def print_table(rows):
    """Print the rows while they are measured, and return them."""
    shown, kept = itertools.tee(rows)
    print()
    for line in table_lines(shown):
        print(line, flush=True)
    return list(kept)
