import pytest
import torch
import torch_geometric
from torch_geometric.nn import MLP, MessagePassing, SAGEConv, aggr

from bucketing import Schedule, reducers
from bucketing.pyg import BucketAggregation, GRUAggregation, LSTMAggregation, recurrent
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


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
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


@pytest.mark.parametrize("kind", [LSTMAggregation, GRUAggregation])
def test_both_directions_end_at_the_nodes_own_messages(kind, graph):
    aggregation = kind(4, 5, num_layers=2, max_waste=3, bidirectional=True, bias=False).double()
    x, index = torch.randn(120, 4, dtype=torch.float64, requires_grad=True), torch.tensor(graph[1])

    def final_states(mailbox):
        state = aggregation.fn.network(mailbox.transpose(0, 1))[1]
        return (state[0] if kind is LSTMAggregation else state)[-2:].reshape(1, -1)

    out, expected = aggregation(x, index, dim_size=30), loop_reduce(final_states, x, index, 30)
    assert_same_with_gradients(out, expected, [x, *aggregation.parameters()])


def test_a_long_sequence_goes_in_several_calls(graph, monkeypatch):
    aggregation, x, index = LSTMAggregation(4, 5), torch.randn(120, 4), torch.tensor(graph[1])
    expected, lengths = aggregation(x, index), []
    monkeypatch.setattr(recurrent, "MOST_STEPS", 7)
    aggregation.fn.network.register_forward_pre_hook(
        lambda _, inputs: lengths.append(len(inputs[0]))
    )
    torch.testing.assert_close(aggregation(x, index), expected)
    assert max(lengths) == 7


def test_a_given_schedule_is_padded_once(graph, monkeypatch):
    index, x, calls = torch.tensor(graph[1]), torch.randn(120, 4), []
    aggregation, padded = LSTMAggregation(4, 5, schedule=Schedule(index)), Schedule.padded
    monkeypatch.setattr(Schedule, "padded", lambda *both: calls.append(1) or padded(*both))
    with torch.inference_mode():
        expected = aggregation(x, index)
    aggregation(x, index).sum().backward()
    torch.testing.assert_close(aggregation(x, index), expected)
    assert calls == [1]


def test_a_weighted_median_in_a_layer():
    def weighted_median(mailbox, scale, weights):
        ranked, order = mailbox.sort(1)
        reached = weights[..., None].expand_as(order).gather(1, order).cumsum(1)
        middle = (reached < reached[:, -1:] / 2).sum(1, keepdim=True)
        return ranked.gather(1, middle)[:, 0] * scale

    x, index = torch.tensor([[1.0], [9.0], [5.0], [2.0]]), torch.tensor([0, 0, 0, 1])
    data = {"edge_data": torch.tensor([1.0, 5, 1, 1]), "node_data": torch.tensor([[1.0], [10.0]])}
    assert BucketAggregation(weighted_median)(x, index, **data).tolist() == [[9], [20]]


PER_NODE = {
    "mul": aggr.MulAggregation,
    "softmax": lambda: aggr.SoftmaxAggregation(learn=True),
    "quantile": lambda: aggr.QuantileAggregation([0.25, 0.5], fill_value=3),
    "sort": lambda: aggr.SortAggregation(3),
    "set transformer": lambda: aggr.SetTransformerAggregation(4, heads=2, layer_norm=True),
    "multiset": lambda: aggr.GraphMultisetTransformer(4, 2),
    "deep sets": lambda: aggr.DeepSetsAggregation(torch.nn.Linear(4, 3), torch.nn.Linear(3, 2)),
    "attention": lambda: aggr.AttentionalAggregation(torch.nn.Linear(4, 1)),
    "set2set": lambda: aggr.Set2Set(4, 2),
    "mlp": lambda: aggr.MLPAggregation(4, 2, 50, num_layers=1),
    "scalers": lambda: aggr.DegreeScalerAggregation(
        ["max", "std"], ["linear"], torch.tensor([1, 2])
    ),
}


@pytest.mark.parametrize("name", PER_NODE)
def test_pygs_own_aggregations_isolated_nodes_included(name, graph):
    theirs, index = PER_NODE[name]().double(), torch.tensor(graph[1]) - 1
    x, order = (
        torch.randn(120, 4, dtype=torch.float64, requires_grad=True),
        index.argsort(stable=True),
    )
    expected = theirs(x[order], index[order], dim_size=30)
    assert_same_with_gradients(BucketAggregation(theirs)(x, index, dim_size=30), expected, x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: aggr.LSTMAggregation(2, 2),
        lambda: aggr.MultiAggregation(["sum", aggr.GRUAggregation(2, 2)]),
        lambda: aggr.LCMAggregation(2, 2),
        lambda: aggr.EquilibriumAggregation(2, 2, [2]),
        lambda: aggr.DeepSetsAggregation(MLP([2, 2, 2])),
    ],
)
def test_those_that_mix_nodes_are_refused(make):
    with pytest.raises(TypeError, match="treats each node alone"):
        BucketAggregation(make())


class Normalized(torch.nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norm = norm

    def forward(self, mailbox):
        return self.norm(mailbox.sum(1))


@pytest.mark.parametrize(
    ("make", "modes_that_mix"),
    [
        (lambda: torch.nn.BatchNorm1d(4), ["train"]),
        (lambda: torch.nn.BatchNorm1d(4, track_running_stats=False), ["train", "eval"]),
        (lambda: torch_geometric.nn.BatchNorm(4), ["train"]),
        (lambda: torch_geometric.nn.GraphNorm(4), ["train", "eval"]),
        (lambda: torch_geometric.nn.LayerNorm(4), ["train", "eval"]),
        (lambda: torch_geometric.nn.LayerNorm(4, mode="node"), []),
        (lambda: torch.nn.LayerNorm(4), []),
    ],
)
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_a_module_must_not_normalize_by_the_batch(make, modes_that_mix, mode):
    module = getattr(Normalized(make()), mode)()
    x, index = torch.randn(6, 4), torch.tensor([0, 1, 2, 2, 3, 3])
    for fn in (module, lambda mailbox: module(mailbox)):
        if mode in modes_that_mix:
            with pytest.raises(TypeError, match="would normalize each bucket"):
                BucketAggregation(fn)(x, index)
        else:
            expected = module.norm(torch.zeros(4, 4).index_add(0, index, x))
            torch.testing.assert_close(BucketAggregation(fn)(x, index), expected)
    module.norm(x)  # Outside the aggregation it is allowed.
