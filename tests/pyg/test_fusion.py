import copy
import pickle
from unittest import mock

import pytest
import torch
from torch_geometric import EdgeIndex, nn
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import aggr
from torch_geometric.utils import to_torch_csr_tensor

from bucketing import Schedule, reducers
from bucketing.pyg import BucketAggregation, LSTMAggregation, fuse, fusion_report
from examples import robust_gcn

from .comparing import assert_same_as_plain

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Sparse "),
    pytest.mark.usefixtures("at_any_size"),
]


@pytest.fixture
def edge_index(graph):
    """Without repeated edges, which are ties, and with node 0 busy, as PyG's quantiles need."""
    return (torch.stack(list(map(torch.tensor, graph))) - torch.tensor([[0], [1]])).unique(dim=1)[
        :, torch.randperm(90)
    ]


@pytest.fixture
def x():
    return torch.randn(30, 8, requires_grad=True)


class OwnLayer(nn.MessagePassing):
    def forward(self, x, edge_index, norm):
        return self.propagate(edge_index, h=x, norm=norm)

    def message(self, h_j, norm):
        """A docstring and other names change nothing."""
        return norm.view(-1, 1) * h_j


LAYERS = {
    "SAGE": lambda: nn.SAGEConv(8, 3, project=True),
    "SAGE, reversed": lambda: nn.SAGEConv(8, 3, flow="target_to_source"),
    "GIN": lambda: nn.GINConv(torch.nn.Linear(8, 3), train_eps=True),
    "GAT": lambda: nn.GATConv(8, 4, heads=2, dropout=0.5),
    "GATv2": lambda: nn.GATv2Conv(8, 4, heads=2),
    "LSTM": lambda: nn.SAGEConv(8, 3, aggr=LSTMAggregation(8, 8)),
}
WEIGHTED = {
    "GraphConv": lambda: nn.GraphConv(8, 3, aggr="max"),
    "Simple": lambda: nn.SimpleConv(combine_root="self_loop"),
    "GCN": lambda: nn.GCNConv(8, 8),
    "LG": nn.LGConv,
    "APPNP": lambda: nn.APPNP(3, 0.1, dropout=0.3),
    "GAT with edge features": lambda: nn.GATConv(8, 4, heads=2, edge_dim=1),
    "a function": lambda: nn.GraphConv(8, 3, aggr=BucketAggregation(lambda m: m.logsumexp(1))),
    "own": OwnLayer,
}


@pytest.mark.parametrize("name", LAYERS | WEIGHTED)
def test_layers(name, x, edge_index, gathers):
    weights = [torch.rand(90, requires_grad=True)] if name in WEIGHTED else []
    fused = assert_same_as_plain((LAYERS | WEIGHTED)[name](), x, edge_index, *weights)
    assert fusion_report(fused) == {"": "fused"}
    assert gathers[0]


AGGREGATIONS = {
    **{name: name for name in ("sum", "min", "max", "var", "std", "median")},
    "semi_grad var": aggr.VarAggregation(semi_grad=True),
    "semi_grad std": aggr.StdAggregation(semi_grad=True),
    **{
        kind: aggr.QuantileAggregation([0.3, 0.9], kind, fill_value=5)
        for kind in ("linear", "lower", "higher", "midpoint")
    },
    "several": ["mean", "min", "max", "std", "median"],
    "projected": aggr.MultiAggregation(
        ["sum", "max"], mode="proj", mode_kwargs={"in_channels": 8, "out_channels": 8}
    ),
}


@pytest.mark.parametrize("name", AGGREGATIONS)
def test_aggregations_keep_pygs_conventions(name, x, edge_index, gathers):
    layer = nn.SimpleConv(AGGREGATIONS[name])
    assert_same_as_plain(layer, x, edge_index)
    odd = x.detach().clone()
    odd[:, 0], odd[::4, 1], odd[::5, 2] = odd[:, 0] * 1e-3, torch.nan, torch.inf
    ours, theirs = fuse(copy.deepcopy(layer))(odd, edge_index), layer(odd, edge_index)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4, equal_nan=True)
    assert gathers == [True, True]


