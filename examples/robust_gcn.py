"""A GCN that takes the median of its neighbours, which a few corrupted ones cannot move, beside one
that takes their mean. Each is trained in plain PyG and fused.

    python examples/robust_gcn.py cora.cites

The graph is any real edge list. That holds no features or labels, so a node's class is its Louvain
community, and its features are a noisy hint of that. One node in ten has wild features instead.
"""

import copy
import sys
import time

import networkx
import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.nn import SimpleConv
from torch_geometric.utils import add_remaining_self_loops, coalesce

import bucketing

CLASSES, FEATURES, HIDDEN = 8, 32, 64


def load(path):
    graph = bucketing.read_graph(path).undirected()
    ends, nodes = np.stack(graph.positions()), len(graph.nodes)
    communities = networkx.community.louvain_communities(networkx.Graph(ends.T.tolist()), seed=0)
    labels = torch.zeros(nodes, dtype=torch.long)
    for number, members in enumerate(sorted(communities, key=len, reverse=True)):
        labels[list(members)] = number % CLASSES

    torch.manual_seed(0)
    x = torch.randn(CLASSES, FEATURES)[labels] + 2 * torch.randn(nodes, FEATURES)
    is_corrupted = torch.rand(nodes) < 0.1
    x[is_corrupted] = 100 * torch.randn(int(is_corrupted.sum()), FEATURES)
    edge_index, _ = add_remaining_self_loops(coalesce(torch.tensor(ends).long()), num_nodes=nodes)
    return x, edge_index, labels, torch.rand(nodes) < 0.5


class GCN(torch.nn.Module):
    def __init__(self, aggregation):
        super().__init__()
        self.first, self.second = (
            torch.nn.Linear(FEATURES, HIDDEN),
            torch.nn.Linear(HIDDEN, CLASSES),
        )
        self.aggregate = SimpleConv(aggregation)

    def forward(self, x, edge_index):
        hidden = self.aggregate(self.first(x), edge_index).tanh()
        return self.aggregate(self.second(hidden), edge_index)


def train(model, data, epochs):
    """The accuracy on the nodes that were not trained on, and the seconds that training took."""
    x, edge_index, labels, is_known = data
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    model(x, edge_index).sum().backward()  # Compiles kernels on the first run.
    started = time.perf_counter()
    for _ in range(epochs):
        optimizer.zero_grad()
        scores = model(x, edge_index)
        cross_entropy(scores[is_known], labels[is_known]).backward()
        optimizer.step()
    seconds = time.perf_counter() - started
    return (scores.argmax(1) == labels)[~is_known].float().mean().item(), seconds


def compare(path, epochs=50):
    data, results = load(path), {}
    for aggregation in ("mean", "median"):
        plain = GCN(aggregation)
        for kind, model in (("fused", bucketing.pyg.fuse(copy.deepcopy(plain))), ("plain", plain)):
            accuracy, seconds = results[aggregation, kind] = train(model, data, epochs)
            print(
                f"{aggregation:6} {kind}: {accuracy:.1%} of held-out nodes right in {seconds:.2f} s"
            )
    return results


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    compare(sys.argv[1])
