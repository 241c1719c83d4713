import pickle

import pytest
import torch

from bucketing import Schedule, reducers
from bucketing.dgl import TensorGraph, fused, multi_update_all, pull, send_and_recv, update_all
from bucketing.reducing.messages.edge_list import EdgeList

from ..dgl_oracle import import_dgl
from ..processes import run_code
from ..reducing.loops import assert_same_with_gradients

pytestmark = pytest.mark.needs_dev_tools


def message(edges):
    position = edges.edges()[2][:, None] / len(edges)
    return {
        "m": edges.src["h"] * edges.data["w"] + position,
        "e": (edges.src["h"] * edges.dst["g"]).sum(1),
    }


def scored(edges):
    """Without `edges.edges()`, which fails in DGL's own `pull`."""
    return {
        "m": edges.src["h"] * edges.data["w"],
        "e": edges.dst["g"].sum(1) * edges.src["h"][:, 0],
    }


def attend(nodes):
    weights = nodes.mailbox["e"].softmax(1)[..., None]
    out = (weights * nodes.mailbox["m"]).sum(1) + nodes.data["g"] * nodes.nodes()[:, None]
    return {"g": out, "last": nodes.mailbox["m"][:, -1]}


def last(nodes):
    return {"g": nodes.mailbox["m"][:, -1]}


def make(kind, graph, features):
    dgl, ends = import_dgl(), tuple(map(torch.tensor, graph))
    made = {
        "graph": lambda: dgl.graph(ends, num_nodes=30),
        "int32": lambda: dgl.graph(ends, num_nodes=30).int(),
        "block": lambda: dgl.create_block(ends, 30, 30),
        "bipartite": lambda: dgl.heterograph({("a", "to", "b"): ends}, {"a": 30, "b": 30}),
        "tensors": lambda: TensorGraph(*ends, 30),
        "tensor block": lambda: TensorGraph(*ends, (30, 30)),
    }[kind]()
    made.srcdata["h"], made.dstdata["g"], made.edata["w"] = features
    return made


@pytest.fixture
def features():
    return [torch.randn(rows, 3, dtype=torch.float64, requires_grad=True) for rows in (30, 30, 120)]


@pytest.mark.parametrize(
    "kind", ["graph", "int32", "block", "bipartite", "tensors", "tensor block"]
)
def test_the_same_features_as_dgl(kind, graph, features):
    ours = make(kind, graph, features)
    theirs = make({"tensors": "graph", "tensor block": "block"}.get(kind, kind), graph, features)
    update_all(ours, message, attend)
    theirs.update_all(message, attend)
    torch.testing.assert_close(dict(ours.dstdata), dict(theirs.dstdata))
    assert (set(ours.srcdata), set(ours.edata)) == (set(theirs.srcdata), set(theirs.edata))
    assert_same_with_gradients(ours.dstdata["g"], theirs.dstdata["g"], features)


def test_built_in_functions_apply_and_initializers(graph, features):
    built_in = import_dgl().function
    for functions in (
        (built_in.copy_u("h", "m"), last),
        (built_in.copy_e("w", "m"), last),
        (built_in.u_mul_e("h", "w", "m"), last),
        (message, built_in.sum("m", "g")),
        (message, attend, lambda nodes: {"new": nodes.data["g"] + nodes.data["h"]}),
    ):
        ours, theirs = (make("graph", graph, features) for _ in range(2))
        for each in (ours, theirs):
            each.set_n_initializer(lambda shape, dtype, *_: torch.ones(shape, dtype=dtype))
        update_all(ours, *functions)
        theirs.update_all(*functions)
        torch.testing.assert_close(dict(ours.ndata), dict(theirs.ndata))


@pytest.mark.filterwarnings("ignore:The input graph")  # pytest-xdist cannot pass it on.
def test_no_edges(features):
    empty = (torch.zeros(0, dtype=torch.long).numpy(),) * 2
    ours, theirs = (make("graph", empty, [*features[:2], features[2][:0]]) for _ in range(2))
    update_all(ours, message, attend)
    theirs.update_all(message, attend)
    torch.testing.assert_close(dict(ours.ndata), dict(theirs.ndata))


