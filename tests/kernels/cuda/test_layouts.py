import numpy as np
import pytest

from bucketing_kernels.cuda.programs import Tuning

from ... import cases
from ...devices import memory_limit, tuned_device
from ..reducers.reference import check_layout
from .through_host import CountingCosts, ThroughHost

ONE_BLOCK, ONE_KERNEL, STAGES = 200, 600, 2000


@pytest.fixture
def target():
    return ThroughHost(tuned_device())


def assertion(text):
    return pytest.raises(RuntimeError, match=f"device assertion: .*{text}")


@pytest.mark.gpu
@pytest.mark.parametrize("edges", [0, 1, 127, 128, 129, 300, 301, 700, 701, 2000])
def test_layouts(target, edges, random):
    for shape in ("power law", "int32", "degree one", "one node", "one hub", "distinct degrees"):
        index = cases.SHAPES[shape](random, edges)
        for idle in (0, 3 * edges + 1):
            num_nodes = int(index.max(initial=-1)) + 1 + idle
            check_layout(target, index, num_nodes)
            check_layout(target, np.sort(index) + idle // 2, num_nodes)


@pytest.mark.parametrize("edges", [3000, 20_000])
def test_the_shipped_tuning(open_tuned, edges, random):
    index = cases.power_law(random, edges)
    for tuning in (Tuning(), Tuning(single_kernel_limit=16384)):
        check_layout(ThroughHost(open_tuned(tuning)), index, edges)
    check_layout(ThroughHost(open_tuned(Tuning())), np.sort(index), edges)


@pytest.mark.gpu
@pytest.mark.parametrize("edges", [ONE_BLOCK, ONE_KERNEL, STAGES])
@pytest.mark.parametrize("num_nodes", [2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**63 - 1])
def test_memory_follows_the_edges(target, edges, num_nodes, random):
    pool = np.append(random.integers(num_nodes, size=50), [0, num_nodes - 1])
    with memory_limit(108 * edges + 5000):  # With the index.
        check_layout(target, random.choice(pool, edges), num_nodes)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("num_nodes", [50, 2**40])
def test_ids_in_slot_order(target, dtype, num_nodes, random):
    ids = random.integers(9, size=500, dtype=dtype)
    layout = target.lay_out(random.integers(50, size=500), num_nodes)
    expected = ids[layout.edges].astype(layout.edges.dtype)
    np.testing.assert_array_equal(target.in_slot_order(ids, layout, 9), expected, strict=True)


@pytest.mark.stand_in
@pytest.mark.parametrize("edges", [1, ONE_BLOCK, ONE_KERNEL, STAGES])
@pytest.mark.parametrize("wrong", [-1, 10, 2**32, 2**32 + 3, -(2**63), 2**63 - 1])
def test_a_bad_id_is_a_device_assertion(target, edges, wrong, random):
    index = random.integers(10, size=edges)
    layout = target.lay_out(index, 10)
    index[random.integers(edges)] = wrong
    with assertion("not below num_nodes"):
        target.lay_out(index, 10)
    with assertion("gather holds a row"):
        target.in_slot_order(index, layout, 10)


@pytest.mark.stand_in
def test_edges_without_nodes_are_a_device_assertion(target):
    with assertion("not below num_nodes"):
        target.lay_out(np.zeros(3, int), 0)


@pytest.mark.stand_in
@pytest.mark.parametrize("edges", [5, STAGES])
def test_bad_offsets_are_a_device_assertion(target, edges):
    for ptr in ([1, edges], [0, edges - 1], [0], [0, 4, 3, edges], [0, 2**32 + 1, edges]):
        with assertion("ptr must"):
            target.lay_out_offsets(np.array(ptr), edges)


# In stages there are seven launches, and three for each of two digits of the ids. The sort of the
# 99 nodes fits one block, which takes two launches for each of three digits of the edge count.
@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("edges", "launches"), [(ONE_BLOCK, 1), (ONE_KERNEL, 2), (STAGES, 7 + 3 * 2 + 2 * 3)]
)
def test_launches_allocations_and_waits(edges, launches, random):
    target, index = CountingCosts(tuned_device()), random.integers(99, size=edges)
    layout = target.lay_out(index, 99)
    assert target.take_costs() == (launches, 3 + 1, 0)
    target.lay_out_offsets(np.array([0, 3, edges]), edges)
    assert target.take_costs() == (min(launches, 2), 3 + 1, 0)
    target.receivers(layout)
    assert target.take_costs() == (1, 1, 0)
    target.in_slot_order(index, layout, 99)
    assert target.take_costs() == (1, 1, 0)


@pytest.mark.stand_in
def test_a_million_edges_take_two_launches(random):
    target, index = CountingCosts(tuned_device(Tuning())), cases.power_law(random, 10**6)
    layout = target.lay_out(index, 200_000)
    assert np.array_equal(layout.edges, np.lexsort((index, np.bincount(index)[index])))
    assert target.take_costs() == (2, 3 + 1, 0)
