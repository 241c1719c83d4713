"""The shipped reducers beside the fastest peers, with the structure built beforehand on both sides.

A job's contenders take turns, so that a slow minute of the machine hits all of them.
"""

import warnings
from functools import cached_property, partial

import numpy as np
import torch
from torch.nn.functional import embedding_bag
from torch_geometric.nn import aggr
from torch_geometric.utils import softmax

import bucketing
from bucketing import reducers
from tests.dgl_oracle import import_dgl

from .compiled import compiled
from .measuring import in_turns
from .workloads import Workload, node_count

SIZES = ((10_000, 64), (1_000_000, 32), (1_000_000, 128))
# What matters most comes first, in case time runs out.
GPU_SIZES = ((1_000_000, 128), (10_000_000, 128), (1_000_000, 32), (10_000, 64))
FOUR = ("mean", "min", "max", "std")


@bucketing.reducer
def spread(messages):
    low = high = messages[0]
    for message in messages:
        low, high = min(low, message), max(high, message)
    return high - low


class Problem:
    """One graph with its features and weights, in the form that each contender likes best."""

    def __init__(self, shape, edges, features, device):
        dst, src, _ = Workload(shape, edges, "group").arguments()
        self.nodes = max(node_count(edges), int(dst.max()) + 1)
        self.src, self.dst = (torch.from_numpy(ids).to(device) for ids in (src, dst))
        torch.manual_seed(0)
        self.x, self.upstream = torch.randn(2, self.nodes, features, device=device).unbind()
        self.x, self.w = self.x.clone().requires_grad_(), torch.rand(edges, device=device)
        self.schedule = bucketing.Schedule(self.dst, self.nodes)
        self.gathering = self.schedule.with_gather(self.src, self.nodes)
        order = self.dst.argsort(stable=True)
        self.degrees = self.dst.bincount(minlength=self.nodes)
        self.ptr = torch.cat([self.degrees.new_zeros(1), self.degrees.cumsum(0)])
        self.col, self.sorted_dst = self.src[order], self.dst[order]
        self.sorted_w = self.w[order].requires_grad_()
        self.w.requires_grad_()
        self.bag = partial(embedding_bag, self.col.int(), self.x, self.ptr[:-1].int())

    @cached_property
    def csr(self):
        warnings.filterwarnings("ignore", "Sparse ")
        return torch.sparse_csr_tensor(
            self.ptr, self.col, torch.ones_like(self.w), (self.nodes,) * 2
        )

    @cached_property
    def dgl_graph(self):
        return import_dgl().graph((self.src, self.dst), num_nodes=self.nodes)

    def ours(self, fn, **options):
        return partial(self.gathering.reduce, fn, self.x, **options)

    def pyg(self, aggregation):
        return lambda: aggregation(self.x.index_select(0, self.src), self.dst, dim_size=self.nodes)

    def dgl(self, name, *arguments):
        return lambda: getattr(import_dgl().ops, name)(self.dgl_graph, self.x, *arguments)

    @cached_property
    def presorted(self):
        """Ours on the order that `embedding_bag` is given, where a node's weights are adjacent."""
        schedule = bucketing.Schedule.from_ptr(self.ptr)
        return schedule, schedule.with_gather(self.col, self.nodes)

    def presorted_sum(self, weights):
        return self.presorted[1].reduce(reducers.sum, self.x, weights=weights)

    def presorted_attention(self):
        return self.presorted_sum(self.presorted[0].group_apply(reducers.softmax, self.sorted_w))

    def attention(self):
        return self.ours(
            reducers.sum, weights=self.schedule.group_apply(reducers.softmax, self.w)
        )()

    def attention_by_segments(self):
        reduce = partial(torch.segment_reduce, offsets=self.ptr, unsafe=True)
        powers = (self.sorted_w - reduce(self.sorted_w.detach(), "max")[self.sorted_dst]).exp()
        shares = powers / reduce(powers, "sum")[self.sorted_dst]
        return self.bag(mode="sum", per_sample_weights=shares)

    def attention_in_dgl(self):
        return self.dgl("u_mul_e_sum", import_dgl().ops.edge_softmax(self.dgl_graph, self.w))()

    def attention_in_pyg(self):
        messages = (
            self.x.index_select(0, self.src) * softmax(self.w, self.dst, None, self.nodes)[:, None]
        )
        return torch.zeros_like(self.x).index_add_(0, self.dst, messages)

    def by_sorting(self, finish):
        """NumPy's vectorized sort of each bucket, transposed. `finish` gets the sorted messages."""
        x, src = self.x.detach().numpy(), self.src.numpy()
        buckets = [(own.nodes.numpy(), src[own.edges.numpy()]) for own in self.schedule]

        def run():
            out = np.zeros_like(x)
            for nodes, rows in buckets:
                mailbox = np.ascontiguousarray(x[rows].transpose(0, 2, 1))
                mailbox.sort()
                out[nodes] = finish(mailbox, rows.shape[1])
            return torch.from_numpy(out)

        return run

    def update_all(self, fn):
        send, graph = import_dgl().function.copy_u("h", "m"), self.dgl_graph
        with graph.local_scope():
            graph.ndata["h"] = self.x
            graph.update_all(send, lambda nodes: {"h": fn(nodes.mailbox["m"])})
            return graph.ndata["h"]


