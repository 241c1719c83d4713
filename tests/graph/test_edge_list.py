import dataclasses

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch

from bucketing import Graph

from ..reference import edges_of


def test_nodes_are_declared_or_those_that_occur():
    assert Graph([5, -2], [2**62, 5]).nodes.tolist() == [-2, 5, 2**62]
    assert Graph([1], [2], 4).nodes.tolist() == [0, 1, 2, 3]
    assert Graph([1], [2], [9, 2, 1, 2]).nodes.tolist() == [1, 2, 9]
    assert Graph([], []).nodes.tolist() == []


@pytest.mark.parametrize("edges", [50, 600_000])
@pytest.mark.parametrize("step", [1, 3, -(2**40)])
def test_positions_index_the_nodes(edges, step, random):
    graph = Graph(*random.integers(1, 30, (2, edges)) * step, np.arange(31) * step)
    np.testing.assert_array_equal(graph.nodes[np.stack(graph.positions())], [graph.src, graph.dst])


def test_a_graph_is_immutable_and_leaves_its_input_writable():
    src = np.array([0, 1])
    graph = Graph(src, src)
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph.src = src
    assert src.flags.writeable
    assert not any(array.flags.writeable for array in (graph.src, graph.dst, graph.nodes))


def test_each_side_of_a_two_mode_graph_has_its_own_nodes():
    graph = Graph([0, 1], [4, 0], 5, src_nodes=3)
    assert (len(graph.nodes), len(graph.reversed().nodes)) == (5, 3)
    assert edges_of(graph.reversed()) == [(4, 0), (0, 1)]
    with pytest.raises(ValueError, match="two-mode"):
        graph.undirected()


def test_undirected_appends_reverses_but_not_of_loops():
    graph = Graph([0, 1, 2], [1, 1, 0], edge_features=[10, 11, 12]).undirected()
    assert edges_of(graph) == [(0, 1), (1, 1), (2, 0), (1, 0), (0, 2)]
    assert graph.edge_features.tolist() == [10, 11, 12, 10, 12]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dst": [1]}, "src has 2 entries but dst has 1"),
        ({"nodes": 2}, "edge 1 has dst 2, which is not among the 2 declared nodes"),
        ({"nodes": [0, 2, 5]}, "edge 1 has src 1"),
        ({"nodes": -1}, "negative"),
        ({"nodes": 3, "names": ["a"]}, "names has 1 rows for 3 nodes"),
        ({"edge_features": np.ones((3, 2))}, "edge_features has 3 rows for 2 edges"),
    ],
)
def test_inconsistent_graphs(arguments, message):
    with pytest.raises(ValueError, match=message):
        Graph(**{"src": [0, 1], "dst": [1, 2]} | arguments)


def test_from_scipy():
    square = Graph.from_scipy(scipy.sparse.csr_array(([5, 0], ([0, 1], [1, 0])), (3, 3)))
    assert (edges_of(square), len(square.nodes), square.two_mode) == ([(0, 1), (1, 0)], 3, False)
    wide = Graph.from_scipy(scipy.sparse.csc_matrix(([1], ([1], [3])), (2, 4)))
    assert (edges_of(wide), len(wide.src_nodes), len(wide.nodes)) == ([(1, 3)], 2, 4)


def test_from_networkx():
    multi = nx.MultiDiGraph([(5, 2), (5, 2)])
    multi.add_node(9)
    graph = Graph.from_networkx(multi)
    assert (edges_of(graph), graph.nodes.tolist()) == ([(5, 2), (5, 2)], [2, 5, 9])
    grid = nx.grid_2d_graph(2, 3)
    assert sorted(edges_of(Graph.from_networkx(grid))) == sorted(grid.to_directed().edges)


def test_from_edge_index():
    edge_index = torch.tensor([[0, 1, 1], [1, 0, 3]])
    graph = Graph.from_edge_index(edge_index, (2, 5))
    assert (edges_of(graph), len(graph.nodes)) == ([(0, 1), (1, 0), (1, 3)], 5)
    with pytest.raises(ValueError, match="transpose"):
        Graph.from_edge_index(edge_index.T)
