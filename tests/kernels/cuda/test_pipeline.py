import re

import numpy as np
import pytest

from bucketing import degree_bucketing, group_edge_by_node_degree
from bucketing_kernels.cuda import pipeline
from bucketing_kernels.cuda.programs import SWEEP, Tuning
from bucketing_kernels.ordering import INT64, Edges

from ... import cases, reference, stand_in
from ...devices import SMALL_TILES, memory_limit, tuned_device


@pytest.fixture
def tuned(use_device):
    return lambda tuning: use_device(tuned_device(tuning))


def boundaries(tuning, *more):
    sizes = (32, tuning.threads, tuning.tile, tuning.single_block_limit, *more)
    return [size + step for size in sizes for step in (-1, 0, 1)]


@pytest.mark.gpu
@pytest.mark.parametrize("edges", boundaries(SMALL_TILES, 3 * 128, 700, 6 * 128, 12 * 128))
def test_both_sides_of_every_boundary(tuned, edges, random):
    tuned(SMALL_TILES)
    for shape in ("power law", "degree one", "one node", "scattered"):
        cases.check_both_functions("cuda", cases.SHAPES[shape](random, edges), random)


@pytest.mark.parametrize("edges", boundaries(Tuning(), 5 * Tuning().tile))
def test_the_shipped_tuning(open_tuned, use_device, edges, random):
    use_device(open_tuned(Tuning()))
    cases.check_both_functions("cuda", cases.power_law(random, edges), random)


@pytest.mark.gpu
@pytest.mark.parametrize("tuning", SWEEP[1:], ids=str)
def test_the_tunings_of_the_sweep(tuned, tuning, random):
    tuned(tuning)
    for edges in (3000, tuning.single_block_limit + 1):
        keys = cases.power_law(random, edges)
        cases.check("cuda", "degree_bucketing", keys[::-1].copy(), keys, keys[:99] + 1)


@pytest.mark.gpu
@pytest.mark.parametrize("edges", [200, 600, 900])
def test_degrees_and_ranges_at_a_digit_boundary(tuned, edges, random):
    tuned(SMALL_TILES)
    for limit in (15, 16, 17, 255, 256, 257):
        keys = np.arange(edges) // limit
        keys[-1] = limit
        cases.check("cuda", "degree_bucketing", None, random.permutation(keys), np.arange(5) * 3)


@pytest.mark.gpu
def test_more_blocks_than_threads(tuned, random):
    tuned(SMALL_TILES).multiprocessors = 50
    cases.check("cuda", "degree_bucketing", None, cases.power_law(random, 20_000), None)


@pytest.mark.gpu
def test_a_grid_with_more_blocks_than_digits(tuned, random):
    tuned(SMALL_TILES).multiprocessors = 70
    cases.check_both_functions("cuda", cases.power_law(random, 400), random)


# In stages there are seven launches, and three for each digit unless one block has all items. Here
# the ids and the degrees have three digits each. Beyond the scratch, the results are allocated.
@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("edges", "launches", "scratch", "waits"), [(100, 1, 1, 1), (600, 2, 1, 1), (2000, 25, 3, 3)]
)
def test_launches_allocations_and_waits(edges, launches, scratch, waits, tuned, cupy, random):
    tuned(SMALL_TILES)
    keys, listed = cupy.asarray(cases.power_law(random, edges)), cupy.asarray([1, 2])
    stand_in.take_log()
    degree_bucketing(None, keys, listed)
    assert stand_in.take_costs() == (launches, scratch + 5, waits)
    group_edge_by_node_degree(keys, keys)
    assert stand_in.take_costs() == (launches, scratch + 7, waits)


@pytest.mark.stand_in
def test_a_million_edges_take_two_launches(cupy, random):
    keys = cupy.asarray(cases.power_law(random, 10**6))
    stand_in.take_log()
    found = degree_bucketing(None, keys)
    assert stand_in.take_costs() == (2, 1 + 5, 1)
    expected = degree_bucketing(None, keys.get(), backend="numpy")
    assert all(map(np.array_equal, map(cupy.asnumpy, found), expected))


@pytest.mark.gpu
def test_too_many_edges_are_refused():
    keys = np.broadcast_to(np.int64(0), 2**31)
    with pytest.raises(ValueError, match=r"up to 2,147,483,647 .* got 2,147,483,648"):
        pipeline.order_edges(Edges(keys, (None,), None, INT64), tuned_device())


@pytest.mark.gpu
@pytest.mark.parametrize("edges", [50, 500, 3000])
def test_out_of_memory_says_how_much_is_needed(edges, tuned, cupy, random):
    tuned(SMALL_TILES)
    keys = cupy.asarray(random.integers(2**62, size=edges))
    with memory_limit(2000), pytest.raises(MemoryError, match="out of GPU memory") as caught:
        group_edge_by_node_degree(keys, keys)
    found = re.search(r"at least (\d+) bytes.* at most (\d+)", str(caught.value).replace(",", ""))
    assert 2000 < int(found[1]) <= int(found[2])
    with memory_limit(int(found[2])):
        groups = group_edge_by_node_degree(keys, keys)
    assert reference.as_lists(groups) == reference.group_edge_by_node_degree(*[keys.get()] * 2)
