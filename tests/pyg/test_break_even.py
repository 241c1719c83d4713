"""`fuse` leaves small sums to PyG, and what is small depends on the device."""

import pytest
import torch
from torch_geometric import nn

from bucketing.pyg import fuse, fusion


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
    assert [fusion._is_small(10_000_000, place) for place in places] == [False, True]
