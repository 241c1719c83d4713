import ast
import hashlib
import inspect

import numpy as np
import pytest

import bucketing
from bucketing import AST_TYPES, GraphBuilder, Operand, Operation, OpGraph, ast_graph, tree_graph

from ..reference import edges_of


def test_each_occurrence_is_a_node_in_pre_order():
    graph = ast_graph("a = b + b", identifiers=True)
    assert (
        ", ".join(graph.names)
        == "Module, Assign, Name a, Store, BinOp, Name b, Load, Add, Name b, Load"
    )
    assert (graph.src.tolist(), graph.dst.tolist()) == (
        [0, 1, 2, 1, 4, 5, 4, 4, 8],
        list(range(1, 10)),
    )


def test_a_real_module_survives_the_binary_format():
    tree = ast.parse(inspect.getsource(ast))

    def pre_order(node):
        return [
            type(node).__name__,
            *(name for child in ast.iter_child_nodes(node) for name in pre_order(child)),
        ]

    graph = ast_graph(tree)
    back = bucketing.deserialize_graph(bucketing.serialize_graph(graph))
    assert (
        [AST_TYPES[number] for number in back.node_types] == graph.names.tolist() == pre_order(tree)
    )
    assert edges_of(back) == edges_of(graph.replace(names=None))
    with pytest.raises(ValueError, match="cannot hold text names"):
        bucketing.serialize_graph(ast_graph(tree, identifiers=True))


def test_type_numbers_never_change():
    assert ast_graph("x").node_types.tolist() == [1, 28, 55, 59]
    assert (
        hashlib.md5(" ".join(AST_TYPES[:114]).encode()).hexdigest()
        == "d2165fb50cc8b21e30108ffbe3f0ca4b"
    )


def test_source_is_never_run(tmp_path):
    assert "Call" in ast_graph(f"open({str(tmp_path / 'ran')!r}, 'w')").names
    assert not list(tmp_path.iterdir())


def test_any_tree():
    graph = tree_graph(
        (1, [(2, []), (3, [(4, [])])]),
        lambda node: node[1],
        node_type=lambda node: node[0],
        node_features=lambda node: [len(node[1])],
        edge_features=lambda parent, child: [parent[0], child[0]],
    )
    assert edges_of(graph) == [(0, 1), (0, 2), (2, 3)]
    assert (graph.node_types.tolist(), graph.node_features.tolist()) == (
        [1, 2, 3, 4],
        [[2], [0], [1], [0]],
    )
    assert graph.edge_features.tolist() == [[1, 2], [1, 3], [3, 4]]
    assert len(tree_graph(20_000, lambda depth: [depth - 1] * (depth > 0)).nodes) == 20_001
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="its own descendant"):
        tree_graph(loop, iter)


def test_the_builder_checks_its_input():
    builder = GraphBuilder()
    builder.add_node("mine", features=[1, 2])
    with pytest.raises(IndexError, match="no node 1"):
        builder.add_edge(0, 1)
    builder.add_node()
    assert builder.node_data == ["mine", None]
    with pytest.raises(ValueError, match="node 1 lacks features"):
        builder.build()


def test_features_are_copied_when_they_are_given():
    buffer, builder = np.zeros(1, np.float32), GraphBuilder()

    def features(value):
        buffer[0] = value
        return buffer

    for value in (2, 1, 0):
        builder.add_node(features=features(value))
    tree = tree_graph(2, lambda depth: [depth - 1] * (depth > 0), node_features=features)
    assert builder.build().node_features.tolist() == tree.node_features.tolist() == [[2], [1], [0]]
    with pytest.raises(TypeError, match="node_type must be an integer"):
        builder.add_node(node_type=1.7)


OPERANDS = [Operand(name, (2,)) for name in "xabc"]
SPLIT, ADD = (
    Operation("split", "Split", ["x", None], ["a", "b"]),
    Operation("add", "Add", ["a", "b", "a"], ["c"]),
)


def test_an_operator_graph():
    graph = OpGraph(OPERANDS, [ADD, SPLIT], ["x"], ["c"])
    assert (graph.operation("add"), graph.outputs_of("split")) == (ADD, OPERANDS[1:3])
    assert edges_of(graph.dependencies()) == [("split", "add")] * 2
    assert [level.tolist() for level in bucketing.levels(graph)] == [[1], [0]]
    with pytest.raises(TypeError, match="expected a Graph or an OpGraph, got list"):
        bucketing.post_order([ADD])
    with pytest.raises(KeyError, match="no operation 'mul'"):
        graph.operation("mul")


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (Operation("neg", "Neg", ["y"], ["c"]), "'neg' uses the unknown operand 'y'"),
        (Operation("neg", "Neg", ["x"], ["a"]), "'a' has two producers, 'split' and 'neg'"),
        (Operation("neg", "Neg", ["a"], ["x"]), "'x' has two producers"),
        (SPLIT, "two operations are named 'split'"),
    ],
)
def test_inconsistent_operator_graphs(operation, message):
    with pytest.raises(ValueError, match=message):
        OpGraph(OPERANDS, [SPLIT, operation], ["x"])
