"""What a layer changes or keeps is as in plain PyG, also where its code runs a second time."""

import copy

import pytest
import torch
from torch.nn import functional
from torch_geometric import nn

from bucketing.pyg import fuse, fusion_report

from .comparing import assert_same_as_plain
from .stock_layers import WITH_ATTRIBUTES, arguments_for
from .users_layers import Straight

pytestmark = pytest.mark.usefixtures("at_any_size")


class Stateful(nn.MessagePassing):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls, self.log = function, 0, []
        self.norm, self.counter = torch.nn.BatchNorm1d(8), torch.zeros(())
        self.register_buffer("centre", torch.zeros(1, 8))

    def forward(self, x, edge_index, e):
        e = e * 2
        return self.propagate(edge_index, x=x, e=e), e

    def message(self, x_i, x_j, e):
        return self.function(self, x_i, x_j, e)


def updates_its_edges(layer, x_i, x_j, e):
    message = x_j + e
    e += message
    return message


def activates_its_edges(layer, x_i, x_j, e):
    return (x_j + e) + functional.relu(e, inplace=True)


def moves_a_centre(layer, x_i, x_j, e):
    message = x_j - layer.centre
    layer.centre.data.add_(1)
    return message


def reads_a_running_mean(layer, x_i, x_j, e):
    return (x_j - layer.norm.running_mean) + layer.norm(e)


def counts_and_fails(layer, x_i, x_j, e):
    layer.calls += 1
    layer.counter += 1
    layer.log.append(layer.calls)
    return functional.dropout(layer.norm(e), training=True) * Straight.apply(x_j)


def drops_after_a_transposition(layer, x_i, x_j, e):
    return functional.dropout(x_j.view(-1, 2, 4).transpose(1, 2) * 2).flatten(1)


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize(
    "function",
    [
        updates_its_edges,
        activates_its_edges,
        moves_a_centre,
        reads_a_running_mean,
        counts_and_fails,
        drops_after_a_transposition,
    ],
)
def test_everything_happens_once(function, is_training):
    plain = Stateful(function).double().train(is_training)
    plain.norm.train()
    fused = assert_same_as_plain(plain, *arguments_for(WITH_ATTRIBUTES))
    states = [(own.state_dict(), own.calls, own.counter, own.log) for own in (fused, plain)]
    torch.testing.assert_close(*states)


def stores_before_use(layer, x_i, x_j, e):
    layer.gate = (x_i + x_j).sigmoid()
    return layer.gate * x_j


def stores_after_use(layer, x_i, x_j, e):
    gate = x_i + x_j + e
    message = gate.view(-1, 2, 4).sigmoid().flatten(1) * x_j
    layer.gate = gate
    return message


def stores_in_a_list(layer, x_i, x_j, e):
    layer.log[:] = [x_i * x_j]
    return layer.log[0].softmax(1)


@pytest.mark.parametrize("function", [stores_before_use, stores_after_use, stores_in_a_list])
def test_rows_that_are_stored_get_the_outputs_gradient(function):
    plain, arguments = Stateful(function).double(), arguments_for(WITH_ATTRIBUTES)
    fused = fuse(copy.deepcopy(plain))

    def gradient(layer):
        loss = layer(*arguments)[0].square().sum()
        return torch.autograd.grad(loss, layer.log or layer.gate)

    for _ in range(2):  # The first call finds out which rows are stored.
        torch.testing.assert_close(gradient(fused), gradient(plain))
    assert "cannot follow" not in fusion_report(fused)[""]


@pytest.mark.parametrize("kind", [nn.TransformerConv, nn.GATConv, nn.GATv2Conv])
def test_attention_weights_get_the_outputs_gradient(kind):
    plain, (x, edge_index) = kind(8, 4, heads=2).double(), arguments_for("x edges")
    fused, gradients = fuse(copy.deepcopy(plain)), []
    for layer in (fused, plain):
        out, (_, weights) = layer(x, edge_index, return_attention_weights=True)
        gradients.append(torch.autograd.grad(out.square().sum(), weights))
    torch.testing.assert_close(*gradients)
    assert fusion_report(fused) == {"": "fused"}


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("function", [stores_after_use, stores_in_a_list])
def test_rows_that_a_compiled_layer_stores(function):
    plain, arguments = Stateful(function).double(), arguments_for(WITH_ATTRIBUTES)
    fused, stored = fuse(copy.deepcopy(plain)), []
    torch.compiler.reset()
    fused.compile(fullgraph=True, backend="aot_eager")
    for layer in (fused, plain):
        layer(*arguments)
        stored.append((layer.log or [layer.gate])[0] * 2)
    torch.testing.assert_close(*stored)


def test_a_table_that_is_gathered_and_then_added_to():
    class Accumulating(nn.SimpleConv):
        def aggregate(self, inputs, index, dim_size):
            totals = inputs.new_ones(dim_size, 8).index_add_(0, index, inputs)
            return totals.index_add_(0, index, totals[index] * inputs)

    assert_same_as_plain(Accumulating(), *arguments_for("x edges"))


def test_rows_in_garbage_are_not_stored_ones():
    class Littering(nn.SimpleConv):
        def message(self, x_j, edge_weight):
            cycle = [x_j]
            cycle.append(cycle)
            return 2 * x_j

    x, edge_index = torch.randn(9, 4, requires_grad=True), torch.randint(9, (2, 30))
    assert fusion_report(assert_same_as_plain(Littering(), x, edge_index)) == {"": "fused"}
