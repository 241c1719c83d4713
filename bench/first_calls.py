"""How long a user waits for a compiler, in a new process whose cache on disk is empty."""

import json
import os
import subprocess
import sys
import tempfile
import time

import torch
from torch_geometric import nn

from bucketing import Schedule, reducers
from bucketing.pyg import fuse

from .layers import make_graph
from .messages import MESSAGES

EDGES = 200_000


def waits():
    """Each training step's first time less its second, in the order in which they are run."""
    x, edge_index = make_graph("large", EDGES, "cpu")
    (src, dst), edge_rows = edge_index, torch.randn(EDGES, x.shape[1])

    def gcn(width):
        first, second = fuse(nn.GCNConv(x.shape[1], width)), fuse(nn.GCNConv(width, 7))
        return lambda: second(first(x, edge_index).relu(), edge_index)

    def reduce(reducer, **options):
        return lambda: Schedule(dst, len(x)).reduce(reducer, x, gather=src, **options)

    steps = {"a GCN of two layers": gcn(32), "the same at another width": gcn(48)}
    steps |= {name: reduce(getattr(reducers, name)) for name in ("mean", "max", "std", "logsumexp")}
    steps["softmax"] = lambda: Schedule(dst, len(x)).group_apply(
        reducers.softmax, x[:, :4], gather=src
    )
    for name, message in MESSAGES.items():
        steps[name] = reduce(reducers.sum, node_data=x, edge_data=edge_rows, message=message)
    steps["median"] = reduce(reducers.median)
    for name, forward in steps.items():
        times = []
        for _ in range(2):
            started = time.perf_counter()
            forward().square().sum().backward()
            times.append(time.perf_counter() - started)
        yield {"first step of": name, "wait": 1000 * (times[0] - times[1])}


def run(options):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        yield from json.loads(
            subprocess.check_output([sys.executable, "-m", __name__], env=environment)
        )


if __name__ == "__main__":
    print(json.dumps(list(waits())))