def quantile_of_sorted(mailbox, degree):
    position = 0.9 * (degree - 1)
    low, high = mailbox[..., int(position)], mailbox[..., int(np.ceil(position))]
    return low + position % 1 * (high - low)


ORDER_STATISTICS = {
    "median": (reducers.median, lambda mailbox, degree: mailbox[..., (degree - 1) // 2]),
    "quantile": (reducers.quantile(0.9), quantile_of_sorted),
    "top-3 sum": (reducers.topk_sum(3), lambda mailbox, _: mailbox[..., -3:].sum(-1)),
    "trimmed mean": (
        reducers.trimmed_mean(0.1),
        lambda mailbox, n: mailbox[..., int(0.1 * n) : n - int(0.1 * n)].mean(-1),
    ),
}
IN_TORCH = {
    "median": lambda mailbox: mailbox.median(1).values,
    "quantile": lambda mailbox: mailbox.quantile(0.9, 1),
    "top-3 sum": lambda mailbox: mailbox.topk(min(3, mailbox.shape[1]), 1).values.sum(1),
    "trimmed mean": lambda mailbox: ORDER_STATISTICS["trimmed mean"][1](
        mailbox.sort(1).values.transpose(1, 2), mailbox.shape[1]
    ),
}
"""The same with gradients. torch has no way to batch the nodes, so these run on our mailboxes."""


def cpu_jobs(p):
    """Each job's name, our call, and its peers: forward, and with the backward pass."""
    for name in ("sum", "mean"):
        peers = {"embedding_bag": partial(p.bag, mode=name), "DGL": p.dgl(f"copy_u_{name}")}
        peers["torch.sparse"] = partial(torch.sparse.mm, p.csr, p.x, name)
        yield name, p.ours(getattr(reducers, name)), peers, peers
    peers = {"embedding_bag": partial(p.bag, mode="sum", per_sample_weights=p.sorted_w)}
    peers["DGL"] = p.dgl("u_mul_e_sum", p.w)
    yield "weighted sum", p.ours(reducers.sum, weights=p.w), peers, peers
    yield "weighted sum, sorted edges", partial(p.presorted_sum, p.sorted_w), peers, peers
    for name in ("min", "max"):
        peers = {"torch.sparse": partial(torch.sparse.mm, p.csr, p.x, f"a{name}")}
        peers["DGL"] = p.dgl(f"copy_u_{name}")
        yield name, p.ours(getattr(reducers, name)), peers, peers
    peers = {"segment_reduce": p.attention_by_segments, "DGL": p.attention_in_dgl}
    yield "attention", p.attention, peers, peers
    yield "attention, sorted edges", p.presorted_attention, peers, peers
    peers = {"PyG": p.pyg(aggr.MultiAggregation(FOUR))}
    yield ", ".join(FOUR), p.ours([getattr(reducers, name) for name in FOUR]), peers, peers
    for name, (reducer, finish) in ORDER_STATISTICS.items():
        yield (
            name,
            p.ours(reducer),
            {"NumPy's sort": p.by_sorting(finish)},
            {"torch on mailboxes": p.ours(IN_TORCH[name])},
        )
    in_dgl = partial(p.update_all, lambda mailbox: mailbox.amax(1) - mailbox.amin(1))
    yield "a user's loop", p.ours(spread), {"DGL's update_all": in_dgl}, None


def gpu_jobs(p):
    def in_pyg(aggregation):
        return {"PyG": p.pyg(aggregation), "compiled PyG": compiled(p.pyg(aggregation))}

    def by_segments(name):
        return lambda: torch.segment_reduce(p.x[p.col], name, offsets=p.ptr, unsafe=True)

    peers = {
        "cuSPARSE": partial(torch.sparse.mm, p.csr, p.x),
        "embedding_bag": partial(p.bag, mode="sum"),
    }
    yield "sum", p.ours(reducers.sum), peers, peers
    peers = {"embedding_bag": partial(p.bag, mode="max"), "segment_reduce": by_segments("max")}
    peers |= in_pyg(aggr.MaxAggregation())
    yield "max", p.ours(reducers.max), peers, peers
    peers = {"segment_reduce": p.attention_by_segments, "PyG": p.attention_in_pyg}
    yield "attention", p.attention, peers, peers
    peers = in_pyg(aggr.MultiAggregation(FOUR))
    yield ", ".join(FOUR), p.ours([getattr(reducers, name) for name in FOUR]), peers, peers
    peers = {"torch on mailboxes": p.ours(IN_TORCH["median"])}
    if len(p.src) * p.x.shape[1] < 2e8:
        peers["PyG"] = p.pyg(aggr.MedianAggregation())
    yield "median", p.ours(reducers.median), peers, peers
    peers = {"torch on mailboxes": p.ours(lambda mailbox: mailbox.amax(1) - mailbox.amin(1))}
    yield "a user's loop", p.ours(spread), peers, None


def step(p, call, backward):
    with torch.set_grad_enabled(backward):
        out = call()
    if backward:
        outs = (
            out
            if isinstance(out, list)
            else out.split(p.x.shape[1], 1)
            if out.shape != p.x.shape
            else [out]
        )
        torch.autograd.grad(
            outs, [p.x, p.w, p.sorted_w], [p.upstream] * len(outs), allow_unused=True
        )
    return out


def check(p, ours, peers):
    """Peers differ in what they give a node without edges."""
    expected = step(p, ours, False)
    expected = torch.cat(expected, 1) if isinstance(expected, list) else expected
    for name, call in peers.items():
        own, is_busy = step(p, call, False), p.degrees > 0
        torch.testing.assert_close(own[is_busy], expected[is_busy], atol=1e-2, rtol=1e-3, msg=name)


def run(options, device="cpu"):
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    for edges, features in SIZES if device == "cpu" else GPU_SIZES:
        p = Problem("power law", edges, features, device)
        for name, ours, *both in (cpu_jobs if device == "cpu" else gpu_jobs)(p):
            if not options.wants(f"{name} x {features}", edges):
                continue
            check(p, ours, both[0])
            row = {"job": name, "edges": edges, "features": features}
            for label, peers in zip(("forward", "both"), both, strict=True):
                best = times = None
                if peers is not None:
                    calls = {"ours": ours} | peers
                    steps = {
                        own: partial(step, p, call, label == "both") for own, call in calls.items()
                    }
                    times = in_turns(steps, wait)
                    best = min(peers, key=times.get)
                row[label] = times and times["ours"]
                row[f"{label}: best peer"] = best
                row[f"{label}: its time"] = times and times[best]
                row[f"{label}: peer / ours"] = times and times[best] / times["ours"]
            yield row | {"GB/s gathered": edges * features * 4 / row["forward"] / 1e6}


def run_on_gpu(options):
    yield from run(options, "cuda")


def shapes(options, device="cpu"):
    """Forward and backward on awkward shapes, to show that none falls off a cliff."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    functions = {
        "sum": reducers.sum,
        "max": reducers.max,
        "std": reducers.std,
        "median": reducers.median,
    }
    cases = [
        (shape, 10**6, 32) for shape in ("uniform", "power law", "one hub", "mostly degree one")
    ]
    cases += [("power law", 10**6, features) for features in (1, 7, 41, 100)]
    cases += [("power law", 10**5, features) for features in (32, 1433)]
    for shape, edges, features in cases:
        if options.wants(f"{shape} x {features}", edges):
            p = Problem(shape, edges, features, device)
            calls = {name: p.ours(fn) for name, fn in functions.items()}
            if device == "cpu":
                calls |= {"DGL's sum": p.dgl("copy_u_sum"), "DGL's max": p.dgl("copy_u_max")}
            steps = {name: partial(step, p, call, True) for name, call in calls.items()}
            yield {"graph": shape, "edges": edges, "features": features} | in_turns(steps, wait)


def shapes_on_gpu(options):
    yield from shapes(options, "cuda")
