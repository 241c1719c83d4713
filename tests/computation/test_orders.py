import networkx as nx
import numpy as np
import pytest

from bucketing import CycleError, Graph, levels, post_order

from ..reference import as_lists


def test_a_diamond():
    assert as_lists(levels(Graph([0, 0, 1, 2], [1, 2, 3, 3]))) == [[0], [1, 2], [3]]
    assert (list(levels(Graph([], []))), post_order(Graph([], [])).tolist()) == ([], [])


def test_control_flow(control_flow):
    graph = control_flow.build()
    named = [" ".join(graph.names[level]) for level in levels(graph)]
    assert named == ["entry 5", "1", "2", "3 4", "6", "7", "exit"]
    assert " ".join(graph.names[post_order(graph)]) == "exit 7 6 3 4 2 1 entry 5"
    control_flow.add_edge(6, 3)
    with pytest.raises(CycleError, match=r"3 \(3\) -> 6 \(6\) -> 3 \(3\)"):
        levels(control_flow.build())
    assert sorted(post_order(control_flow.build())) == list(range(9))


@pytest.mark.parametrize("step", [1, 3, -(2**50)])
def test_agrees_with_networkx(step, random):
    for _ in range(30):
        count = random.integers(1, 40)
        pairs, ids = random.integers(count, size=(2, 2 * count)), random.permutation(count) * step
        for ends in (pairs, np.sort(pairs[:, pairs[0] != pairs[1]], axis=0)):
            graph, theirs = Graph(*ids[ends], ids), nx.MultiDiGraph()
            theirs.add_nodes_from(sorted(ids.tolist()))
            theirs.add_edges_from(ids[ends].T.tolist())
            assert post_order(graph).tolist() == list(nx.dfs_postorder_nodes(theirs))
            if nx.is_directed_acyclic_graph(theirs):
                assert as_lists(levels(graph)) == list(
                    map(sorted, nx.topological_generations(theirs))
                )
            else:
                with pytest.raises(CycleError) as caught:
                    levels(graph)
                assert nx.is_path(theirs, caught.value.nodes * 2)


def test_a_chain_of_a_million(random):
    nodes = random.permutation(10**6)
    chain = Graph(np.append(-1, nodes[:-1]), nodes)
    found = levels(chain)
    assert (len(found), found[-1].tolist(), as_lists(found[1:3])) == (
        10**6 + 1,
        [nodes[-1]],
        [[nodes[0]], [nodes[1]]],
    )
    np.testing.assert_array_equal(post_order(chain), np.append(nodes[::-1], -1))
    with pytest.raises(CycleError, match=r"\(999,988 more\)"):
        levels(Graph(nodes, np.roll(nodes, 1)))
