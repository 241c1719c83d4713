"""GraphSAGE with an LSTM aggregator, full-batch and in minibatches.

The graph is generated: a power law whose edges mostly join nodes of one class. A node's own
features are too noisy to tell its class, so the model has to learn from its neighbours.

    python examples/graphsage.py
"""

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.nn import SAGEConv

from bucketing import Schedule
from bucketing.pyg import LSTMAggregation

CLASSES, FEATURES, HIDDEN = 4, 16, 32


def make_graph(nodes=2000, edges=24_000):
    labels = torch.arange(nodes) % CLASSES
    dst = (nodes * torch.rand(edges) ** 2).long()
    src = torch.randint(nodes, (edges,))
    src = torch.where(torch.rand(edges) < 0.85, src - src % CLASSES + labels[dst], src)
    x = torch.randn(nodes, FEATURES) + torch.eye(CLASSES, FEATURES)[labels]
    return x, torch.stack([src, dst]), labels, torch.rand(nodes) < 0.7


class GraphSAGE(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(
            SAGEConv(size, out, aggr=LSTMAggregation(size, size))
            for size, out in ((FEATURES, HIDDEN), (HIDDEN, CLASSES))
        )

    def forward(self, x, blocks):
        """One `(edge_index, schedule)` for each layer. Its destinations are the first nodes."""
        for layer, (edge_index, schedule) in zip(self.layers, blocks, strict=True):
            layer.aggr_module.schedule = schedule
            x = layer((x, x[: schedule.num_nodes]), edge_index)
            x = x if layer is self.layers[-1] else x.relu()
        return x


def whole_graph(edge_index, nodes):
    """Built once, for both layers and all epochs."""
    return [(edge_index, Schedule(edge_index[1], nodes).padded())] * 2


class NeighbourSampler:
    """Runs in DataLoader workers, and builds each minibatch's schedules there."""

    def __init__(self, edge_index, nodes, fanout=10):
        self.edge_index, self.nodes, self.fanout = edge_index, nodes, fanout
        self.degrees = edge_index[1].bincount(minlength=nodes)

    def __call__(self, seeds):
        src, dst = self.edge_index
        nodes, blocks = torch.tensor(seeds), []
        for _ in range(2):
            is_sampled = torch.rand(len(dst)) * self.degrees[dst] < self.fanout
            edges = self.edge_index[:, torch.isin(dst, nodes) & is_sampled]
            destinations = len(nodes)
            nodes = torch.cat([nodes, edges[0][~torch.isin(edges[0], nodes)].unique()])
            local = torch.empty(self.nodes, dtype=src.dtype).index_put(
                (nodes,), torch.arange(len(nodes))
            )
            blocks.insert(0, (local[edges], Schedule(local[edges[1]], destinations).padded()))
        return torch.tensor(seeds), nodes, blocks


def train(minibatches, epochs, workers=1):
    """The accuracy on the nodes that were not trained on."""
    torch.manual_seed(0)
    x, edge_index, labels, is_train = make_graph()
    model, everything = GraphSAGE(), whole_graph(edge_index, len(x))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    seeds = is_train.nonzero()[:, 0]
    sampler = NeighbourSampler(edge_index, len(x))
    loader = torch.utils.data.DataLoader(
        seeds.tolist(), batch_size=200, shuffle=True, collate_fn=sampler, num_workers=workers
    )
    for _ in range(epochs):
        for targets, nodes, blocks in loader if minibatches else [(seeds, slice(None), everything)]:
            out = model(x[nodes], blocks)
            optimizer.zero_grad()
            cross_entropy(out if minibatches else out[targets], labels[targets]).backward()
            optimizer.step()
    with torch.no_grad():
        return (model(x, everything).argmax(1) == labels)[~is_train].float().mean().item()


if __name__ == "__main__":
    print(f"full batch:  {train(minibatches=False, epochs=30):.1%} of held-out nodes right")
    print(f"minibatches: {train(minibatches=True, epochs=5):.1%} of held-out nodes right")