def test_every_kind_of_input(x, edge_index, gathers):
    other = torch.randn(41, 8, requires_grad=True)
    for layer in (nn.SAGEConv(8, 3), nn.GATConv(8, 4, heads=2)):
        assert_same_as_plain(layer, (x, other), edge_index)
        assert_same_as_plain(layer, (x, None), edge_index, size=(30, 35))
        assert_same_as_plain(
            layer, x, EdgeIndex(edge_index, sparse_size=(30, 30)).sort_by("col")[0]
        )
        assert_same_as_plain(layer, x, edge_index[:, :0])
    assert_same_as_plain(nn.GCNConv(8, 8), torch.randn(2, 30, 8, requires_grad=True), edge_index)
    assert gathers == [True] * 9
    assert_same_as_plain(nn.GCNConv(8, 3), x, to_torch_csr_tensor(edge_index.flip(0), size=30))
    assert fuse(nn.SimpleConv())(
        torch.tensor([[3], [4]]), torch.tensor([[0, 1], [1, 1]])
    ).tolist() == [[0], [7]]
    with pytest.raises(ValueError, match="expected size 7"):
        fuse(nn.SAGEConv(8, 3))(x, edge_index, size=(7, 7))
    with pytest.raises(IndexError):
        fuse(nn.SAGEConv(8, 3))(x, edge_index + 30)


def test_other_layers(x, edge_index, gathers):
    pna = nn.PNAConv(
        8,
        8,
        ["mean", "max", "std"],
        ["identity", "amplification"],
        torch.tensor([1, 5, 2]),
        towers=2,
    )
    edge_conv = nn.EdgeConv(torch.nn.Linear(16, 8))
    model = nn.Sequential(
        "x, e", [(own, "x, e -> x") for own in (pna, edge_conv, nn.SAGEConv(8, 3, "softmax"))]
    )
    report = fusion_report(assert_same_as_plain(model, x, edge_index))
    assert list(report.values()) == ["fused"] * 3
    assert fusion_report(model)["module_0"] == "unchanged: fuse was not called on it"
    assert gathers == [True] * 3


@pytest.mark.parametrize("method", ["message", "aggregate", "update", "propagate"])
def test_a_subclass_that_changes_a_step_is_respected(method, x, edge_index):
    class Changed(nn.SimpleConv):
        pass

    def message(self, x_j, edge_weight):
        return 2 * x_j

    def aggregate(self, inputs, index, ptr, dim_size):
        return 2 * self.aggr_module(inputs, index, dim_size=dim_size)

    def update(self, inputs):
        return 2 * inputs

    def propagate(self, edge_index, size=None, **inputs):
        return 2 * nn.MessagePassing.propagate(self, edge_index, size, **inputs)

    setattr(Changed, method, locals()[method])
    fused = assert_same_as_plain(Changed(), x, edge_index)
    assert fusion_report(fused) == {"": "fused"}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.SAGEConv(8, 8, ["mean", "max", "std", "median"])
        self.second = nn.GATConv(8, 4, heads=2, add_self_loops=False)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


@pytest.mark.filterwarnings("ignore")
def test_to_hetero_before_and_after(x, edge_index, gathers):
    types = [("a", "to", "b"), ("b", "back", "a")]
    inputs = ({"a": x, "b": x + 1}, dict.fromkeys(types, edge_index))
    plain = nn.to_hetero(Model(), (["a", "b"], types))
    assert_same_as_plain(plain, *inputs)
    converted = nn.to_hetero(fuse(Model()), (["a", "b"], types))
    converted.load_state_dict(plain.state_dict())
    torch.testing.assert_close(converted(*inputs), plain(*inputs))
    assert gathers == [True] * 8


