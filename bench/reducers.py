"""Compiled reducers, forward, beside the same functions in torch on mailboxes."""

from functools import partial

import torch
from torch_geometric.nn.aggr import MedianAggregation

import bucketing

from .measuring import peak_bytes
from .reducing import make_graph, timed, with_aggregation, with_dgl

EDGES = 1_000_000


@bucketing.reducer
def spread(messages):
    low = high = messages[0]
    for message in messages:
        low, high = min(low, message), max(high, message)
    return high - low


PAIRS = {
    "spread (one pass)": (spread, lambda mailbox: mailbox.amax(1) - mailbox.amin(1)),
    "median": (bucketing.reducers.median, lambda mailbox: mailbox.median(1).values),
    "top-3 sum": (
        bucketing.reducers.topk_sum(3),
        lambda mailbox: mailbox.topk(min(3, mailbox.shape[1]), 1).values.sum(1),
    ),
}


def run(options, device="cpu"):
    x, src, dst = make_graph(EDGES, device)

    def reduce(fn):
        return bucketing.Schedule(dst, len(x)).reduce(fn, x, gather=src)

    for name, (compiled, in_torch) in PAIRS.items():
        if not options.wants(name, EDGES):
            continue
        with torch.no_grad():
            expected = reduce(in_torch)
            reduce(compiled)  # Compiles.
        time = partial(timed, x=x, backward=False, expected=expected)
        row = {"function": name, "reducer": time(partial(reduce, compiled))}
        row["mailboxes"] = time(partial(reduce, in_torch))
        row["mailboxes / reducer"] = row["mailboxes"] / row["reducer"]
        if device == "cpu":
            row["DGL"] = time(with_dgl(None, in_torch, x, src, dst))
            row["DGL / reducer"] = row["DGL"] / row["reducer"]
            pyg = partial(with_aggregation, MedianAggregation(), x, src, dst)
            row["PyG"] = time(pyg) if name == "median" else None
            row["PyG / reducer"] = row["PyG"] and row["PyG"] / row["reducer"]
            schedule, values = bucketing.Schedule(dst, len(x)), x.detach().numpy()
            hub_bytes = int(dst.bincount().max()) * values[0].nbytes
            peak = peak_bytes(partial(schedule.reduce, compiled, values, gather=src))
            row["peak MB"] = peak / 1e6
            row["output + a hub a thread, MB"] = (
                values.nbytes + bucketing.get_num_threads() * hub_bytes
            ) / 1e6
        yield row


def run_on_gpu(options):
    return run(options, "cuda")
