import pytest
import torch

from bucketing import Schedule, reducers
from bucketing.dgl import TensorGraph, update_all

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
        ((message, built_in.sum("m", "g")), {}, "'sum' needs a DGL graph"),
        ((built_in.copy_e("w", "m"), last), {}, "'copy_e' needs a DGL graph"),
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