def test_copies_and_pickles_use_their_own_parameters(x, edge_index, gathers):
    plain = nn.GATConv(8, 4, heads=2, edge_dim=1)
    fused, attributes = fuse(fuse(copy.deepcopy(plain))), torch.rand(90)
    replica = fused._replicate_for_data_parallel()
    replica._parameters = dict(plain._parameters)
    copies = [copy.deepcopy(fused), pickle.loads(pickle.dumps(fused)), replica]
    fused.att_edge.data.zero_()
    for own in copies:
        torch.testing.assert_close(own(x, edge_index, attributes), plain(x, edge_index, attributes))
    assert gathers == [True] * 3
    assert b"bucketing.pyg." not in pickle.dumps(fused)


def test_hooks_see_the_messages(x, edge_index, gathers):
    layer = fuse(nn.SimpleConv())
    expected = layer(x, edge_index)
    for register, hook in (
        (layer.register_message_forward_hook, lambda module, inputs, out: 2 * out),
        (layer.register_propagate_forward_hook, lambda module, inputs, out: 2 * out),
        (layer.aggr_module.register_forward_hook, lambda module, inputs, out: 2 * out),
    ):
        with register(hook):
            torch.testing.assert_close(layer(x, edge_index), 2 * expected)
    layer(x, edge_index)
    assert gathers == [True, False, False, False, True]


def test_explaining_and_then_running_again(x, edge_index, gathers):
    plain = nn.GraphSAGE(8, 8, 2)
    fused, masks = fuse(copy.deepcopy(plain)), []
    config = {"mode": "regression", "task_level": "node"}
    for model in (plain, fused):
        torch.manual_seed(0)
        explainer = Explainer(
            model, GNNExplainer(epochs=3), "model", config, edge_mask_type="object"
        )
        masks.append(explainer(x.detach(), edge_index, index=0).edge_mask)
    torch.testing.assert_close(*masks)
    gathers.clear()
    fused(x, edge_index)
    assert gathers == [True, True]


