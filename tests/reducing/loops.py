"""The reference: a loop over nodes."""

import numpy as np
import torch


def host(array):
    return np.array(array.tolist())


def loop_reduce(fn, values, index, nodes, fill=0.0):
    """`fn` gets a mailbox of one node. For torch tensors, so that gradients flow."""
    index = torch.as_tensor(index)
    rows = {node: fn(values[index == node][None])[0] for node in index.unique().tolist()}
    empty = torch.full_like(next(iter(rows.values())), fill)
    return torch.stack([rows.get(node, empty) for node in range(nodes)])


def assert_same_with_gradients(ours, theirs, inputs):
    weights = torch.randn(
        theirs.shape, dtype=theirs.dtype, generator=torch.Generator().manual_seed(0)
    )
    torch.testing.assert_close(ours, theirs, equal_nan=True)
    gradients = [torch.autograd.grad(out, inputs, weights.to(out.device)) for out in (ours, theirs)]
    torch.testing.assert_close(*gradients, equal_nan=True)
