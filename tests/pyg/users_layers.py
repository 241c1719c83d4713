"""Layers in the styles that public projects use. Each takes `x, edge_index, edge_attr`."""

import torch
from torch.nn import BatchNorm1d, LayerNorm, Linear, Parameter, ReLU, Sequential, SiLU, functional
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter, softmax


class MoleculeGin(MessagePassing):
    def __init__(self):
        super().__init__()
        self.bonds, self.eps = Linear(8, 8), Parameter(torch.zeros(1))

    def forward(self, x, edge_index, edge_attr):
        return (1 + self.eps) * x + self.propagate(edge_index, x=x, bonds=self.bonds(edge_attr))

    def message(self, x_j, bonds):
        return functional.relu(x_j + bonds)

    def update(self, aggr_out):
        return aggr_out


class GatedGcn(MessagePassing):
    """With its own `aggregate`, and a result for each edge that it stores."""

    def __init__(self):
        super().__init__()
        self.values, self.sender, self.receiver = (Linear(8, 8) for _ in range(3))

    def forward(self, x, edge_index, edge_attr):
        parts = {"value": self.values(x), "a": self.sender(x), "b": self.receiver(x)}
        return self.propagate(edge_index, e=edge_attr, **parts)

    def message(self, a_j, b_i, e):
        self.new_edges = b_i + a_j + e
        return torch.sigmoid(self.new_edges)

    def aggregate(self, gates, index, value_j, value):
        total = scatter(gates * value_j, index, 0, len(value), reduce="sum")
        return total / (scatter(gates, index, 0, len(value), reduce="sum") + 1e-6)

    def update(self, out):
        edges = self.new_edges
        del self.new_edges
        return out, edges


class EdgeTransformer(MessagePassing):
    def __init__(self):
        super().__init__(node_dim=0)
        self.project = Linear(8, 24)

    def forward(self, x, edge_index, edge_attr):
        q, k, v = self.project(x).view(-1, 3, 2, 4).unbind(1)
        return self.propagate(edge_index, q=q, k=k, v=v, e=edge_attr.view(-1, 2, 4))

    def message(self, q_i, k_j, v_j, e, index, ptr, size_i):
        scores = (q_i * k_j * e).sum(-1, keepdim=True).div(2).clamp(-5, 5)
        return softmax(scores, index, ptr, size_i) * (v_j + e)


class Egnn(MessagePassing):
    def __init__(self):
        super().__init__(aggr=None)
        self.edge = Sequential(Linear(17, 8), SiLU(), Linear(8, 8), SiLU())
        self.step = Linear(8, 1)

    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, h=x, pos=x[:, :3], size=(len(x), len(x)))

    def message(self, h_i, h_j, pos_i, pos_j):
        offset = pos_i - pos_j
        message = self.edge(torch.cat([h_i, h_j, (offset**2).sum(1, keepdim=True)], -1))
        return message, offset * self.step(message)

    def aggregate(self, inputs, index, dim_size):
        message, shift = inputs
        total = message.new_zeros(dim_size, 8).index_add_(0, index, message)
        return total, scatter(shift, index, 0, dim_size, "mean")


class MeshGraphNet(MessagePassing):
    def __init__(self):
        super().__init__()
        self.edge = Sequential(Linear(24, 8), ReLU(inplace=True), Linear(8, 8), LayerNorm(8))

    def forward(self, x, edge_index, edge_attr):
        edges = self.edge_updater(edge_index, x=x, e=edge_attr)
        return self.propagate(edge_index, x=x, e=edges), edges

    def edge_update(self, x_i, x_j, e):
        return e + self.edge(torch.cat((x_i, x_j, e), dim=1))

    def message(self, x_j, e):
        return e


class Straight(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sign()

    @staticmethod
    def backward(context, upstream):
        return upstream


class Binarized(MessagePassing):
    """It draws random numbers and updates statistics before lazy rows fail to follow it."""

    def __init__(self):
        super().__init__()
        self.norm = BatchNorm1d(8)

    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, x=x, e=edge_attr)

    def message(self, x_j, e):
        return functional.dropout(self.norm(e), 0.5) * Straight.apply(x_j)


USERS_LAYERS = [MoleculeGin, GatedGcn, EdgeTransformer, Egnn, MeshGraphNet, Binarized]
