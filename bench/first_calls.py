"""How long a user waits for a compiler in a new process, with an empty cache on disk and after."""

import tempfile
import time
from functools import partial

import torch
from torch_geometric import nn

from bucketing import Schedule, reducers
from bucketing.pyg import fuse

from .compiled import compiled
from .layers import LAYERS, make_graph
from .measuring import other_process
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
    fused, plain = fuse(LAYERS["GATv2Conv"]()), LAYERS["GATv2Conv"]()
    steps["a GATv2Conv"] = lambda: fused(x, edge_index)
    steps["a GATv2Conv in compiled PyG"] = partial(compiled(plain), x, edge_index)
    found = {}
    for name, forward in steps.items():
        times = []
        for _ in range(2):
            started = time.perf_counter()
            forward().square().sum().backward()
            times.append(time.perf_counter() - started)
        found[name] = 1000 * max(times[0] - times[1], 0)
    return found


def run(options):
    columns = {}
    with tempfile.TemporaryDirectory() as cache:
        for column in ("empty cache", "next process"):
            with other_process(
                {"NUMBA_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
            ) as call:
                columns[column] = call(waits)
    for name in columns["empty cache"]:
        yield {"first step of": name} | {column: found[name] for column, found in columns.items()}
