"""A child-sum Tree-LSTM (Tai, Socher and Manning, 2015) over the syntax trees of Python's standard
library. It learns whether a function contains a loop.

    python examples/tree_lstm.py
"""

import ast
import random
import sysconfig
from pathlib import Path

import numpy as np
import torch

from bucketing import AST_TYPES, ast_graph, propagate

MODULES = ("argparse", "calendar", "difflib", "inspect", "statistics", "tarfile")
LOOPS = [AST_TYPES.index("For"), AST_TYPES.index("While")]


def library_functions():
    folder = Path(sysconfig.get_path("stdlib"))
    trees = [ast.parse((folder / f"{name}.py").read_bytes()) for name in MODULES]
    return [
        ast_graph(node)
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    ]


def node_types(graphs):
    return torch.from_numpy(np.concatenate([graph.node_types for graph in graphs]))


class TreeLSTM(torch.nn.Module):
    def __init__(self, size=32):
        super().__init__()
        self.size = size
        # A type's embedding is its share of the input, output, update and forget gates.
        self.embedding = torch.nn.Embedding(len(AST_TYPES), 4 * size)
        self.from_sum = torch.nn.Linear(size, 3 * size, bias=False)
        self.from_child = torch.nn.Linear(size, size, bias=False)

    def reduce(self, children, x):
        h, c = children
        forget = torch.sigmoid(x[:, None, 3 * self.size :] + self.from_child(h))
        return h.sum(1), (forget * c).sum(1)

    def update(self, x, reduced):
        h_sum, kept = reduced
        i, o, u = (x[:, : 3 * self.size] + self.from_sum(h_sum)).chunk(3, dim=1)
        c = i.sigmoid() * u.tanh() + kept
        return o.sigmoid() * c.tanh(), c

    def forward(self, graphs):
        """Every node's hidden state. Edges point to the children, so states flow in reverse."""
        x = self.embedding(node_types(graphs))
        zeros = x.new_zeros(self.size)
        options = {"reverse": True, "empty": (zeros, zeros), "reduce_with_data": True}
        return propagate(graphs, self.reduce, self.update, x, **options)[0]

    def by_recursion(self, graph):
        """The root's hidden state, one node at a time: the definition, and slow."""
        children = [[] for _ in graph.nodes]
        for parent, child in zip(graph.src.tolist(), graph.dst.tolist(), strict=True):
            children[parent].append(child)
        inputs = self.embedding(node_types([graph])).split([3 * self.size, self.size], dim=1)
        gates, forgets = (part.unbind() for part in inputs)

        def state(node):
            h_sum = c = gates[node].new_zeros(self.size)
            for child_h, child_c in map(state, children[node]):
                h_sum = h_sum + child_h
                c = c + torch.sigmoid(forgets[node] + self.from_child(child_h)) * child_c
            i, o, u = (gates[node] + self.from_sum(h_sum)).chunk(3)
            c = c + i.sigmoid() * u.tanh()
            return o.sigmoid() * c.tanh(), c

        return state(0)[0]


def roots(graphs):
    return np.cumsum([0, *(len(graph.nodes) for graph in graphs[:-1])])


def main():
    torch.manual_seed(0)
    graphs = library_functions()
    random.Random(0).shuffle(graphs)
    model, head = TreeLSTM(), torch.nn.Linear(32, 2)
    optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()], lr=0.01)

    def predict(batch):
        labels = torch.tensor([int(np.isin(graph.node_types, LOOPS).any()) for graph in batch])
        return head(model(batch)[roots(batch)]), labels

    held_out, training = graphs[:150], graphs[150:]
    for epoch in range(6):
        for start in range(0, len(training), 32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(*predict(training[start : start + 32])).backward()
            optimizer.step()
        scores, labels = predict(held_out)
        accuracy = (scores.argmax(1) == labels).float().mean()
        print(f"epoch {epoch}: {accuracy:.1%} of held-out functions right")


if __name__ == "__main__":
    main()