def test_mistakes_are_named(graph, features):
    built_in, ours = import_dgl().function, make("tensors", graph, features)
    for functions, options, text in (
        ((message, built_in.sum("n", "g")), {}, "reads the message 'n'"),
        ((message, "sum"), {}, "one of dgl.function"),
        ((message, last), {"etype": "to"}, "leave etype out"),
        ((message, reducers.median), {}, "wrap the reducer"),
        ((message, last, lambda nodes: {"g": torch.ones(2)}), {}, "'g' has 2 rows, not 30"),
        ((message, last), {"schedule": Schedule(graph[0], 30)}, "but in the schedule to node"),
        ((message, last), {"schedule": Schedule(graph[1], 30).padded()}, "no padding"),
    ):
        with pytest.raises((TypeError, ValueError), match=text):
            ours.update_all(*functions, **options)


def test_without_dgl():
    code = """
        import sys
        sys.modules["dgl"] = None
        import torch, bucketing
        graph = bucketing.dgl.TensorGraph(torch.tensor([0, 1]), torch.tensor([2, 2]))
        graph.ndata["h"] = torch.tensor([1, 2, 4])
        with graph.local_scope():
            graph.update_all(lambda e: {"m": e.src["h"]}, lambda n: {"h": n.mailbox["m"].sum(1)})
            print(graph.ndata["h"].tolist())
        print(graph.ndata["h"].tolist())
    """
    assert run_code(code).splitlines() == ["[0, 0, 3]", "[1, 2, 4]"]


@pytest.mark.parametrize("kind", ["graph", "int32", "tensors"])
@pytest.mark.parametrize("name", ["sum", "mean", "min", "max"])
def test_built_in_reducers(kind, name, graph, features):
    built_in, scalars = import_dgl().function, torch.randn(120, 1, dtype=torch.float64)
    inputs = [*features, scalars.requires_grad_()]
    for send in (
        built_in.copy_u("h", "m"),
        built_in.copy_e("w", "m"),
        built_in.u_mul_e("h", "s", "m"),
        built_in.e_mul_u("s", "h", "m"),
        built_in.u_mul_e("h", "w", "m"),
        built_in.u_sub_v("h", "g", "m"),
        built_in.e_dot_v("w", "g", "m"),
        message,
    ):
        ours, theirs = (make(own, graph, features) for own in (kind, "graph"))
        ours.edata["s"] = theirs.edata["s"] = scalars
        update_all(ours, message_func=send, reduce_func=getattr(built_in, name)("m", "out"))
        theirs.update_all(send, getattr(built_in, name)("m", "out"))
        both = [own.ndata["out"] + sum(0 * each.sum() for each in inputs) for own in (ours, theirs)]
        assert_same_with_gradients(*both, inputs)


@pytest.mark.parametrize("kind", ["graph", "bipartite", "tensors"])
def test_pull_and_send_and_recv(kind, graph, features):
    built_in = import_dgl().function
    for functions in (
        (built_in.copy_u("h", "m"), last),
        (built_in.u_add_e("h", "w", "m"), built_in.mean("m", "new")),
        (scored, attend, lambda nodes: {"g": nodes.data["g"] * nodes.nodes()[:, None]}),
    ):
        for function, chosen in (
            (pull, [5, 0, 1, 17]),
            (send_and_recv, [90, 3, 4, 50, 7]),
            (pull, []),
        ):
            ours, theirs = (
                make(own, graph, features) for own in (kind, kind.replace("tensors", "graph"))
            )
            function(ours, chosen, *functions)
            getattr(theirs, function.__name__)(chosen, *functions)
            torch.testing.assert_close(dict(ours.dstdata), dict(theirs.dstdata))
    with pytest.raises(IndexError, match="v holds 30"):
        pull(ours, [30], message, last)


