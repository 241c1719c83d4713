"""Aggregating through each library's own interface, beside what a user of that library has."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import torch
from torch_geometric.nn import SAGEConv, aggr
from torch_geometric.utils import scatter, softmax

import bucketing
from bucketing import Schedule, reducers
from bucketing.pyg import BucketAggregation, fuse
from tests.dgl_oracle import import_dgl

from .layers import step
from .measuring import in_turns
from .workloads import Workload, node_count

GRAPHS = (("R-MAT", 20_000, 48), ("R-MAT", 700_000, 48))


def in_numpy(x, src, dst):
    def by_matrix():
        return scipy.sparse.coo_array((np.ones(len(src), x.dtype), (dst, src)), (len(x),) * 2) @ x

    def ours(fn):
        return Schedule(dst, len(x)).reduce(fn, x, gather=src)

    yield "NumPy: sum, from the edge list", partial(ours, reducers.sum), "SciPy", by_matrix
    by_function = partial(ours, lambda mailbox: np.quantile(mailbox, 0.5, axis=1, method="lower"))
    yield "NumPy: median", partial(ours, reducers.median), "np.quantile on mailboxes", by_function

    def gated(rows, node_rows):
        return np.tanh(rows + node_rows) * rows

    def by_message():
        return Schedule(dst, len(x)).reduce(reducers.sum, x, gather=src, node_data=x, message=gated)

    def by_incidence():
        ones, edges = np.ones(len(src), x.dtype), np.arange(len(src) + 1)
        return scipy.sparse.csc_array((ones, dst, edges), (len(x), len(src))) @ gated(
            x[src], x[dst]
        )

    yield "NumPy: a gated message", by_message, "SciPy", by_incidence


def in_torch(x, src, dst):
    x, src, dst = torch.tensor(x, requires_grad=True), torch.tensor(src), torch.tensor(dst)

    def score(keys, queries):
        return (keys * queries).sum(-1) / 7

    def attention():
        schedule = Schedule(dst, len(x)).with_gather(src, len(x))
        shares = schedule.group_apply(reducers.softmax, x, node_data=x, message=score)
        return schedule.reduce(reducers.sum, x, weights=shares)

    def attention_in_pyg():
        rows = x.index_select(0, src)
        shares = softmax(score(rows, x.index_select(0, dst)), dst, num_nodes=len(x))
        return scatter(rows * shares[:, None], dst, dim_size=len(x))

    def logsumexp():
        return Schedule(dst, len(x)).reduce(reducers.logsumexp, x, gather=src)

    def logsumexp_in_pyg():
        rows = x.index_select(0, src)
        top = scatter(rows.detach(), dst, 0, len(x), "max")
        return top + (scatter((rows - top[dst]).exp(), dst, 0, len(x)) + 1e-30).log()

    def train(forward):
        torch.autograd.grad(forward().square().sum(), x)

    for name, ours, theirs in (
        ("dot-product attention", attention, attention_in_pyg),
        ("logsumexp", logsumexp, logsumexp_in_pyg),
    ):
        yield f"torch: {name}, both passes", partial(train, ours), "PyG", partial(train, theirs)


def in_jax(x, src, dst):
    x, src, dst = map(jnp.asarray, (x, src, dst))

    def ours(fn, x, src, dst):
        return Schedule(dst, len(x)).reduce(fn, x, gather=src)

    def segments(fn, x, src, dst):
        return jnp.nan_to_num(fn(x[src], dst, len(x)), neginf=0)

    def with_gradient(layer, transform):
        run = transform(jax.grad(lambda *inputs: jnp.square(layer(*inputs)).sum()))
        return lambda: run(x, src, dst).block_until_ready()

    for name, (kind, transform) in itertools.product(
        ("sum", "max"), (("jit", jax.jit), ("eager", lambda run: run))
    ):
        own = with_gradient(partial(ours, getattr(reducers, name)), transform)
        theirs = with_gradient(partial(segments, getattr(jax.ops, f"segment_{name}")), transform)
        yield f"JAX, {kind}: {name} and its gradient", own, f"segment_{name}", theirs

    def gated(rows, node_rows):
        return jnp.tanh(rows + node_rows) * rows

    def by_message(x, src, dst):
        return Schedule(dst, len(x)).reduce(reducers.sum, x, gather=src, node_data=x, message=gated)

    def by_segments(x, src, dst):
        return jax.ops.segment_sum(gated(x[src], x[dst]), dst, len(x))

    own, theirs = (with_gradient(layer, jax.jit) for layer in (by_message, by_segments))
    yield "JAX, jit: a gated message and its gradient", own, "segment_sum", theirs


def in_dgl(x, src, dst):
    dgl = import_dgl()
    from dgl.nn import pytorch as nn

    graph = dgl.add_self_loop(dgl.graph((torch.tensor(src), torch.tensor(dst)), num_nodes=len(x)))
    x, size = torch.tensor(x, requires_grad=True), x.shape[1]

    def train(layer):
        torch.autograd.grad(layer(graph, x).square().sum(), [x, *layer.parameters()])

    def fused(layer):
        with bucketing.dgl.fused(graph):
            train(layer)

    for name, layer in (
        ("GraphConv", nn.GraphConv(size, size)),
        ("SAGEConv, pool", nn.SAGEConv(size, size, "pool")),
        ("GATConv", nn.GATConv(size, size // 4, 4)),
    ):
        yield f"DGL: {name}, both passes", partial(fused, layer), "DGL", partial(train, layer)

    def gated(edges):
        return {"m": torch.sigmoid(edges.src["h"] + edges.dst["h"]) * edges.src["h"]}

    def send(update_all):
        with graph.local_scope():
            graph.ndata["h"] = x
            update_all(graph, gated, dgl.function.sum("m", "out"))
            torch.autograd.grad(graph.ndata["out"].square().sum(), x)

    ours, theirs = partial(send, bucketing.dgl.update_all), partial(send, type(graph).update_all)
    yield "DGL: a gated message function, both passes", ours, "DGL", theirs


def in_pyg(x, src, dst):
    x, edge_index, size = (
        torch.tensor(x, requires_grad=True),
        torch.tensor(np.stack([src, dst])),
        x.shape[1],
    )
    if len(src) > 100_000:  # PyG's padding would not fit in memory below.
        ours = torch.compile(fuse(SAGEConv(size, size, "max")), fullgraph=True)
        steps = [
            partial(step, own, x, edge_index)
            for own in (ours, torch.compile(SAGEConv(size, size, "max")))
        ]
        yield "PyG, compiled: SAGEConv, max, both passes", steps[0], "compiled PyG", steps[1]
        return
    index, order = edge_index[1].sort(stable=True)
    messages, theirs = x.detach()[edge_index[0][order]], aggr.SortAggregation(5)
    calls = [
        partial(own, messages, index, dim_size=len(x))
        for own in (BucketAggregation(theirs), theirs)
    ]
    yield "PyG: SortAggregation on buckets", calls[0], "PyG", calls[1]


def run(options):
    for shape, edges, features in GRAPHS:
        dst, src, _ = Workload(shape, edges, "group").arguments()
        nodes = max(node_count(edges), int(dst.max()) + 1)
        x = np.random.default_rng(0).normal(size=(nodes, features)).astype(np.float32)
        for library in (in_numpy, in_torch, in_jax, in_dgl, in_pyg):
            for job, ours, peer, theirs in library(x, src, dst):
                if options.wants(job, edges):
                    times = in_turns({"ours": ours, "its time": theirs})
                    row = {"job": job, "edges": edges, "ours": times["ours"], "peer": peer}
                    yield row | times | {"peer / ours": times["its time"] / times["ours"]}