def other_graph(nodes, edges):
    ids = torch.randperm(nodes * nodes)[:edges]
    ids[0] = 0
    return torch.randn(nodes, 8, requires_grad=True), torch.stack(
        [ids // nodes, ids % nodes]
    ).unique(dim=1)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
def test_one_full_graph_on_the_default_backend(place):
    plain = Model().to(place)
    compiled = torch.compile(fuse(copy.deepcopy(plain)), fullgraph=True, dynamic=True)
    for stance, sizes in (
        ("default", (30, 120)),
        ("fail_on_recompile", (17, 70)),
        ("fail_on_recompile", (50, 20)),
    ):
        x, edge_index = (each.to(place) for each in other_graph(*sizes))
        with torch.compiler.set_stance(stance):
            out = compiled(x, edge_index)
        gradients = [
            torch.autograd.grad(own.square().sum(), x) for own in (out, plain(x, edge_index))
        ]
        torch.testing.assert_close(
            (out, gradients[0]), (plain(x, edge_index), gradients[1]), atol=1e-3, rtol=1e-3
        )


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_bucket_aggregation_compiles_whole(is_fixed, x, edge_index):
    schedule = Schedule(edge_index[1], 30) if is_fixed else None
    plain = nn.SAGEConv(8, 3, aggr=BucketAggregation(reducers.quantile(0.3), schedule, fill=2.5))
    for model in (plain, fuse(copy.deepcopy(plain))):
        torch.compiler.reset()
        compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
        torch.testing.assert_close(compiled(x, edge_index), plain(x, edge_index))


@pytest.mark.needs_dev_tools
def test_an_exported_model_holds_for_any_graph(x, edge_index):
    plain, free = (
        nn.GraphConv(8, 3, aggr=BucketAggregation(reducers.median)),
        torch.export.Dim.DYNAMIC,
    )
    for model in (plain, Model()):
        fused = fuse(copy.deepcopy(model))
        exported = torch.export.export(
            fused, (x, edge_index), dynamic_shapes=({0: free}, {1: free})
        )
        other = other_graph(50, 200)
        torch.testing.assert_close(exported.module()(*other), model(*other), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
def test_under_autocast(place, x, edge_index):
    plain, x, edge_index = nn.GCNConv(8, 8).to(place), x.to(place), edge_index.to(place)
    with torch.autocast(place):
        ours, theirs = fuse(copy.deepcopy(plain))(x, edge_index), plain(x, edge_index)
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=0.02)


def test_the_robust_example_learns_as_plain_pyg_does(data):
    results = robust_gcn.compare(data / "edges" / "cora.cites", epochs=15)
    accuracy = {key: accuracy for key, (accuracy, _) in results.items()}
    assert accuracy["median", "fused"] == pytest.approx(accuracy["median", "plain"], abs=0.02)
    assert accuracy["median", "fused"] > accuracy["mean", "fused"]


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("make", [lambda: nn.GCNConv(8, 4), lambda: nn.GATConv(8, 4, heads=2)])
def test_layers_whose_self_loops_hide_the_number_of_edges(make, x, edge_index):
    plain, free = make(), torch.export.Dim.AUTO
    fused = fuse(copy.deepcopy(plain))
    exported = torch.export.export(fused, (x, edge_index), dynamic_shapes=({0: free}, {1: free}))
    torch.compiler.reset()
    for model in (torch.compile(fused, fullgraph=True, dynamic=True), exported.module()):
        for inputs in ((x, edge_index), other_graph(50, 200)):
            outs = model(*inputs), plain(*inputs)
            gradients = [torch.autograd.grad(out.square().sum(), inputs[0]) for out in outs]
            torch.testing.assert_close(*zip(outs, gradients, strict=True), atol=1e-4, rtol=1e-4)


def test_what_is_replaced_after_fusing_is_called(x, edge_index):
    layer = fuse(nn.SimpleConv("max"))
    expected, seen = 2 * layer(x, edge_index), []
    for owner, name, replacement in (
        (layer, "message", lambda x_j, edge_weight: 2 * x_j),
        (nn.SimpleConv, "message", lambda self, x_j, edge_weight: 2 * x_j),
        (layer, "update", lambda inputs: 2 * inputs),
        (layer.aggr_module, "forward", lambda *_, **options: expected),
    ):
        with mock.patch.object(owner, name, replacement):
            torch.testing.assert_close(layer(x, edge_index), expected)
    with torch.nn.modules.module.register_module_forward_hook(lambda own, *_: seen.append(own)):
        layer(x, edge_index)
    assert seen == [layer.aggr_module, layer]


@pytest.mark.parametrize("aggregation", ["mean", "max", "median"])
def test_a_residual_in_place_and_batched_gradients(aggregation, x, edge_index):
    def run(layer):
        hidden = x * 2
        hidden += layer(hidden, edge_index)
        return torch.autograd.grad(
            hidden, x, torch.randn(3, 30, 8, generator=torch.manual_seed(0)), is_grads_batched=True
        )

    torch.testing.assert_close(
        run(fuse(nn.SimpleConv(aggregation))), run(nn.SimpleConv(aggregation))
    )


def test_a_vectorized_jacobian_of_attention(x, edge_index):
    plain = nn.GATConv(8, 2, heads=2)
    jacobians = [
        torch.autograd.functional.jacobian(
            lambda x, own=own: own(x, edge_index)[0], x, vectorize=True
        )
        for own in (fuse(copy.deepcopy(plain)), plain)
    ]
    torch.testing.assert_close(*jacobians)


def test_a_quantile_that_changes_and_an_ensemble(x, edge_index):
    plain = nn.SAGEConv(8, 2, aggr.QuantileAggregation(0.3))
    fused = fuse(copy.deepcopy(plain))
    state = torch.func.stack_module_state([fused, fused])
    both = torch.func.vmap(lambda *own: torch.func.functional_call(fused, own, (x, edge_index)))(
        *state
    )
    torch.testing.assert_close(both[1], plain(x, edge_index), atol=1e-4, rtol=1e-4)
    plain.aggr_module.q.fill_(0.9)
    fused.load_state_dict(plain.state_dict())
    torch.testing.assert_close(fused(x, edge_index), plain(x, edge_index), atol=1e-4, rtol=1e-4)


def test_what_cannot_be_done_names_what_can():
    assert "bucketing.pyg" in fusion_report(fuse(nn.SAGEConv(8, 8, "lstm")))[""]