def make_heterograph(graph, features):
    src, dst = map(torch.tensor, graph)
    edges = {
        ("a", "likes", "b"): (src[:50], dst[:50]),
        ("b", "knows", "b"): (src[50:], dst[50:]),
        ("b", "owns", "a"): (dst[:9], src[:9]),
    }
    made = import_dgl().heterograph(edges, {"a": 30, "b": 30})
    made.ndata["h"] = {"a": features[0], "b": features[1]}
    return made


def test_several_edge_types(graph, features):
    built_in = import_dgl().function
    send, largest = built_in.copy_u("h", "m"), built_in.max("m", "g")
    by_type = {"likes": (send, last), "knows": (send, built_in.sum("m", "g")), "owns": (send, last)}
    calls = [
        (update_all, (send, last), {"etype": "likes"}),
        (update_all, (send, largest), {}),
        (multi_update_all, (dict.fromkeys(by_type, (send, largest)), "max"), {}),
        (multi_update_all, (by_type, sum, lambda nodes: {"h": nodes.data["g"] * 2}), {}),
        *((multi_update_all, (by_type, name), {}) for name in ("sum", "mean", "min", "stack")),
    ]
    for function, arguments, options in calls:
        ours, theirs = (make_heterograph(graph, features) for _ in range(2))
        function(ours, *arguments, **options)
        getattr(theirs, function.__name__)(*arguments, **options)
        for kind in "ab":
            torch.testing.assert_close(dict(ours.nodes[kind].data), dict(theirs.nodes[kind].data))
    with pytest.raises(ValueError, match="several edge types"):
        update_all(ours, send, last)


@pytest.mark.parametrize("name", ["GraphConv", "SAGE mean", "SAGE pool", "SAGE lstm", "GAT", "GIN"])
def test_stock_layers_under_fused(name, graph, features, monkeypatch):
    dgl = import_dgl()
    nn = pytest.importorskip("dgl.nn.pytorch")
    layer = {
        "GraphConv": lambda: nn.GraphConv(3, 4),
        "GAT": lambda: nn.GATConv(3, 4, 2),
        "GIN": lambda: nn.GINConv(torch.nn.Linear(3, 4), "max"),
    }.get(name, lambda: nn.SAGEConv(3, 4, name.split()[1]))().double()
    made, x = dgl.add_self_loop(make("graph", graph, features)), features[0]
    expected = layer(made, x)
    monkeypatch.setattr(dgl.core, "message_passing", None)
    with fused(made):
        assert_same_with_gradients(layer(made, x), expected, [x, *layer.parameters()])
        assert type(pickle.loads(pickle.dumps(made))) is dgl.DGLGraph
    assert type(made) is dgl.DGLGraph


def test_a_residual_in_place_after_a_message_function(graph, features):
    dgl, x = import_dgl(), features[0]
    results = []
    for run in (update_all, dgl.DGLGraph.update_all):
        made = make("graph", graph, features)
        made.ndata["h"] = hidden = x * 2
        run(made, lambda edges: {"m": edges.src["h"].sin()}, dgl.function.sum("m", "out"))
        hidden += made.ndata["out"]
        results.append(hidden)
    assert_same_with_gradients(*results, [x])


def test_as_a_method_of_dgls_graph_whose_edges_change(monkeypatch):
    dgl = import_dgl()
    monkeypatch.setattr(dgl.DGLGraph, "update_all", update_all)
    made, found = dgl.graph(([0], [1])), []
    made.ndata["h"] = torch.tensor([1.0, 2.0])
    for _ in range(2):
        made.update_all(dgl.function.copy_u("h", "m"), dgl.function.sum("m", "out"))
        found.append(made.ndata["out"].tolist())
        made.add_edges([1], [1])
    assert found == [[0, 1], [0, 3]]


