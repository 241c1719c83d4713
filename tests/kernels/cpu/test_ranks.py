import numpy as np
import pytest

from bucketing_kernels.cpu.ranks import rank_ids
from bucketing_kernels.cpu.splitters import split_by

DTYPES = [np.int32, np.int64]


def awkward_ids(random, dtype, count):
    """Both ends of the type, neighbours, two tight clusters far apart, and ids spread evenly."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    pools = [
        [low, low + 1, -1, 0, 1, high - 1, high],
        np.arange(40) + high // 2,
        np.arange(40) + low // 3,
        random.integers(low, high, 40),
    ]
    chosen = random.permutation(len(pools))[: random.integers(1, len(pools) + 1)]
    return random.choice(np.concatenate([pools[at] for at in chosen]), count).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_ids_are_split_as_a_plain_search_splits_them(dtype, random):
    for count in range(70):
        splitters, ids = (
            np.sort(awkward_ids(random, dtype, count)),
            awkward_ids(random, dtype, 1100),
        )
        parts = np.searchsorted(splitters, ids, side="right")
        order, offsets = split_by(ids, splitters)
        np.testing.assert_array_equal(order, np.argsort(parts, kind="stable"))
        np.testing.assert_array_equal(np.diff(offsets), np.bincount(parts, minlength=count + 1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_ranks_with_any_number_of_hubs_at_any_id(dtype, random, tiny_cpu_tiles):
    for _ in range(100):
        ids = awkward_ids(random, dtype, random.integers(1, 3000))
        hubs = awkward_ids(random, dtype, random.integers(1, 4))
        ids = np.where(
            random.random(len(ids)) < random.random(), random.choice(hubs, len(ids)), ids
        )
        for own, expected in zip(rank_ids(ids), np.unique(ids, return_inverse=True), strict=True):
            np.testing.assert_array_equal(own, expected)
