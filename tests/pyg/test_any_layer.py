"""Any layer gives plain PyG's results on lazy rows, and the report tells the truth."""

import copy
import pickle

import pytest
import torch
from torch.nn import Linear, functional
from torch_geometric import EdgeIndex, nn
from torch_geometric.utils import scatter, softmax

from bucketing.pyg import break_even, fuse, fusion_report
from bucketing_kernels.reducers.threaded.cpu_target import CpuTarget

from .comparing import assert_same, assert_same_as_plain
from .stock_layers import LAYERS, WITH_ATTRIBUTES, arguments_for
from .users_layers import USERS_LAYERS, Binarized

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("at_any_size"),
]

FUSED = [
    *("Transformer", "GATv2", "GINE", "ResGated", "GEN", "GEN, half a gradient", "FiLM", "PNA"),
    *("GEN, power mean", "GCN", "SAGE", "Graph", "ARMA", "AGNN", "LE", "FA", "GIN"),
]


def stock(name):
    make, names = LAYERS[name]
    return make().double(), arguments_for(names)


@pytest.mark.parametrize("is_small", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_every_stock_layer(name, is_small, monkeypatch):
    monkeypatch.setitem(break_even.LEAST_SUMMED_VALUES, "cpu", is_small * 10**9)
    layer, arguments = stock(name)
    reports = fusion_report(assert_same_as_plain(layer, *arguments)).values()
    assert not [report for report in reports if "cannot follow" in report]
    assert name not in FUSED or list(reports) == ["fused"]


@pytest.mark.parametrize("kind", USERS_LAYERS)
def test_layers_in_the_styles_of_public_projects(kind):
    plain = kind().double()
    fused = assert_same_as_plain(plain, *arguments_for(WITH_ATTRIBUTES))
    torch.testing.assert_close(fused.state_dict(), plain.state_dict())
    assert ("cannot follow" in fusion_report(fused)[""]) == (kind is Binarized)


@pytest.mark.real_gpu
@pytest.mark.parametrize("name", [*LAYERS, *USERS_LAYERS])
def test_every_layer_on_a_gpu(name):
    def moved(tensor):
        return tensor.detach().cuda().requires_grad_(tensor.requires_grad)

    layer, given = (name(), arguments_for(WITH_ATTRIBUTES)) if callable(name) else stock(name)
    fused = assert_same_as_plain(layer.double().cuda(), *torch.utils._pytree.tree_map(moved, given))
    assert name not in FUSED or list(fusion_report(fused).values()) == ["fused"]


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("name", [*FUSED[:5], "PNA", "Edge", "CG", "ARMA", *USERS_LAYERS[1:5]])
def test_one_full_graph_serves_every_size(name):
    plain, names = (
        (name(), WITH_ATTRIBUTES) if callable(name) else (LAYERS[name][0](), LAYERS[name][1])
    )
    plain = plain.double().eval()
    fused = fuse(copy.deepcopy(plain))
    torch.compiler.reset()
    fused.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same(fused, plain, *arguments_for(names))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(fused, plain, *arguments_for(names, nodes=50, edges=30))


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("name", ["Transformer", "GATv2", "GEN, power mean", "Edge"])
def test_an_exported_layer_holds_for_any_graph(name):
    plain, arguments = stock(name)
    sizes = {0: torch.export.Dim.AUTO}, {1: torch.export.Dim.AUTO}
    program = torch.export.export(
        fuse(copy.deepcopy(plain.eval())), tuple(arguments), dynamic_shapes=sizes
    )
    other = arguments_for(LAYERS[name][1], nodes=50, edges=30)
    torch.testing.assert_close(program.module()(*other), plain(*other))


@pytest.mark.parametrize("name", ["GAT", "GATv2", "Transformer", "GEN", "PNA", "Edge"])
def test_edges_are_sorted_once_in_each_direction(name, monkeypatch):
    sorts, lay_out = [], CpuTarget.lay_out
    monkeypatch.setattr(
        CpuTarget, "lay_out", staticmethod(lambda *each: sorts.append(1) or lay_out(*each))
    )
    layer, arguments = stock(name)
    fuse(layer)(*arguments).sum().backward()
    assert len(sorts) == 2


@pytest.mark.parametrize("name", ["GAT", "GATv2", "Transformer"])
def test_attention_weights_are_returned_also_for_sorted_edges(name):
    layer, (x, edge_index, *attributes) = stock(name)
    by_node = EdgeIndex(edge_index, sparse_size=(len(x), len(x))).sort_by("col")[0]
    for edges in (edge_index, by_node):
        results = []
        for each in (fuse(copy.deepcopy(layer)), layer):
            torch.manual_seed(1)
            out, (_, weights) = each(x, edges, *attributes, return_attention_weights=True)
            results.append(
                (out, weights, torch.autograd.grad(out.sum() + weights.square().sum(), x))
            )
        assert type(results[0][1]) is torch.Tensor
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", ["Transformer", "GATv2", "GINE", "Edge", "CG", "PNA", "GEN"])
def test_autocast_gives_the_same_types(name):
    layer, arguments = stock(name)
    layer = layer.float().eval()
    arguments = [each.float() if each.is_floating_point() else each for each in arguments]
    with torch.autocast("cpu"):
        ours, theirs = fuse(copy.deepcopy(layer))(*arguments), layer(*arguments)
    torch.testing.assert_close(ours, theirs, atol=0.1, rtol=0.05)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["Transformer", "GATv2", "GEN", "CG"])
