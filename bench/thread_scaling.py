"""The CPU backend on 1 to 16 threads, as far as the machine has the cores."""

from functools import partial

import numpy as np

import bucketing
from bucketing import reducers

from .measuring import equal_to, median_ms
from .workloads import Workload, node_count

THREADS = (1, 2, 4, 8, 16)


def jobs(options):
    """Each with its number of edges. A call returns a sequence of arrays."""
    for edges in (10**6, 10**7, 10**8):
        if options.wants("degree_bucketing", edges):
            arguments = Workload("power law", edges).arguments()
            call = partial(bucketing.degree_bucketing, *arguments, backend="numba")
            yield "degree_bucketing", edges, call
    edges = 10**6
    dst, src, _ = Workload("power law", edges, "group").arguments()
    x = np.random.default_rng(0).standard_normal((node_count(edges), 128), np.float32)
    for name in ("sum", "median"):
        if options.wants(name, edges):
            schedule = bucketing.Schedule(dst, len(x)).with_gather(src, len(x))
            call = partial(schedule.reduce, [getattr(reducers, name)], x)
            yield f"{name}, 128 features", edges, call


def run(options):
    counts = [count for count in THREADS if count <= bucketing.get_num_threads()]
    try:
        for job, edges, call in jobs(options):
            row, check = {"job": job, "edges": edges}, equal_to(call())
            for count in counts:
                bucketing.set_num_threads(count)
                row[f"threads: {count}"] = median_ms(call, check)
            yield row
    finally:
        bucketing.set_num_threads(None)
