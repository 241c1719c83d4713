import pytest
import torch
from torch_geometric.nn import MessagePassing, SAGEConv

from bucketing import Schedule, reducers
from bucketing.pyg import BucketAggregation, GRUAggregation, LSTMAggregation
from examples import graphsage

from ..reducing.loops import assert_same_with_gradients, loop_reduce


def mean(mailbox):
    return mailbox.mean(1)


@pytest.mark.parametrize("destinations", [30, 41])
def test_sage_conv_equals_pygs_own(destinations, graph):
    edge_index = torch.stack(list(map(torch.tensor, graph)))
    ours, theirs = (SAGEConv(4, 3, aggr=aggr) for aggr in (BucketAggregation(mean), "mean"))
    theirs.load_state_dict(ours.state_dict())
    x = (torch.randn(30, 4, requires_grad=True), torch.randn(destinations, 4, requires_grad=True))
    assert_same_with_gradients(ours(x, edge_index), theirs(x, edge_index), x)


def test_message_passing_with_a_batch_axis(graph):
    class Layer(MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

    edge_index, x = (
        torch.stack(list(map(torch.tensor, graph))),
        torch.randn(2, 30, 4, requires_grad=True),
    )
    ours = Layer(BucketAggregation(lambda mailbox: mailbox.amax(1)))(x, edge_index)
    assert_same_with_gradients(ours, Layer("max")(x, edge_index), x)


def test_ptr_and_a_given_schedule():
    x, index = torch.tensor([[1.0], [3.0], [5.0]]), torch.tensor([0, 0, 2])
    assert BucketAggregation(mean)(x, ptr=torch.tensor([0, 2, 2, 3])).tolist() == [[2], [0], [5]]
    assert BucketAggregation(mean, Schedule([0, 0, 2]))(x, index).tolist() == [[2], [0], [5]]


@pytest.mark.parametrize("power_of_two", [None, False, True])
def test_the_schedule_of_another_graph_is_refused(power_of_two):
    x, index = torch.tensor([[1.0], [3.0], [5.0]]), torch.tensor([0, 0, 2])
    schedule = Schedule(index)
    if power_of_two is not None:
        schedule = schedule.padded(9, power_of_two=power_of_two)
    given = BucketAggregation(lambda mailbox, *_: mailbox.sum(1), schedule)
    assert given(x, index).tolist() == [[4], [0], [5]]
    with pytest.raises(ValueError, match="edge 1 goes to node 2, but in the schedule to node 0"):
        given(x, torch.tensor([0, 2, 0]))
    with pytest.raises(ValueError, match="has 3 nodes, but the graph 4"):
        given(x, index, dim_size=4)
    with pytest.raises(ValueError, match="has 3 edges, but the graph 2"):
        given(x[:2], index[:2], dim_size=3)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_never_keeps_one_graph_for_all():
    with pytest.raises(RuntimeError, match="a trace would hold"):
        torch.jit.trace(BucketAggregation(mean), (torch.ones(2, 1), torch.tensor([0, 1])))


@pytest.mark.filterwarnings("ignore")
def test_a_fixed_graph_can_be_traced_and_exported():
    edge_index, (x, y) = torch.tensor([[0, 1, 2], [2, 2, 0]]), torch.randn(2, 3, 4)
    conv, compiled = (
        SAGEConv(4, 2, aggr=BucketAggregation(fn, Schedule(edge_index[1], 3)))
        for fn in (mean, reducers.median)
    )
    traced = torch.jit.trace(conv, (x, edge_index))
    exported = torch.export.export(conv, (x, edge_index)).module()
    for frozen in (traced, exported):
        torch.testing.assert_close(frozen(y, edge_index), conv(y, edge_index))
        with pytest.raises((RuntimeError, torch.jit.Error), match="another graph's"):
            frozen(y, edge_index.flip(1))
    assert conv.aggr_module.forward(x)[0].tolist() == x[2].tolist()
    with pytest.raises(RuntimeError, match="keep this graph's size"):
        torch.jit.trace(compiled, (x, edge_index))


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_given_schedule_and_half_precision(place):
    x = torch.tensor([[1.0], [3.0], [5.0]], dtype=torch.float16, device=place)
    index = torch.tensor([0, 0, 2], device=place)
    out = BucketAggregation(reducers.topk_sum(2), Schedule(index))(x, index, dim_size=3)
    assert (out.dtype, out.tolist()) == (torch.float16, [[4], [0], [5]])


def test_functional_gradients(graph):
    edge_index, x = torch.stack(list(map(torch.tensor, graph))), torch.randn(30, 4)
    ours, theirs = (SAGEConv(4, 3, aggr=aggr) for aggr in (BucketAggregation(mean), "mean"))
    theirs.load_state_dict(ours.state_dict())
    gradients = [
        torch.func.grad(lambda x, conv=conv: conv(x, edge_index).square().sum())(x)
        for conv in (ours, theirs)
    ]
    torch.testing.assert_close(*gradients)
    schedule, src = Schedule(edge_index[1]), edge_index[0]
    uses = torch.func.grad(lambda x: schedule.reduce(lambda m: m.sum(1), x, gather=src).sum())(x)
    assert uses[:, 0].tolist() == src.bincount(minlength=30).tolist()


def test_each_head_has_its_own_sequence(graph):
    aggregation, x, index = LSTMAggregation(4, 5), torch.randn(120, 3, 4), torch.tensor(graph[1])
    expected = torch.stack([aggregation(head, index) for head in x.unbind(1)], 1)
    torch.testing.assert_close(aggregation(x, index, dim=0), expected)


def test_a_reducer_under_autocast(graph):
    edge_index, x = torch.stack(list(map(torch.tensor, graph))), torch.randn(30, 4)
    ours, twin = (
        SAGEConv(4, 3, aggr=BucketAggregation(fn), project=True)
        for fn in (reducers.median, lambda mailbox: mailbox.median(1).values)
    )
    twin.load_state_dict(ours.state_dict())
    with torch.autocast("cpu"):
        torch.testing.assert_close(ours(x, edge_index), twin(x, edge_index))


def test_a_changed_index_is_seen():
    aggregation, x, index = (
        BucketAggregation(mean),
        torch.tensor([[1.0], [3.0]]),
        torch.tensor([0, 1]),
    )
    aggregation(x, index)
    index.numpy()[:] = 1, 0
    assert aggregation(x, index).tolist() == [[3], [1]]


@pytest.mark.parametrize("kind", [LSTMAggregation, GRUAggregation])
@pytest.mark.parametrize("max_waste", [0, 0.25, 100])
def test_padding_never_leaks_into_a_recurrent_network(kind, max_waste, graph):
    aggregation = kind(4, 5, num_layers=2, max_waste=max_waste).double()
    x, index = torch.randn(120, 4, dtype=torch.float64, requires_grad=True), torch.tensor(graph[1])
    expected = loop_reduce(lambda m: aggregation.fn.network(m.transpose(0, 1))[0][-1], x, index, 30)
    parameters = list(aggregation.parameters())
    assert len(parameters) == 8
    out = aggregation(x, index, dim_size=30)
    without_hub = aggregation(x[index != 1], index[index != 1], dim_size=30)
    torch.testing.assert_close(without_hub[2:], out[2:])
    assert_same_with_gradients(out, expected, [x, *parameters])


def test_reset_parameters_and_no_edges():
    aggregation = LSTMAggregation(2, 3)
    before = aggregation.fn.network.weight_ih_l0.clone()
    aggregation.reset_parameters()
    assert not torch.equal(before, aggregation.fn.network.weight_ih_l0)
    out = aggregation(torch.empty(0, 2), torch.empty(0, dtype=torch.long), dim_size=2)
    assert out.tolist() == [[0] * 3] * 2


@pytest.mark.parametrize(("minibatches", "epochs"), [(False, 20), (True, 3)])
def test_the_example_learns(minibatches, epochs):
    # A node's own features allow 55% at best.
    assert graphsage.train(minibatches, epochs, workers=0) > 0.75