def test_without_gradients(name, mode):
    layer, arguments = stock(name)
    with mode():
        torch.testing.assert_close(fuse(copy.deepcopy(layer.eval()))(*arguments), layer(*arguments))


@pytest.mark.parametrize("kind", USERS_LAYERS)
def test_in_a_checkpoint(kind):
    class Checkpointed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = kind().double()

        def forward(self, *inputs):
            return torch.utils.checkpoint.checkpoint(self.layer, *inputs, use_reentrant=False)

    assert_same_as_plain(Checkpointed(), *arguments_for(WITH_ATTRIBUTES))


SOFTMAXES = {
    "cold": {"t": 0.1},
    "learned": {"t": 3.0, "learn": True},
    "half a gradient": {"t": 2.0, "semi_grad": True},
    "learned for each channel": {"learn": True, "channels": 8},
}


@pytest.mark.parametrize("name", SOFTMAXES)
def test_softmax_aggregation_with_large_and_missing_messages(name):
    x, edge_index = arguments_for("x edges", edges=60)
    x = (x.detach() * 400).requires_grad_()
    layer = nn.SimpleConv(nn.SoftmaxAggregation(**SOFTMAXES[name])).double()
    assert fusion_report(assert_same_as_plain(layer, x, edge_index)) == {"": "fused"}
    x.data[edge_index[0, :3], 0] = torch.tensor([torch.inf, -torch.inf, torch.nan]).double()
    ours = fuse(copy.deepcopy(layer))(x, edge_index)
    torch.testing.assert_close(ours, layer(x, edge_index), equal_nan=True)


@pytest.mark.parametrize("messages", [torch.bfloat16, torch.float32, torch.float64])
def test_a_learned_temperature_widens_the_result_as_in_pyg(messages):
    x, edge_index = arguments_for("x edges")
    layer = nn.SimpleConv(nn.SoftmaxAggregation(learn=True))
    ours, theirs = (
        each(x.to(messages), edge_index) for each in (fuse(copy.deepcopy(layer)), layer)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)


def test_a_softmax_aggregation_has_second_derivatives():
    x, edge_index = arguments_for("x edges", nodes=6, edges=20)
    layer = fuse(nn.SimpleConv(nn.SoftmaxAggregation(0.7, learn=True)).double())
    assert torch.autograd.gradgradcheck(lambda x: layer(x, edge_index), [x])


