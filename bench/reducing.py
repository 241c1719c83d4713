"""Message passing with a custom aggregator, beside DGL's `update_all` and PyG.

Every contender starts from node features and an edge list, and builds what it needs in the timed
call. DGL keeps its graph between calls.
"""

import subprocess
import sys
from functools import partial

import torch
from torch_geometric.nn import aggr

import bucketing
from bucketing.pyg import BucketAggregation, LSTMAggregation

from .measuring import median_ms
from .workloads import Workload, node_count

FEATURES = 32
SIZES = (10_000, 200_000, 1_000_000)
MAX_PADDED_BYTES = 2e9  # PyG's LSTM pads every node to the largest degree.

PEAK_MEMORY = """
import re, torch, bench.reducing as bench
x, src, dst = bench.make_graph(1_000_000, "cpu")
with torch.no_grad():
    bench.LSTMAggregation(32, 32)(x[src], dst, dim_size=len(x))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def make_graph(edges, device):
    dst, src, _ = (
        torch.from_numpy(ids).to(device)
        for ids in Workload("power law", edges, "group").arguments()
    )
    torch.manual_seed(0)
    return torch.randn(node_count(edges), FEATURES, device=device, requires_grad=True), src, dst


def aggregators(device):
    """A mailbox function, our PyG aggregation for it, and PyG's own."""
    lstm = LSTMAggregation(FEATURES, FEATURES).to(device)
    functions = {
        "max": lambda mailbox: mailbox.amax(1),
        "median": lambda mailbox: mailbox.median(1).values,
        "LSTM": lambda mailbox: lstm.fn.network(mailbox.transpose(0, 1))[1][0][0],
    }
    yield "max", functions["max"], BucketAggregation(functions["max"]), aggr.MaxAggregation()
    yield (
        "median",
        functions["median"],
        BucketAggregation(functions["median"]),
        aggr.MedianAggregation(),
    )
    yield "LSTM", functions["LSTM"], lstm, aggr.LSTMAggregation(FEATURES, FEATURES).to(device)


def with_schedule(aggregation, x, src, dst):
    schedule = bucketing.Schedule(dst, len(x))
    if aggregation.max_waste is not None:
        schedule = schedule.padded(aggregation.max_waste)
    return schedule.reduce(aggregation.fn, x, gather=src)


def with_aggregation(aggregation, x, src, dst):
    return aggregation(x.index_select(0, src), dst, dim_size=len(x))


def with_dgl(update_all, fn, x, src, dst):
    from tests.dgl_oracle import import_dgl

    dgl = import_dgl()
    graph = dgl.graph((src, dst), num_nodes=len(x))

    def call():
        with graph.local_scope():
            graph.ndata["h"] = x
            send = dgl.function.copy_u("h", "m")
            (update_all or type(graph).update_all)(
                graph, send, lambda nodes: {"h": fn(nodes.mailbox["m"])}
            )
            return graph.ndata["h"]

    return call


def timed(call, x, backward, expected=None):
    def step():
        with torch.set_grad_enabled(backward):
            out = call()
            if backward:
                x.grad = None
                out.sum().backward()
            return out

    def check(out):
        if expected is not None:
            torch.testing.assert_close(out, expected, atol=2e-3, rtol=1e-3)

    return median_ms(step, check, wait=torch.cuda.synchronize if x.is_cuda else lambda: None)


def run(options, device="cpu"):
    for edges in SIZES:
        x, src, dst = make_graph(edges, device)
        order = dst.argsort(stable=True)  # PyG's LSTM needs that, and is not charged for it.
        padded_bytes = len(x) * int(dst.bincount().max()) * FEATURES * 4
        for name, fn, ours, theirs in aggregators(device):
            if not options.wants(name, edges):
                continue
            with torch.no_grad():
                expected = bucketing.Schedule(dst, len(x)).reduce(fn, x, gather=src)
            ends = (src[order], dst[order]) if name == "LSTM" else (src, dst)
            for backward in (False, True):
                time = partial(timed, x=x, backward=backward, expected=expected)
                row = {"function": name, "edges": edges, "pass": "both" if backward else "forward"}
                row["Schedule"] = time(partial(with_schedule, ours, x, src, dst))
                row["BucketAggregation"] = time(partial(with_aggregation, ours, x, src, dst))
                if device == "cpu":
                    row["our update_all"] = time(
                        with_dgl(bucketing.dgl.update_all, fn, x, src, dst)
                    )
                    row["DGL"] = time(with_dgl(None, fn, x, src, dst))
                    row["DGL / Schedule"] = row["DGL"] / row["Schedule"]
                row["PyG"] = None
                if not backward and (name != "LSTM" or padded_bytes < MAX_PADDED_BYTES):
                    # PyG's LSTM reads its padding, so there is nothing to check it against.
                    check = None if name == "LSTM" else expected
                    row["PyG"] = time(partial(with_aggregation, theirs, x, *ends), expected=check)
                row["PyG / BucketAggregation"] = (
                    row["PyG"] and row["PyG"] / row["BucketAggregation"]
                )
                yield row


def run_on_gpu(options):
    return run(options, "cuda")


def lstm_memory(options):
    x, _, dst = make_graph(1_000_000, "cpu")
    yield {
        "LSTM forward, whole process, MB": int(
            subprocess.check_output([sys.executable, "-c", PEAK_MEMORY])
        )
        // 1024,
        "padded to the largest degree, MB": len(x) * int(dst.bincount().max()) * FEATURES * 4 >> 20,
    }
