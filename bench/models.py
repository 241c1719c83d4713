"""Whole training steps of common models on real graphs, fused and plain.

`BUCKETING_DATA` names the folder with the graphs. They hold only edges, so features and labels are
random. A step is the forward pass, the loss, the backward pass and Adam's update.
"""

import copy
import os
import re
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from torch.nn import LayerNorm, Linear, ReLU, Sequential, functional
from torch_geometric import nn
from torch_geometric.utils import subgraph, to_undirected

from bucketing import read_graph
from bucketing.pyg import fuse

from .compiled import compiled
from .measuring import KEEP_MEMORY, in_turns, other_process

HIDDEN, CLASSES, BOND_FEATURES, BATCHES = 128, 8, 4, 6


class Transformer(nn.models.basic_gnn.BasicGNN):
    supports_edge_weight = supports_edge_attr = False

    def init_conv(self, inputs, outputs):
        return nn.TransformerConv(inputs, outputs // 4, heads=4)


class DeeperGCN(torch.nn.Module):
    def __init__(self, inputs, depth=4):
        super().__init__()
        self.first, self.last = Linear(inputs, HIDDEN), Linear(HIDDEN, CLASSES)
        self.layers = torch.nn.ModuleList(
            nn.DeepGCNLayer(
                nn.GENConv(HIDDEN, HIDDEN, learn_t=True, norm="layer"), LayerNorm(HIDDEN), ReLU()
            )
            for _ in range(depth)
        )

    def forward(self, x, edge_index):
        x = self.first(x)
        for layer in self.layers:
            x = layer(x, edge_index)
        return self.last(x)


class Gine(torch.nn.Module):
    def __init__(self, inputs, depth=4):
        super().__init__()
        self.first, self.last = Linear(inputs, HIDDEN), Linear(HIDDEN, CLASSES)
        self.layers = torch.nn.ModuleList(
            nn.GINEConv(
                Sequential(Linear(HIDDEN, HIDDEN), ReLU(), Linear(HIDDEN, HIDDEN)),
                edge_dim=BOND_FEATURES,
            )
            for _ in range(depth)
        )

    def forward(self, x, edge_index, bonds):
        x = self.first(x)
        for layer in self.layers:
            x = x + layer(x, edge_index, bonds).relu()
        return self.last(x)


MODELS = {
    "GCN": lambda inputs: nn.GCN(inputs, HIDDEN, 2, CLASSES),
    "GraphSAGE": lambda inputs: nn.GraphSAGE(inputs, HIDDEN, 2, CLASSES),
    "GATv2": lambda inputs: nn.GAT(inputs, HIDDEN, 2, CLASSES, v2=True, heads=4),
    "graph transformer": lambda inputs: Transformer(inputs, HIDDEN, 2, CLASSES),
    "DeeperGCN": DeeperGCN,
    "GINE": Gine,
}


def read_edges(name, **options):
    graph = read_graph(Path(os.environ["BUCKETING_DATA"], "edges", name), **options)
    ids = np.unique(np.stack([graph.src, graph.dst]), return_inverse=True)[1]
    return to_undirected(torch.from_numpy(ids.reshape(2, -1)))


def whole(edge_index, features):
    return torch.randn(int(edge_index.max()) + 1, features), edge_index


def as_matrix(edge_index):
    return scipy.sparse.csr_array((np.ones(edge_index.shape[1]), edge_index.numpy()))


def molecules(count=128):
    edge_index, random = read_edges("MUTAG_A.txt"), np.random.default_rng(0)
    total, molecule_of = scipy.sparse.csgraph.connected_components(as_matrix(edge_index))
    for _ in range(BATCHES):
        atoms = torch.from_numpy(np.isin(molecule_of, random.permutation(total)[:count]))
        bonds = subgraph(atoms, edge_index, relabel_nodes=True)[0]
        yield *whole(bonds, 7), torch.randn(bonds.shape[1], BOND_FEATURES)


def sampled(seeds=1024, fan_outs=(15, 10)):
    """As `NeighborLoader` samples: each node that a hop reaches first gets some of its edges."""
    matrix, random = as_matrix(read_edges("soc-Slashdot0902.txt.gz")), np.random.default_rng(0)
    for _ in range(BATCHES):
        frontier = seen = random.permutation(matrix.shape[0])[:seeds]
        edges = []
        for fan_out in fan_outs:
            for node in frontier:
                neighbours = matrix.indices[matrix.indptr[node] : matrix.indptr[node + 1]]
                edges += [(source, node) for source in random.permutation(neighbours)[:fan_out]]
            frontier = np.setdiff1d([source for source, _ in edges], seen)
            seen = np.concatenate([seen, frontier])
        ids = np.unique(np.transpose(edges), return_inverse=True)[1]
        yield whole(torch.from_numpy(ids.reshape(2, -1)), 128)


GRAPHS = {
    "Cora": lambda: [whole(read_edges("cora.cites"), 1433)],
    "PubMed": lambda: [
        whole(read_edges("Pubmed-Diabetes.DIRECTED.cites.tab.gz", source=1, target=3), 500)
    ],
    "Slashdot": lambda: [whole(read_edges("soc-Slashdot0902.txt.gz"), 128)],
    "ogbl-ddi": lambda: [whole(read_edges("ogbl_ddi.edge.csv.gz"), 128)],
    "Slashdot, sampled": sampled,
    "MUTAG, 128 molecules": molecules,
}
JOBS = [
    *(("GCN", graph) for graph in ("Cora", "PubMed", "Slashdot")),
    *(("GraphSAGE", graph) for graph in ("PubMed", "ogbl-ddi", "Slashdot, sampled")),
    *(("GATv2", graph) for graph in ("Cora", "Slashdot", "Slashdot, sampled")),
    ("graph transformer", "Slashdot"),
    ("DeeperGCN", "PubMed"),
    ("GINE", "MUTAG, 128 molecules"),
]


def trainer(model, forward, batches):
    """Each call is a step on every batch."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    labels = [torch.arange(len(x)) % CLASSES for x, *_ in batches]

    def train():
        for batch, wanted in zip(batches, labels, strict=True):
            optimizer.zero_grad()
            functional.cross_entropy(forward(*batch), wanted).backward()
            optimizer.step()

    return train


def measure(name, graph):
    torch.manual_seed(0)
    batches = list(GRAPHS[graph]())
    plain = MODELS[name](batches[0][0].shape[1])
    fused, other = fuse(copy.deepcopy(plain)), copy.deepcopy(plain)
    with torch.no_grad():
        torch.testing.assert_close(fused(*batches[0]), plain(*batches[0]), atol=1e-3, rtol=1e-3)
    models = {"fused": (fused, fused), "PyG": (plain, plain)}
    models["compiled PyG"] = other, compiled(other)
    times = in_turns({who: trainer(*pair, batches) for who, pair in models.items()})
    row = {"model": name, "graph": graph, "edges": batches[0][1].shape[1]}
    row |= {who: time / len(batches) for who, time in times.items()}
    return row | {"gain": min(row["PyG"], row["compiled PyG"]) / row["fused"]}


def run(options):
    if not os.environ.get("BUCKETING_DATA"):
        raise SystemExit("the models suite needs real graphs: name their folder in BUCKETING_DATA")
    with other_process(KEEP_MEMORY) as with_memory_kept:
        for job in JOBS:
            if re.search(options.only, ", ".join(job)):
                yield measure(*job) | {"gain, memory kept": with_memory_kept(measure, *job)["gain"]}
