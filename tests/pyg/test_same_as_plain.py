"""A fused model does what the plain one does, on both sides of the size threshold."""

import copy
import functools
import pickle
from unittest import mock

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex, nn
from torch_geometric.nn import aggr

from bucketing import reducers
from bucketing.pyg import BucketAggregation, fuse

from ..processes import run_code
from .comparing import assert_same, assert_same_as_plain

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

NODES = 2000


@pytest.fixture(params=[5_000, 130_000], ids=["small", "large"])
def edge_index(request):
    """Without repeated edges, which are ties, and with node 0 busy, as PyG's quantiles need."""
    torch.manual_seed(0)
    pairs = torch.cat([torch.zeros(1, dtype=int), 1 + torch.randperm(NODES**2 - 1)])[
        : request.param
    ]
    return torch.stack([pairs // NODES, pairs % NODES])


@pytest.fixture
def x(edge_index):
    return torch.randn(NODES, 8, requires_grad=True)


class Copy(nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j):
        return x_j


def without_generated_code():
    """PyG generates no `propagate` for a class whose source it cannot find, as in a notebook."""
    return type("InANotebook", (nn.MessagePassing,), {"forward": Copy.forward})


REVERSIBLE = {
    "GATv2": functools.partial(nn.GATv2Conv, 8, 8),
    "GAT": functools.partial(nn.GATConv, 8, 8),
    "SAGE, max": functools.partial(nn.SAGEConv, 8, 8, "max"),
    "SAGE, projected": functools.partial(nn.SAGEConv, 8, 8, project=True),
    "GraphConv": functools.partial(nn.GraphConv, 8, 8),
    "own": Copy,
    "own, not generated": lambda flow: without_generated_code()(flow=flow),
}


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("name", REVERSIBLE)
def test_a_pair_in_either_flow(name, flow, x, edge_index):
    layer = REVERSIBLE[name](flow=flow)
    assert_same_as_plain(layer, x, edge_index)
    assert_same_as_plain(layer, (x, torch.randn_like(x, requires_grad=True)), edge_index)


class StockProduct(nn.GraphConv):
    """A class of its own, since PyG 2.7 generates code for the aggregation that it meets first."""


class OwnProduct(nn.GraphConv):
    def message_and_aggregate(self, edge_index, x, edge_weight):
        return 2 * super().message_and_aggregate(edge_index, x, edge_weight)


@pytest.mark.filterwarnings("ignore:Sparse ")
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("kind", [StockProduct, OwnProduct])
def test_edges_that_pyg_multiplies_as_a_matrix(kind, flow, x, edge_index):
    by_column = EdgeIndex(edge_index, sparse_size=(NODES, NODES)).sort_by("col")[0]
    assert_same_as_plain(kind(8, 8, flow=flow), x, by_column)


@pytest.mark.parametrize("kind", ["sum", "var"])
def test_second_derivatives_in_a_checkpoint_and_in_forward_mode(kind, x, edge_index):
    def by_checkpoint(layer):
        out = checkpoint(layer, x, edge_index, use_reentrant=False)
        (slope,) = torch.autograd.grad(out.square().mean(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)

    def forward_twice(layer):
        def slope(values):
            return torch.func.jvp(lambda v: layer(v * v, edge_index), (values,), (x.detach(),))[1]

        return torch.func.jvp(slope, (x.detach(),), (x.detach(),))[1]

    for derive in (by_checkpoint, forward_twice):
        found, expected = derive(fuse(Copy(kind))), derive(Copy(kind))
        torch.testing.assert_close(found, expected, atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("is_scripted", [False, True])
@pytest.mark.parametrize(
    "make_copy", [copy.copy, lambda layer: layer._replicate_for_data_parallel()]
)
def test_a_shallow_copy_uses_its_own_settings(make_copy, is_scripted, x, edge_index):
    layer = fuse(nn.SimpleConv("max"))
    if is_scripted:
        torch.jit.script(layer)
    other = make_copy(layer)
    other.flow = "target_to_source"
    assert_same(other, nn.SimpleConv("max", flow=other.flow), x, edge_index)
    assert_same(layer, nn.SimpleConv("max"), x, edge_index)


def doubled(method):
    @functools.wraps(method)
    def replacement(*arguments, **options):
        return 2 * method(*arguments, **options)

    return replacement


@pytest.mark.parametrize("when", ["before fusing", "after fusing", "after pickling"])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        *((nn.GATConv, name) for name in ("edge_update", "message", "propagate")),
        *((nn.MessagePassing, name) for name in ("aggregate", "update", "_index_select")),
        (aggr.SumAggregation, "forward"),
        (aggr.Aggregation, "reduce"),
        (nn.conv.gat_conv, "softmax"),
    ],
)
def test_a_replaced_method_is_called(owner, name, when, x, edge_index):
    plain = nn.GATConv(8, 8)
    fused, before = fuse(copy.deepcopy(plain)), plain(x, edge_index)
    stored = pickle.dumps(fused)
    with mock.patch.object(owner, name, doubled(getattr(owner, name))):
        if when != "after fusing":
            fused = pickle.loads(stored) if when == "after pickling" else fuse(copy.deepcopy(plain))
        assert not torch.allclose(plain(x, edge_index), before)
        assert_same(fused, plain, x, edge_index)


def test_a_replaced_forward_of_a_bucket_aggregation_is_called(x, edge_index):
    plain = Copy(BucketAggregation(reducers.max))
    with mock.patch.object(BucketAggregation, "forward", doubled(BucketAggregation.forward)):
        assert_same_as_plain(plain, x, edge_index)


def test_a_method_whose_code_is_reloaded(x, edge_index, monkeypatch):
    plain = Copy()
    fused = fuse(copy.deepcopy(plain))
    monkeypatch.setattr(Copy.message, "__code__", (lambda self, x_j: 10 * x_j).__code__)
    assert_same(fused, plain, x, edge_index)


LAYER = """
import torch, torch_geometric
class Layer(torch_geometric.nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)
    def message(self, x_j):
        return x_j
"""


def test_a_model_that_is_loaded_after_its_class_was_edited(tmp_path):
    (tmp_path / "edited.py").write_text(LAYER.replace("return x_j", "return 10 * x_j"))
    (tmp_path / "intact.py").write_text(LAYER)
    code = """
        import pickle, sys, torch, bucketing.pyg, intact, edited
        stored = pickle.dumps(bucketing.pyg.fuse(intact.Layer("max")))
        del intact.Layer.propagate  # As in a new process, where PyG has yet to generate it.
        x, edge_index = torch.tensor([[1.0], [2.0]]), torch.tensor([[0, 1], [1, 0]])
        for intact.Layer in (intact.Layer, edited.Layer):
            layer = pickle.loads(stored)
            print(layer(x, edge_index)[:, 0].tolist(), bucketing.pyg.fusion_report(layer)[""])
    """
    assert run_code(code, cwd=tmp_path).splitlines() == ["[2.0, 1.0] fused", "[20.0, 10.0] fused"]


@pytest.mark.parametrize(
    "make",
    [
        *(functools.partial(nn.SimpleConv, kind) for kind in ("sum", "mean", "max")),
        lambda: nn.EdgeConv(torch.nn.Linear(16, 8), "sum"),
        lambda: nn.GATConv(8, 8),
        lambda: nn.GCNConv(8, 8),
    ],
)
def test_int32_edges_give_the_gradient_of_int64(make, x, edge_index):
    plain, upstream = make(), torch.randn(NODES, 8)
    outs = fuse(copy.deepcopy(plain))(x, edge_index.int()), plain(x, edge_index)
    gradients = [torch.autograd.grad(out, x, upstream) for out in outs]
    torch.testing.assert_close(*zip(outs, gradients, strict=True), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GCNConv(8, 8),
        lambda: nn.SimpleConv(["max", "std"]),
        lambda: nn.SimpleConv(BucketAggregation(reducers.median)),
        lambda: nn.EdgeConv(torch.nn.Linear(16, 8)),
    ],
)
def test_a_batched_result_can_be_viewed(make, edge_index):
    plain, x = make(), torch.randn(4, NODES, 8)
    outs = [layer(x, edge_index).view(4, -1) for layer in (fuse(copy.deepcopy(plain)), plain)]
    torch.testing.assert_close(*outs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "node_dim"), [((NODES,), 0), ((NODES,), -1), ((3, NODES), 1), ((2, NODES, 3, 2), 1)]
)
def test_several_quantiles_with_nodes_on_any_axis(shape, node_dim, edge_index):
    layer = nn.SimpleConv(aggr.QuantileAggregation([0.25, 0.75]), node_dim=node_dim)
    values = torch.randn(shape)
    torch.testing.assert_close(
        fuse(copy.deepcopy(layer))(values, edge_index), layer(values, edge_index)
    )


def held_bytes(model, *inputs):
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(*inputs)
    return sum(storages.values())


class Scaled(nn.MessagePassing):
    def forward(self, x, edge_index, weight):
        return self.propagate(edge_index, x=x, weight=weight)

    def message(self, x_j, weight):
        return weight[:, None] * x_j


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "median"])
def test_messages_do_not_outlive_the_forward_pass(kind, edge_index):
    x, weight = torch.randn(NODES, 64, requires_grad=True), torch.rand(edge_index.shape[1])
    message_bytes = len(weight) * x[0].nbytes
    assert held_bytes(fuse(Scaled(kind)), x, edge_index, weight) < message_bytes * 0.6
