"""Reducers with their torch twins, for the CPU and a GPU alike."""

import math

import numpy as np
import torch

from bucketing import reducer, reducers

from ..kernels.reducers.reference import STATISTICS
from .loops import assert_same_with_gradients, loop_reduce


@reducer
def spread(messages):
    low = high = messages[0]
    for m in messages:
        low, high = min(low, m), max(high, m)
    return high - low


def weight(position, decay):
    return decay**position


@reducer
def decayed(messages, decay):
    """Depends on the order, calls a helper, and overwrites its input."""
    for position, message in enumerate(messages[1:]):
        messages[0] += weight(position + 1, decay) * message
    return messages[0] + messages[-1] * 0


@decayed.gradient
def decayed_gradient(messages, slopes, decay):
    for position in range(len(messages)):
        slopes[position] = weight(position, decay)


@reducer
def past_the_end(messages):
    return messages[777]


def ranked(mailbox):
    return mailbox.sort(dim=1, stable=True).values


def trimmed(mailbox):
    cut = int(0.25 * mailbox.shape[1])
    return ranked(mailbox)[:, cut : mailbox.shape[1] - cut].mean(1)


def quantile(mailbox):
    """torch.quantile's values. Its sort is not stable, so its gradient on ties is arbitrary."""
    in_order, position = ranked(mailbox), 0.375 * (mailbox.shape[1] - 1)
    out = in_order[:, math.floor(position)].lerp(in_order[:, math.ceil(position)], position % 1)
    out = torch.where(in_order[:, -1].isnan(), in_order[:, -1], out)
    torch.testing.assert_close(out, mailbox.quantile(0.375, dim=1), equal_nan=True)
    return out


TWINS = {
    "median": (reducers.median, lambda m: m.median(1).values),
    "quantile": (reducers.quantile(0.375), quantile),
    "top-k sum": (reducers.topk_sum(3), lambda m: ranked(m)[:, -3:].sum(1)),
    "trimmed mean": (reducers.trimmed_mean(0.25), trimmed),
    "decayed": (
        decayed.with_arguments(0.5),
        lambda m: (m.movedim(1, -1) * 0.5 ** torch.arange(m.shape[1], device=m.device)).sum(-1),
    ),
}


def check_against_torch(name, build, x, src, dst):
    compiled, twin = TWINS[name]
    before, x = x.clone(), x.requires_grad_()
    out = build(dst, len(x)).reduce(compiled, x, gather=src, fill=7)
    # torch breaks ties in edge order only on the CPU.
    expected = loop_reduce(twin, x.cpu()[src.cpu()], dst.cpu(), len(x), fill=7)
    assert_same_with_gradients(out.cpu(), expected, x)
    torch.testing.assert_close(x.detach(), before, equal_nan=True)


def awkward_values(random, shape, name):
    """Normal values, heavy ties, and a few NaN, in one column each."""
    x = random.normal(size=shape)
    x[..., 1] = random.integers(3, size=shape[:-1])
    if name != "decayed":
        x[..., 2][random.random(shape[:-1]) < 0.1] = np.nan
    return torch.tensor(x)


PUBLIC = [statistic for statistic in STATISTICS if statistic.kind in reducers.__all__]
SHIPPED = [
    getattr(reducers, kind)(setting) if setting else getattr(reducers, kind)
    for kind, setting in PUBLIC
]


def softmax_by_node(scores, index):
    shares = torch.zeros_like(scores)
    for node in index.unique().tolist():
        shares[index == node] = scores[index == node].softmax(0)
    return shares
