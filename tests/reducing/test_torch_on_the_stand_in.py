"""`Schedule` on the real `TorchDevice`, with CPU tensors and the stand-in in place of a GPU."""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.nn import SAGEConv

from bucketing import Schedule, backends, reducers
from bucketing.pyg import BucketAggregation

from .loops import assert_same_with_gradients, loop_reduce

pytestmark = pytest.mark.stand_in


@pytest.fixture
def device(use_device, host_torch_device, monkeypatch):
    monkeypatch.setattr(backends, "gpu_of", lambda array: 0)
    return use_device(host_torch_device)


def median_by_loop(x, src, dst):
    return loop_reduce(lambda m: m.median(1).values, x[src], dst, len(x))


@pytest.mark.parametrize("kind", ["plain", "Index", "strided", "int32"])
def test_every_kind_of_index(kind, device, graph):
    edge_index = torch.stack(list(map(torch.tensor, graph)))
    src, dst = {
        "plain": edge_index,
        "Index": EdgeIndex(edge_index),
        "strided": edge_index.T.contiguous().T,
        "int32": edge_index.int(),
    }[kind]
    x = torch.randn(30, 4, requires_grad=True)
    out = Schedule(dst, 30).reduce(reducers.median, x, gather=src)
    assert_same_with_gradients(out, median_by_loop(x, *edge_index), x)
    assert device.take_costs().launches > 0


@pytest.mark.parametrize("fn", [reducers.mean, lambda mailbox: mailbox.mean(1)])
def test_a_layer_on_an_edge_index_under_torch_func(fn, device, graph):
    edge_index, x = torch.stack(list(map(torch.tensor, graph))), torch.randn(30, 4)
    ours, theirs = (SAGEConv(4, 3, aggr=aggr) for aggr in (BucketAggregation(fn), "mean"))
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours(x, EdgeIndex(edge_index)), theirs(x, edge_index))
    gradients = [
        torch.func.grad(lambda x, conv=conv: conv(x, edge_index + 0).square().sum())(x)
        for conv in (ours, theirs)
    ]
    torch.testing.assert_close(*gradients)


def test_a_bad_index_is_a_device_assertion(device):
    with pytest.raises(RuntimeError, match="device assertion"):
        Schedule(torch.tensor([0, 3]), 3)
    with pytest.raises(RuntimeError, match="device assertion"):
        Schedule(torch.tensor([0, 2]), 3).reduce(reducers.sum, torch.ones(2), gather=[0, 2])


def test_the_launches_allocations_and_waits_of_each_call(device, graph):
    (src, dst), x = map(torch.tensor, graph), torch.randn(30, 4, requires_grad=True)
    costs = {}

    def count(name, result):
        costs[name] = tuple(device.take_costs())
        return result

    schedule = count("Schedule", Schedule(dst, 30))
    count("from_ptr", Schedule.from_ptr(torch.tensor([0, 2, 5]), 5))
    out = count("gather=", schedule.reduce(reducers.max, x, gather=src))
    count("its backward", out.sum().backward())
    gathering = count("with_gather", schedule.with_gather(src, 30))
    four = [reducers.mean, reducers.min, reducers.max, reducers.std]
    out = count("four folds", gathering.reduce(four, x))
    count("their backward", sum(out).sum().backward())
    count("median", gathering.reduce(reducers.median, x.detach()))
    count("softmax", schedule.group_apply(reducers.softmax, torch.ones(120)))
    assert costs == {
        "Schedule": (1, 4, 0),
        "from_ptr": (1, 4, 0),
        "gather=": (5, 4, 0),
        "its backward": (8, 9, 0),
        "with_gather": (5, 8, 0),
        "four folds": (4, 10, 0),
        "their backward": (4, 2, 0),
        "median": (6, 3, 0),
        "softmax": (5, 4, 0),
    }
