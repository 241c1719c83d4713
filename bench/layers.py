"""Whole PyG layers, forward and backward, fused and plain, from an unsorted `edge_index`."""

import copy
import itertools
import subprocess
import sys
import warnings
from functools import cache, partial

import numpy as np
import torch
from torch_geometric import nn
from torch_geometric.utils import to_torch_csr_tensor

from bucketing.pyg import fuse

from .compiled import also_compiled, compiled
from .measuring import KEEP_MEMORY, in_turns, other_process
from .workloads import Workload, node_count

FEATURES = 64
LAYERS = {
    "SAGEConv, mean": lambda: nn.SAGEConv(FEATURES, FEATURES),
    "SAGEConv, max": lambda: nn.SAGEConv(FEATURES, FEATURES, "max"),
    "SAGEConv, mean, min, max, std": lambda: nn.SAGEConv(
        FEATURES, FEATURES, ["mean", "min", "max", "std"]
    ),
    "SAGEConv, median": lambda: nn.SAGEConv(FEATURES, FEATURES, "median"),
    "GCNConv, cached": lambda: nn.GCNConv(FEATURES, FEATURES, cached=True),
    "GCNConv": lambda: nn.GCNConv(FEATURES, FEATURES),
    "GATConv, four heads": lambda: nn.GATConv(FEATURES, FEATURES // 4, heads=4),
    "GINConv": lambda: nn.GINConv(torch.nn.Linear(FEATURES, FEATURES)),
    "PNAConv": lambda: nn.PNAConv(
        FEATURES, FEATURES, ["mean", "min", "max", "std"], ["identity"], torch.ones(20)
    ),
    "TransformerConv": lambda: nn.TransformerConv(FEATURES, FEATURES // 4, heads=4),
    "GATv2Conv": lambda: nn.GATv2Conv(FEATURES, FEATURES // 4, heads=4),
    "GINEConv": lambda: nn.GINEConv(torch.nn.Linear(FEATURES, FEATURES)),
    "ResGatedGraphConv": lambda: nn.ResGatedGraphConv(FEATURES, FEATURES),
    "GENConv": lambda: nn.GENConv(FEATURES, FEATURES, norm=None),
    "FiLMConv": lambda: nn.FiLMConv(FEATURES, FEATURES),
    "CGConv": lambda: nn.CGConv(FEATURES, 8),
    "EdgeConv": lambda: nn.EdgeConv(
        torch.nn.Sequential(
            torch.nn.Linear(2 * FEATURES, FEATURES),
            torch.nn.ReLU(),
            torch.nn.Linear(FEATURES, FEATURES),
        )
    ),
}
EDGE_FEATURES = {nn.GINEConv: FEATURES, nn.CGConv: 8}
TAKE_CSR = ("SAGEConv, mean", "SAGEConv, max", "GCNConv, cached", "GINConv")
GRAPHS = {"32 molecules": 1_600, "128 molecules": 6_400, "small": 10_000, "large": 1_000_000}
GPU_GRAPHS = {"large": 1_000_000, "very large": 10_000_000}

PEAK_MEMORY = """
import re, sys, bench.layers as bench
def status(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
name, is_fused = sys.argv[1], sys.argv[2] == "fused"
def step(graph):
    layer = bench.LAYERS[name]()
    bench.step(bench.fuse(layer) if is_fused else layer, *graph)
step(bench.make_graph("small", 20_000, "cpu"))  # Just large enough to load the kernels.
graph = bench.make_graph("large", 1_000_000, "cpu")
if features := bench.EDGE_FEATURES.get(type(bench.LAYERS[name]())):
    bench.edge_features(1_000_000, features, graph[0].device)
before = status("VmRSS")
step(graph)
print(status("VmHWM") - before)
"""


def make_graph(kind, edges, device):
    if "molecules" in kind:  # Rings of 25 atoms, with bonds in both directions.
        nodes = edges // 2
        atoms = np.arange(nodes)
        neighbours = atoms // 25 * 25 + (atoms + 1) % 25
        src, dst = np.r_[atoms, neighbours], np.r_[neighbours, atoms]
    else:
        nodes, (dst, src, _) = node_count(edges), Workload("power law", edges, "group").arguments()
        dst[0] = 0  # PyG's median fails if node 0 is isolated.
    torch.manual_seed(0)
    x = torch.randn(nodes, FEATURES, device=device, requires_grad=True)
    return x, torch.tensor(np.stack([src, dst]), device=device)


@cache
def edge_features(edges, features, device):
    return torch.randn(edges, features, device=device, requires_grad=True)


def step(layer, x, edge_index, forward=None):
    features = EDGE_FEATURES.get(type(layer))
    rows = [edge_features(edge_index.shape[1], features, x.device)] if features else []
    out = (forward or layer)(x, edge_index, *rows)
    torch.autograd.grad(out, [x, *rows, *layer.parameters()], out.detach())
    return out


def peak_megabytes(name, kind):
    return int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, name, kind]))


