"""`fuse` leaves small sums to PyG, and what is small depends on the device."""

import pytest
import torch
from torch.nn import Linear
from torch_geometric import nn

from bucketing.pyg import break_even, fuse, fusion_report


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
@pytest.mark.parametrize("is_large", [False, True])
def test_both_sides_of_the_threshold(place, is_large, gathers):
    edges = {"cpu": 10_000, "cuda": 500_000}[place] - (not is_large)
    x, edge_index = torch.ones(9, 100, device=place), torch.randint(9, (2, edges), device=place)
    out = fuse(nn.SimpleConv())(x, edge_index)
    assert gathers == [True] * is_large
    assert torch.equal(out[:, 0].long(), edge_index[1].bincount())


def test_what_is_large_for_a_cpu_is_small_for_a_gpu():
    places = map(torch.device, ("cpu", "cuda:1"))
    assert [break_even._is_small(10_000_000, place, 1) for place in places] == [False, True]


@pytest.mark.parametrize(
    ("first", "recorded"),
    [(torch.nn.Mish(), [True, False, True]), (torch.nn.Identity(), [True, True, True])],
    ids=["built", "moved to the nodes"],
)
def test_a_layer_that_gains_nothing_needs_a_larger_graph(first, recorded, gathers):
    layer = fuse(nn.EdgeConv(torch.nn.Sequential(first, Linear(20, 10), Linear(10, 10)), "sum"))
    for edges, is_recorded in zip((100_000, 100_000, 400_000), recorded, strict=True):
        gathers.clear()
        layer(torch.ones(9, 10), torch.randint(9, (2, edges)))
        assert bool(gathers) == is_recorded
        assert fusion_report(layer)[""].startswith("aggregation only") or all(recorded)
