"""Programs that 0.3.0 saved with `torch.export`. The files beside this one are never written again.

Each takes `x, scores, src, dst`, and was exported for any number of nodes and edges.
"""

from pathlib import Path

import pytest
import torch

import bucketing.pyg  # noqa: F401  It registers the operators.

from ..reducing.loops import assert_same_with_gradients, loop_reduce
from ..reducing.reducer_cases import softmax_by_node

pytestmark = [pytest.mark.needs_dev_tools, pytest.mark.filterwarnings("ignore")]

STORED = Path(__file__).parent / "exported_0_3_0"


def trimmed_mean(mailbox):
    cut = mailbox.shape[1] // 4
    return mailbox.sort(1).values[:, cut : mailbox.shape[1] - cut].mean(1)


STATISTICS = [
    lambda mailbox: mailbox.sum(1),
    lambda mailbox: mailbox.mean(1),
    lambda mailbox: mailbox.amin(1),
    lambda mailbox: mailbox.amax(1),
    lambda mailbox: mailbox.var(1, correction=0),
    lambda mailbox: mailbox.std(1, correction=0),
    lambda mailbox: mailbox.median(1).values,
    lambda mailbox: mailbox.quantile(0.375, 1),
    lambda mailbox: mailbox.sort(1).values[:, -3:].sum(1),
    trimmed_mean,
]


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    x, scores = (torch.randn(*size).double().requires_grad_() for size in ((7, 3, 2), (40, 3)))
    return x, scores, torch.randint(7, (40,)), torch.randint(6, (20,)).repeat(2)


def run(name, inputs):
    return torch.export.load(STORED / f"{name}.pt2").module()(*inputs)


def all_statistics(messages, dst):
    return torch.stack([loop_reduce(each, messages, dst, 7) for each in STATISTICS])


@pytest.mark.parametrize("name", ["attend", "attend_decomposed"])
def test_every_reducer_under_attention(name, inputs):
    x, scores, src, dst = inputs
    expected = all_statistics(x[src] * softmax_by_node(scores, dst)[..., None], dst)
    fill = 7 * (dst.bincount(minlength=7) == 0)[:, None, None]
    assert_same_with_gradients(run(name, inputs), expected + fill, [x, scores])


def test_offsets_and_a_gather_that_is_laid_out_beforehand(inputs):
    x, scores, src, dst = inputs
    largest = loop_reduce(lambda mailbox: mailbox.max(1).values, x[src], dst, 7)
    expected = largest + loop_reduce(STATISTICS[1], scores, dst, 7)[..., None]
    assert_same_with_gradients(run("prebuilt", inputs), expected, [x, scores])


def test_a_program_that_takes_gradients_itself(inputs):
    x, scores, src, dst = inputs
    loss = all_statistics(x[src] * scores[..., None], dst).square().sum()
    torch.testing.assert_close(run("gradients", inputs), torch.autograd.grad(loss, (x, scores)))