@pytest.mark.parametrize("cross_reducer", ["sum", "max", "min", "mean"])
def test_an_extreme_over_a_relation_without_edges(cross_reducer):
    dgl, graphs = import_dgl(), []
    for _ in range(2):
        edges = {("a", "r", "b"): ([0, 1], [0, 1]), ("a", "z", "b"): ([], [])}
        graphs.append(dgl.heterograph(edges, {"a": 2, "b": 2}))
        graphs[-1].nodes["a"].data["h"] = torch.tensor([[-1.0], [2.0]])
    functions = dict.fromkeys("rz", (dgl.function.copy_u("h", "m"), dgl.function.max("m", "out")))
    with fused(graphs[:1]):
        for each in graphs:
            each.multi_update_all(functions, cross_reducer)
    torch.testing.assert_close(*(each.nodes["b"].data["out"] for each in graphs))


@pytest.mark.parametrize(("name", "only_message"), [("max", -5.0), ("min", 5.0)])
def test_an_empty_relation_does_not_count_in_an_extreme(name, only_message):
    dgl = import_dgl()
    edges = {
        ("a", "full", "b"): ([0], [0]),
        ("a", "empty", "b"): ([], []),
        ("a", "to", "c"): ([], []),
    }
    graph = dgl.heterograph(edges, {"a": 1, "b": 2, "c": 1})
    graph.nodes["a"].data["h"] = h = torch.tensor([only_message], requires_grad=True)
    update_all(graph, dgl.function.copy_u("h", "m"), getattr(dgl.function, name)("m", "out"))
    out = graph.ndata["out"]
    assert (out["b"].tolist(), out["c"].tolist()) == ([only_message, 0], [0])
    assert torch.autograd.grad(out["b"].sum() + out["c"].sum(), h)[0].tolist() == [1]


@pytest.mark.parametrize("kind", ["graph", "block"])
@pytest.mark.parametrize("sparse_format", ["csc", "csr", "coo"])
def test_a_graph_in_one_sparse_format(kind, sparse_format, graph, features):
    fn = import_dgl().function
    for method, *arguments in (
        ("update_all", fn.copy_u("h", "m"), fn.max("m", "g")),
        ("update_all", fn.copy_e("w", "m"), fn.sum("m", "g")),
        ("update_all", fn.u_mul_e("h", "w", "m"), fn.mean("m", "g")),
        ("update_all", fn.u_add_v("h", "g", "m"), fn.sum("m", "g")),
        ("update_all", fn.u_add_e("h", "w", "m"), last),
        ("update_all", message, attend),
        ("pull", [3, 1], fn.copy_u("h", "m"), last),
        ("send_and_recv", [7, 9, 30], fn.copy_u("h", "m"), fn.sum("m", "g")),
    ):
        ours, theirs = (
            make(kind, graph, features).formats(sparse_format),
            make(kind, graph, features),
        )
        with fused(ours):
            getattr(ours, method)(*arguments)
        getattr(theirs, method)(*arguments)
        torch.testing.assert_close(ours.dstdata["g"], theirs.dstdata["g"])
        assert ours.formats() == {"created": [sparse_format], "not created": []}


@pytest.mark.parametrize("kind", ["graph", "block", "tensors"])
def test_formulas_are_folded_without_being_built(kind, graph, features, monkeypatch):
    def gated(edges):
        return {"m": torch.sigmoid(edges.dst["g"] + edges.data["w"]) * edges.src["h"]}

    def refuse(*_):
        pytest.fail("an array of messages was built")

    built_in = import_dgl().function
    monkeypatch.setattr(EdgeList, "build", refuse)
    monkeypatch.setattr("bucketing.dgl.functions._send", refuse)
    for send in (gated, built_in.u_sub_v("h", "g", "m"), built_in.u_add_e("h", "w", "m")):
        ours, theirs = (make(own, graph, features) for own in (kind, "graph"))
        update_all(ours, send, built_in.mean("m", "out"))
        theirs.update_all(send, built_in.mean("m", "out"))
        results = [own.dstdata["out"] for own in (ours, theirs)]
        both = [result + sum(0 * each.sum() for each in features) for result in results]
        assert_same_with_gradients(*both, features)
