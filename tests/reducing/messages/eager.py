"""What `message=` must give: the same function on gathered tensors, in float64."""

import numpy as np
import torch

from bucketing import Schedule, reducers

from ...kernels.reducers.reference import graph_of_degrees
from ..loops import loop_reduce

FOLDS = {
    "sum": lambda mailbox: mailbox.sum(1),
    "mean": lambda mailbox: mailbox.mean(1),
    "min": lambda mailbox: mailbox.min(1).values,
    "max": lambda mailbox: mailbox.max(1).values,
    "var": lambda mailbox: mailbox.var(1, correction=0),
    "std": lambda mailbox: mailbox.std(1, correction=0),
    "logsumexp": lambda mailbox: mailbox.logsumexp(1),
    "median": lambda mailbox: mailbox.sort(dim=1, stable=True).values[
        :, (mailbox.shape[1] - 1) // 2
    ],
}


class Problem:
    """A graph with these degrees at both ends, and `values`, `node_data` and `edge_data`."""

    def __init__(self, shape=(2, 6), degrees=(2, 2, 3, 7, 16), dtype=torch.float64, seed=0):
        random = np.random.default_rng(seed)
        dst, self.nodes = graph_of_degrees(random, degrees)
        self.dst, self.src = torch.tensor(dst), torch.tensor(random.permutation(dst))
        self.inputs = [
            torch.tensor(random.normal(size=(rows, *shape)), dtype=dtype, requires_grad=True)
            for rows in (self.nodes, self.nodes, len(dst))
        ]
        self.schedule = Schedule(self.dst, self.nodes)

    def ours(self, message, fold="sum", inputs=None, **options):
        values, node_data, edge_data = inputs or self.inputs
        options |= {"node_data": node_data, "edge_data": edge_data, "message": message}
        return self.schedule.reduce(getattr(reducers, fold), values, gather=self.src, **options)

    def messages(self, message, inputs=None):
        values, node_data, edge_data = (each.double() for each in inputs or self.inputs)
        return message(values[self.src], node_data[self.dst], edge_data.clone())

    def eager(self, message, fold="sum", inputs=None):
        return loop_reduce(FOLDS[fold], self.messages(message, inputs), self.dst, self.nodes)

    def check(self, message, fold="sum", orders=1, parameters=(), **tolerances):
        ours, expected = self.ours(message, fold), self.eager(message, fold)
        compare(ours, expected, [*self.inputs, *parameters], orders, **tolerances)


def compare(ours, expected, inputs, orders, **tolerances):
    """The values, and the derivatives up to that order along a fixed direction."""
    ours, expected = [ours], [expected]
    for order in range(orders + 1):
        rounded = [right.to(found.dtype) for found, right in zip(ours, expected, strict=True)]
        torch.testing.assert_close(ours, rounded, equal_nan=True, **tolerances)
        if order < orders:
            ours, expected = (
                _gradients(outputs, inputs, order + 1 < orders) for outputs in (ours, expected)
            )


def _gradients(outputs, inputs, goes_on):
    def direction(output):  # Exact in every type.
        return (torch.arange(output.numel()) % 7 / 4 - 0.625).reshape(output.shape).to(output.dtype)

    outputs = [output for output in outputs if output.requires_grad]
    if not outputs:
        return list(map(torch.zeros_like, inputs))
    upstreams = list(map(direction, outputs))
    return torch.autograd.grad(
        outputs, inputs, upstreams, create_graph=goes_on, materialize_grads=True
    )
