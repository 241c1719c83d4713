"""Dependency levels, a Tree-LSTM, and the binary format."""

import struct
from functools import partial

import numpy as np
import torch

import bucketing
from examples import tree_lstm
from tests.dgl_oracle import import_dgl

from .measuring import equal_to, median_ms


def row(job, ours, peer, theirs):
    return {
        "job": job,
        "ours": ours,
        "peer": peer,
        "peer's time": theirs,
        "peer / ours": theirs / ours,
    }


def levels(nodes=1_000_000, edges=4_000_000):
    dgl, random = import_dgl(), np.random.default_rng(0)
    pairs = random.integers(nodes, size=(2, edges))
    src, dst = random.permutation(nodes)[np.sort(pairs[:, pairs[0] != pairs[1]], axis=0)]

    def ours():
        return bucketing.levels(bucketing.Graph(src, dst, nodes))

    def theirs():
        return dgl.topological_nodes_generator(
            dgl.graph(tuple(map(torch.from_numpy, (src, dst))), num_nodes=nodes)
        )

    check = equal_to(ours(), partial(map, np.sort))
    yield row(
        "levels, 1M nodes and 4M edges", median_ms(ours, seconds=1), "DGL", median_ms(theirs, check)
    )


def tree_lstms(batch=256):
    dgl, graphs, model = import_dgl(), tree_lstm.library_functions()[:batch], tree_lstm.TreeLSTM()
    roots = tree_lstm.roots(graphs)
    # DGL is spared building and batching its graphs, while our time includes the schedule.
    batched = dgl.batch([dgl.graph((graph.dst.copy(), graph.src.copy())) for graph in graphs])

    def reduce(nodes):
        return dict(
            zip(
                ("sum", "kept"),
                model.reduce((nodes.mailbox["h"], nodes.mailbox["c"]), nodes.data["x"]),
                strict=True,
            )
        )

    def update(nodes):
        return dict(
            zip(
                "hc",
                model.update(nodes.data["x"], (nodes.data["sum"], nodes.data["kept"])),
                strict=True,
            )
        )

    def with_dgl():
        with batched.local_scope():
            batched.ndata["x"] = model.embedding(tree_lstm.node_types(graphs))
            for name in ("h", "c", "sum", "kept"):
                batched.ndata[name] = torch.zeros(batched.num_nodes(), model.size)
            dgl.prop_nodes_topo(
                batched,
                lambda edges: {name: edges.src[name] for name in "hc"},
                reduce,
                apply_node_func=update,
            )
            return batched.ndata["h"][roots]

    expected = model(graphs)[roots]

    def timed(forward):
        def step():
            (out := forward()).sum().backward()
            return out

        return median_ms(
            step,
            lambda out: torch.testing.assert_close(out, expected, atol=1e-4, rtol=1e-4),
            seconds=1,
        )

    job, ours = (
        f"Tree-LSTM, {batched.num_nodes():,} nodes, forward and backward",
        timed(lambda: model(graphs)[roots]),
    )
    yield row(job, ours, "DGL", timed(with_dgl))
    yield row(
        job, ours, "recursion", timed(lambda: torch.stack(list(map(model.by_recursion, graphs))))
    )


def deserializing(count=50_000):
    random = np.random.default_rng(0)
    features = random.random((count, 100), np.float32)
    graph = bucketing.Graph(
        *random.integers(count, size=(2, count)), edge_features=features, node_features=features
    )
    data, record = bucketing.serialize_graph(graph), struct.Struct("<ii100f")

    def loop():
        return [record.unpack_from(data, 8 + at * record.size) for at in range(2 * count)]

    check = equal_to([[fields[1] for fields in loop()[:count]]], lambda graph: [graph.dst])
    ours = median_ms(partial(bucketing.deserialize_graph, data), check)
    yield row("deserializing 100,000 records", ours, "struct", median_ms(loop))


def run(options):
    for suite in (levels, tree_lstms, deserializing):
        if options.wants(suite.__name__, 0):
            yield from suite()
