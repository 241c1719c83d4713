"""What a call on CuPy arrays costs the host, on the stand-in with its kernels skipped.

The unit is one addition of two CuPy arrays. A real driver's launch takes longer, on both sides.
"""

from functools import partial

import numpy as np

from bucketing import Schedule, reducers
from tests import stand_in

from .measuring import in_turns
from .workloads import SHAPES, node_count

REPEATS = 50


def repeated(call):
    for _ in range(REPEATS):
        call()


def run(options):
    stand_in.install()
    import cupy

    for edges in (10_000, 1_000_000):
        if not options.wants("", edges):
            continue
        nodes, random = node_count(edges), np.random.default_rng(0)
        dst, src = (cupy.asarray(SHAPES["power law"](edges, np, random)) for _ in range(2))
        x, per_edge = cupy.empty((nodes, 64), "float32"), cupy.empty((edges, 64), "float32")
        with stand_in.kernels_skipped():
            schedule = Schedule(dst, nodes)
            gathering = schedule.with_gather(src, nodes)
            calls = {
                "an addition": partial(cupy.ndarray.__add__, x, x),
                "Schedule(index, num_nodes)": partial(Schedule, dst, nodes),
                "sum": partial(schedule.reduce, reducers.sum, per_edge),
                "sum after with_gather": partial(gathering.reduce, reducers.sum, x),
                "sum with gather=": partial(schedule.reduce, reducers.sum, x, gather=src),
                "sum of relu(x + e)": partial(
                    gathering.reduce,
                    reducers.sum,
                    x,
                    edge_data=per_edge,
                    message=lambda rows, edge_rows: cupy.maximum(rows + edge_rows, 0),
                ),
            }
            times = in_turns({name: partial(repeated, call) for name, call in calls.items()})
        for name, time in times.items():
            cost = {"microseconds": 1000 * time / REPEATS, "additions": time / times["an addition"]}
            yield {"call": name, "edges": edges} | cost
