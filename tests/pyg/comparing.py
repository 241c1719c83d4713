"""Compare a fused model with the plain one, in outputs and all gradients."""

import copy

import torch

from bucketing.pyg import fuse


def assert_same_as_plain(model, *arguments, **options):
    fused = fuse(copy.deepcopy(model))
    assert_same(fused, model, *arguments, **options)
    return fused


def assert_same(fused, model, *arguments, **options):
    assert list(fused.state_dict()) == list(model.state_dict())
    tensors = torch.utils._pytree.tree_leaves((arguments, options))
    inputs = [each for each in tensors if getattr(each, "requires_grad", False)]
    results = []
    for own in (fused, model):
        torch.manual_seed(1)
        out = torch.cat(
            [each.flatten() for each in torch.utils._pytree.tree_leaves(own(*arguments, **options))]
        )
        gradients = torch.autograd.grad(
            out, [*inputs, *own.parameters()], torch.randn_like(out), allow_unused=True
        )
        results.append((out, gradients))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4, equal_nan=True)
