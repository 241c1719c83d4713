import re

import numpy as np
import pytest

from bucketing import degree_bucketing, group_edge_by_node_degree
from bucketing_kernels.cuda import pipeline
from bucketing_kernels.cuda.programs import SWEEP, Tuning
from bucketing_kernels.ordering import INT64, Edges

from ... import cases
from ...emulator import SMALL_TILES, EmulatedDevice


@pytest.fixture
def tuned(open_tuned, use_device):
    return lambda tuning: use_device(open_tuned(tuning))


def boundaries(tuning, *more):
    sizes = (32, tuning.threads, tuning.tile, tuning.single_block_limit, *more)
    return [size + step for size in sizes for step in (-1, 0, 1)]


@pytest.mark.parametrize("edges", boundaries(SMALL_TILES, 3 * 128, 700, 6 * 128, 12 * 128))
def test_both_sides_of_every_boundary(tuned, edges, random):
    tuned(SMALL_TILES)
    for shape in ("power law", "degree one", "one node", "scattered"):
        cases.check_both_functions("cuda", cases.SHAPES[shape](random, edges), random)


@pytest.mark.parametrize("edges", boundaries(Tuning(), 5 * Tuning().tile))
def test_the_shipped_tuning(tuned, edges, random):
    tuned(Tuning())
    cases.check_both_functions("cuda", cases.power_law(random, edges), random)


@pytest.mark.parametrize("tuning", SWEEP[1:], ids=str)
def test_the_tunings_of_the_sweep(tuned, tuning, random):
    tuned(tuning)
    for edges in (3000, tuning.single_block_limit + 1):
        keys = cases.power_law(random, edges)
        cases.check("cuda", "degree_bucketing", keys[::-1].copy(), keys, keys[:99] + 1)


@pytest.mark.parametrize("edges", [200, 600, 900])
def test_degrees_and_ranges_at_a_digit_boundary(tuned, edges, random):
    tuned(SMALL_TILES)
    for limit in (15, 16, 17, 255, 256, 257):
        keys = np.arange(edges) // limit
        keys[-1] = limit
        cases.check("cuda", "degree_bucketing", None, random.permutation(keys), np.arange(5) * 3)


def test_more_blocks_than_threads(use_device, random):
    use_device(EmulatedDevice()).multiprocessors = 50
    cases.check("cuda", "degree_bucketing", None, cases.power_law(random, 20_000), None)


def test_a_grid_with_more_blocks_than_digits(use_device, random):
    use_device(EmulatedDevice()).multiprocessors = 70
    cases.check_both_functions("cuda", cases.power_law(random, 400), random)


# In stages there are seven launches, and three for each digit unless one block has all items. Here
# the ids and the degrees have three digits each. Beyond the scratch, the results are allocated.
@pytest.mark.parametrize(
    ("edges", "launches", "scratch", "waits"), [(100, 1, 1, 1), (600, 2, 1, 1), (2000, 25, 3, 3)]
)
def test_launches_allocations_and_waits(edges, launches, scratch, waits, use_device, random):
    device, keys = use_device(EmulatedDevice()), cases.power_law(random, edges)
    degree_bucketing(None, keys, [1, 2], backend="cuda")
    assert device.take_costs() == (launches, scratch + 5, waits)
    group_edge_by_node_degree(keys, keys, backend="cuda")
    assert device.take_costs() == (launches, scratch + 7, waits)


def test_a_million_edges_take_two_launches(use_device, random):
    device, keys = use_device(EmulatedDevice(Tuning())), cases.power_law(random, 10**6)
    found = degree_bucketing(None, keys, backend="cuda")
    assert device.take_costs() == (2, 1 + 5, 1)
    assert all(map(np.array_equal, found, degree_bucketing(None, keys, backend="numpy")))


def test_the_command_on_a_real_graph(use_device, command, data):
    device = use_device(EmulatedDevice(Tuning()))
    path = data / "edges" / "soc-Slashdot0902.txt.gz"
    output, error = command("schedule", path, "--backend", "cuda")
    assert error == 0
    assert re.search(r"\b431 buckets|[Bb]uckets\W+431\b", output)
    assert "order_in_grid" in device.log


def test_too_many_edges_are_refused():
    keys = np.broadcast_to(np.int64(0), 2**31)
    with pytest.raises(ValueError, match=r"up to 2,147,483,647 .* got 2,147,483,648"):
        pipeline.order_edges(Edges(keys, (None,), None, INT64), EmulatedDevice())


@pytest.mark.parametrize("edges", [50, 500, 3000])
def test_out_of_memory_says_how_much_is_needed(edges, use_device, random):
    keys = random.integers(2**62, size=edges)
    use_device(EmulatedDevice(memory=2000))
    with pytest.raises(MemoryError, match="out of GPU memory") as caught:
        group_edge_by_node_degree(keys, keys, backend="cuda")
    found = re.search(r"at least (\d+) bytes.* at most (\d+)", str(caught.value).replace(",", ""))
    assert 2000 < int(found[1]) <= int(found[2])
    use_device(EmulatedDevice(memory=int(found[2])))
    cases.check("cuda", "group_edge_by_node_degree", keys, keys, None)
