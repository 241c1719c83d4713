import numpy as np
import pytest

from bucketing import Graph

from ..reference import edges_of


@pytest.mark.parametrize(
    "ids",
    [np.arange(9), np.int32([-(2**31), 2**31 - 1, 0]), np.array([-(2**63), 2**63 - 1, 0, 2**32])],
)
@pytest.mark.parametrize("edges", [0, 1, 200])
def test_the_first_of_each_edge_is_kept(ids, edges, random):
    graph = Graph(*random.choice(ids, (2, edges)), edge_features=np.arange(edges))
    firsts = {}
    for number, edge in enumerate(edges_of(graph)):
        firsts.setdefault(edge, number)
    once = graph.deduplicated()
    assert list(zip(edges_of(once), once.edge_features, strict=True)) == list(firsts.items())