def peak_gpu_megabytes(call):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) // 2**20


def contenders(name, graph):
    x, edge_index = graph
    plain = LAYERS[name]().to(x.device)
    # Copied before any call, since a cached GCN keeps the first edges that it gets.
    fused, other, on_csr = (copy.deepcopy(plain) for _ in range(3))
    calls = {"fused": partial(step, fuse(fused), *graph), "PyG": partial(step, plain, *graph)}
    if "std" not in name and "PNA" not in name:  # Whose threshold rounding can cross.
        torch.testing.assert_close(calls["fused"](), calls["PyG"](), atol=1e-2, rtol=1e-3)
    if edge_index.shape[1] > 10_000 and "median" not in name:  # Which breaks the graph.
        calls["compiled PyG"] = partial(step, other, *graph, compiled(other))
    if x.is_cpu and name in TAKE_CSR:
        warnings.filterwarnings("ignore", "Sparse ")
        matrix = to_torch_csr_tensor(edge_index.flip(0), size=len(x))
        calls["PyG with CSR"] = partial(step, on_csr, x, matrix)
    return calls


def gain(times):
    """Over the faster of eager and compiled PyG."""
    return min(times["PyG"], times.get("compiled PyG", times["PyG"])) / times["fused"]


def times_on_cpu(name, kind):
    return in_turns(contenders(name, make_graph(kind, GRAPHS[kind], "cpu")))


def run(options):
    with other_process(KEEP_MEMORY) as with_memory_kept:
        for (kind, edges), name in itertools.product(GRAPHS.items(), LAYERS):
            if not options.wants(name, edges):
                continue
            times, is_large = times_on_cpu(name, kind), kind == "large"
            row = {"layer": name, "graph": kind, "edges": edges}
            row |= {who: times.get(who) for who in ("fused", "PyG", "compiled PyG", "PyG with CSR")}
            kept = gain(with_memory_kept(times_on_cpu, name, kind)) if is_large else None
            row |= {"gain": gain(times), "gain, memory kept": kept}
            for who in ("fused", "PyG"):
                row[f"{who}, peak MB"] = peak_megabytes(name, who) if is_large else None
            yield row


def run_on_gpu(options):
    for (kind, edges), name in itertools.product(GPU_GRAPHS.items(), LAYERS):
        if options.wants(name, edges) and not ("median" in name and edges > 10**6):
            calls = contenders(name, make_graph(kind, edges, "cuda"))
            times, everyone = (
                in_turns(calls, torch.cuda.synchronize),
                ("fused", "PyG", "compiled PyG"),
            )
            row = {"layer": name, "edges": edges} | {who: times.get(who) for who in everyone}
            row["gain"] = gain(times)
            for who in everyone:
                row[f"{who}, peak MB"] = peak_gpu_megabytes(calls[who]) if who in calls else None
            yield row


def run_compiled(options):
    """A compiled layer is never handed back, since it must not depend on its graph's size."""
    for name, make in LAYERS.items():
        sizes = {kind: edges for kind, edges in GRAPHS.items() if options.wants(name, edges)}
        if not sizes or "median" in name or "cached" in name:  # A cache holds a single graph.
            continue
        plain = make()
        fused = fuse(copy.deepcopy(plain))
        layers = {"PyG": (plain, compiled(plain)), "fused": (fused, also_compiled(fused))}
        for kind, edges in sizes.items():
            graph = make_graph(kind, edges, "cpu")
            times = in_turns(
                {own: partial(step, layer, *graph, run) for own, (layer, run) in layers.items()}
            )
            yield {
                "layer": name,
                "graph": kind,
                "edges": edges,
                "compiled fused": times["fused"],
                "compiled PyG": times["PyG"],
                "PyG / fused": times["PyG"] / times["fused"],
            }