@pytest.mark.parametrize("name", ["GINE", "GEN", "GEN, half a gradient", "APPNP", "Simple", "std"])
def test_a_residual_in_place_leaves_what_the_backward_pass_reads(name):
    class Residual(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

        def forward(self, x, *others):
            hidden = x * 2
            hidden += self.layer(hidden, *others)
            return hidden

    layer, arguments = (
        (nn.SimpleConv("std"), arguments_for("x edges")) if name == "std" else stock(name)
    )
    assert fusion_report(assert_same_as_plain(Residual(layer), *arguments)) == {"layer": "fused"}


def test_close_points_far_from_the_origin_keep_their_digits():
    _, edge_index = arguments_for("x edges")
    layer, position = nn.PointNetConv(Linear(3, 8)), 10_000 + torch.rand(40, 3)
    ours = fuse(copy.deepcopy(layer))(None, position, edge_index)
    torch.testing.assert_close(ours, layer(None, position, edge_index), atol=1e-6, rtol=1e-5)


class Custom(nn.MessagePassing):
    def __init__(self, function, **options):
        super().__init__(**options)
        self.function = function

    def forward(self, x, edge_index, e):
        return self.propagate(edge_index, x=x, e=e)

    def message(self, x_i, x_j, e, edge_index, index, edge_index_j):
        return self.function(self, x_i, x_j, e, edge_index, index, edge_index_j)


def changes_a_table(layer, x_i, x_j, e, edge_index, index, source):
    totals = scatter(x_j, index, 0, 40)
    gathered = totals[index]
    totals.zero_()
    return gathered * x_i


def changes_an_operand(layer, x_i, x_j, e, *_):
    scale = e.detach() * 2
    message = x_j + scale
    scale.zero_()
    return message


def keeps_things(layer, x_i, x_j, e, edge_index, index, source):
    layer.kept = [x_j.detach() * 2, index, edge_index]
    return x_j


PITFALLS = {
    "a test of the type": lambda layer, x_i, x_j, *_: x_j if isinstance(x_j, torch.Tensor) else x_i,
    "a scatter by source": lambda layer, x_i, x_j, e, _, index, source: (
        x_j / (1 + scatter(x_i.abs(), source, 0, 40)[source])
    ),
    "both ends of edge_index": lambda layer, x_i, x_j, e, edge_index, *_: (
        scatter(e, edge_index[1], 0, 40, "max")[edge_index[0]]
        * (edge_index[0] < edge_index[1])[:, None]
    ),
    "a table of another size": lambda layer, x_i, x_j, e, _, index, source: x_j * e[index],
    "in place": lambda layer, x_i, x_j, e, *_: functional.relu(x_j.add_(e), inplace=True).mul(x_i),
    **{each.__name__: each for each in (changes_a_table, changes_an_operand, keeps_things)},
}


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("edges", [8, 40, 300], ids=["as many as features", "as nodes", "more"])
@pytest.mark.parametrize("name", PITFALLS)
def test_pitfalls(name, edges, flow):
    arguments = arguments_for(WITH_ATTRIBUTES, edges=max(edges, 40 * ("size" in name)))
    assert_same_as_plain(Custom(PITFALLS[name], flow=flow), *arguments)


def unpacks_its_edges(layer, x_i, x_j, e, edge_index, *_):
    row, column = edge_index
    return x_j * (row != column)[:, None]


SPELLINGS = {
    "lengths": lambda layer, x_i, x_j, e, _, index, source: x_j * len(index) / len(x_i),
    "unpacking": unpacks_its_edges,
    "a softmax without the number of nodes": lambda layer, x_i, x_j, e, _, index, source: (
        x_j * softmax((x_i * x_j).sum(-1, keepdim=True), index)
    ),
    "an index that is cast": lambda layer, x_i, x_j, e, edge_index, index, source: scatter(
        x_j, index.long().to(e.device), 0, 40
    )[edge_index[0, :].contiguous(), :],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_stay_fused_where_the_last_nodes_are_isolated(name):
    x, edge_index, e = arguments_for(WITH_ATTRIBUTES)
    fused = assert_same_as_plain(Custom(SPELLINGS[name]), x, edge_index % 35, e)
    assert fusion_report(fused) == {"": "fused"}


def test_a_softmax_that_comes_before_the_number_of_nodes_is_known():
    class Weighted(nn.SimpleConv):
        def message(self, x_j, index):
            return x_j * softmax(x_j, index)

    x, edge_index = arguments_for("x edges")
    fused = assert_same_as_plain(Weighted("max"), x, edge_index % 35)
    assert fusion_report(fused) == {"": "fused"}


@pytest.mark.parametrize(
    ("function", "operation"),
    [
        (lambda layer, x_i, x_j, *_: torch.hstack([x_i, x_j]), "hstack"),
        (lambda layer, x_i, x_j, *_: torch.cat([x_i.softmax(1), x_j], 1), "softmax"),
        (lambda layer, x_i, x_j, *_: x_j * x_i.norm(dim=1, keepdim=True), "norm"),
    ],
)
def test_the_report_names_what_built_a_part_of_the_message(function, operation):
    fused = assert_same_as_plain(Custom(function), *arguments_for(WITH_ATTRIBUTES))
    assert fusion_report(fused)[""].startswith(f"aggregation only: {operation} builds")


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_in_a_full_graph(name):
    plain = Custom(SPELLINGS[name])
    fused = fuse(copy.deepcopy(plain))
    torch.compiler.reset()
    fused.compile(fullgraph=True, backend="aot_eager")
    assert_same(fused, plain, *arguments_for(WITH_ATTRIBUTES))


def test_what_a_layer_keeps_is_plain_tensors():
    x, edge_index, e = arguments_for(WITH_ATTRIBUTES)
    layer = fuse(Custom(keeps_things))
    layer(x, edge_index, e)
    assert set(map(type, layer.kept)) == {torch.Tensor}
    expected = [2 * x[edge_index[0]], edge_index[1], edge_index]
    torch.testing.assert_close(pickle.loads(pickle.dumps(layer)).kept, expected)


def test_the_report_follows_the_last_call(monkeypatch):
    layer, (x, edge_index) = stock("Edge")
    assert fusion_report(fuse(layer)) == {"": "fused"}
    layer(x, edge_index)
    built = {"": "aggregation only: linear builds an array of edges by features"}
    assert fusion_report(layer) == built
    layer = fuse(nn.SimpleConv("mul"))
    layer(x, edge_index)
    assert fusion_report(layer)[""].startswith("unchanged: its aggregation")
    monkeypatch.setitem(break_even.LEAST_SUMMED_VALUES, "cpu", 10**9)
    layer(x, edge_index)
    assert fusion_report(layer)[""].startswith("unchanged: its aggregation")


def test_a_nan_at_a_node_without_edges_stays_out_of_a_moved_linear_layer():
    x, edge_index = torch.randn(10, 4), torch.randint(9, (2, 60))
    x[9] = torch.nan
    plain = nn.EdgeConv(torch.nn.Linear(8, 3), aggr="sum")
    fused = fuse(copy.deepcopy(plain))
    ours, expected = (
        torch.autograd.grad(layer(x, edge_index).square().sum(), list(layer.parameters()))
        for layer in (fused, plain)
    )
    assert fusion_report(fused) == {"": "fused"}
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-4)


def test_edge_features_that_stay_on_the_edges_in_float32():
    arguments = [
        each.float() if each.is_floating_point() else each
        for each in arguments_for(WITH_ATTRIBUTES)
    ]
    assert_same_as_plain(nn.CGConv(8, 8), *arguments)
