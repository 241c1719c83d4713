"""Every other public function at three sizes. Growth far above 10 is a fault."""

import contextlib
import tempfile
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import networkx as nx
import numpy as np
import onnx
import pandas as pd
import polars
import scipy.io
import scipy.sparse
import torch

import bucketing as b

from .measuring import median_ms, peak_bytes
from .workloads import Workload


def build_chain(edges):
    builder = b.GraphBuilder()
    builder.add_node()
    for node in range(edges):
        builder.add_edge(node, builder.add_node())
    return builder.build()


def onnx_chain(operations):
    nodes = [onnx.helper.make_node("Relu", [f"x{at}"], [f"x{at + 1}"]) for at in range(operations)]
    graph = onnx.helper.make_graph(nodes, "chain", [onnx.ValueInfoProto(name="x0")], [])
    return onnx.helper.make_model(graph).SerializeToString()


def jobs(edges):
    dst, src, _ = Workload("power law", edges, "group").arguments()
    graph, nodes = b.Graph(src, dst), int(max(src.max(), dst.max())) + 1
    named = b.Graph(src, dst, names=[f"user{node}" for node in range(nodes)])
    acyclic = b.Graph(np.minimum(src, dst), np.maximum(src, dst) + 1, nodes + 1)
    schedule, x = b.Schedule(dst, nodes), np.ones((nodes + 1, 8), np.float32)
    matrix = scipy.sparse.coo_array((np.ones(edges), (src, dst)), (nodes, nodes))
    pairs, few = np.stack([src, dst]), edges // 10  # For what goes through Python objects.

    yield "degree_bucketing, lists", partial(b.degree_bucketing, None, dst.tolist())
    yield "degree_bucketing, strided", partial(b.degree_bucketing, None, dst[::-1])
    yield "degree_bucketing, uint16", partial(b.degree_bucketing, None, dst.astype(np.uint16))
    yield "degree_bucketing, JAX", partial(b.degree_bucketing, None, jnp.asarray(dst))
    yield "degree_bucketing, pandas", partial(b.degree_bucketing, None, pd.Series(dst))
    yield "Graph.from_edge_index", partial(b.Graph.from_edge_index, torch.tensor(pairs), nodes)
    yield "Graph.from_table, Polars", partial(b.Graph.from_table, polars.DataFrame(pairs.T))
    yield "Graph.nodes, scattered ids", lambda: b.Graph(src << 32, dst << 32).nodes
    yield "Graph.undirected", graph.undirected
    yield "Graph.from_scipy", partial(b.Graph.from_scipy, matrix.tocsr())
    frame = pd.DataFrame({"src": named.names[src], "dst": named.names[dst]})
    yield "Graph.from_table, names", partial(b.Graph.from_table, frame)
    network = nx.DiGraph(pairs.T[:few].tolist())
    yield "Graph.from_networkx, a tenth", partial(b.Graph.from_networkx, network)
    for name, own in (
        ("a.csv", graph),
        ("names.csv", named),
        ("a.parquet", graph),
        ("names.parquet", named),
    ):
        yield f"write_graph, {name}", partial(b.write_graph, own, name)
        yield f"read_graph, {name}", partial(b.read_graph, name)
    widths = {"edge_width": 2, "node_width": 2}
    yield "write_graph, a.graph", partial(b.write_graph, graph, "a.graph", **widths)
    yield "read_graph, a.graph", partial(b.read_graph, "a.graph", **widths)
    yield "serialize_graph", partial(b.serialize_graph, graph, **widths)
    yield (
        "deserialize_graph",
        partial(b.deserialize_graph, b.serialize_graph(graph, **widths), **widths),
    )
    scipy.io.mmwrite("a.mtx", matrix)
    scipy.sparse.save_npz("a.npz", matrix, compressed=False)
    np.save("a.npy", np.column_stack([src, dst]))
    for name in ("a.mtx", "a.npz", "a.npy"):
        yield f"read_graph, {name}", partial(b.read_graph, name)
    yield (
        "save_schedule, names",
        partial(b.save_schedule, b.degree_bucketing(None, dst), "s.npz", named.names),
    )
    yield "load_schedule", partial(b.load_schedule, "s.npz")
    yield "load_names", partial(b.load_names, "s.npz")
    yield "Schedule, torch", partial(b.Schedule, torch.from_numpy(dst), nodes)
    yield "padded", schedule.padded
    yield "padded, power of two", partial(schedule.padded, power_of_two=True)
    yield "reduce, NumPy", partial(schedule.reduce, lambda mailbox: mailbox[:, -1], x, gather=src)
    yield (
        "group_apply, torch",
        partial(schedule.group_apply, lambda m: m.softmax(1), torch.ones(edges)),
    )
    yield "reduce, quantile", partial(schedule.reduce, b.reducers.quantile(0.9), x, gather=src)
    yield "levels, scattered ids", partial(b.levels, b.Graph(acyclic.src << 32, acyclic.dst << 32))
    yield "post_order", partial(b.post_order, graph)
    yield "propagate", partial(b.propagate, acyclic, lambda mailbox: mailbox[:, 0], np.add, x)
    yield "ast_graph, a tenth", partial(b.ast_graph, "y = f(x) + 1\n" * (few // 11))
    yield "GraphBuilder, a tenth", partial(build_chain, few)
    yield "read_model, a hundredth", partial(b.read_model, onnx_chain(edges // 100))
    yield "to_dot, a tenth", partial(b.to_dot, b.Graph(src[:few], dst[:few]), colour_by="degree")


def measure(edges, options):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(Path(folder)):
        for name, call in jobs(edges):
            call()  # Compiles, and writes the files that later jobs read.
            if options.wants(name, 0):
                yield name, median_ms(call, seconds=0.1), peak_bytes(call)


def run(options):
    sizes = [list(measure(edges, options)) for edges in (1_000, 300_000, 3_000_000)]
    for (name, tiny, _), (_, before, bytes_before), (_, after, peak) in zip(*sizes, strict=True):
        yield {
            "job": name,
            "1,000 edges": tiny,
            "300,000 edges": before,
            "3,000,000 edges": after,
            "growth of time": after / before,
            "growth of memory": peak / bytes_before,
        }
