"""The shipped reducers' kernels against a loop over nodes."""

import numpy as np
import pytest

from bucketing import Schedule, reducers
from bucketing.reducing.kernel_calls import IndexArrays
from bucketing_kernels.cuda.programs import Tuning
from bucketing_kernels.reducers.contract import Statistic

from ...devices import SMALL_TILES, memory_limit, tuned_device
from ..reducers import reference
from ..reducers.reference import STATISTICS, awkward_values, check_reduce, graph_of_degrees
from ..reducers.running import OnTarget
from .through_host import CountingCosts, ThroughHost, map_arrays

pytestmark = pytest.mark.gpu

SUM, MEAN, MIN, MAX, VAR, STD, MEDIAN = STATISTICS[:7]
DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def around_thresholds(tuning):
    """Degrees on both sides of every change of network, tier, number of chunks and of passes."""
    chunk, second = tuning.fold_chunk, tuning.fold_chunk * tuning.fold_fan_in
    limits = {2, 4, 8, 16, 32, 2 * chunk, 3 * chunk, 2 * second}
    limits |= {32 * lanes for lanes in (2, 4, 8, 16) if 16 * lanes < tuning.rank_chunk}
    limits |= {2 * tuning.rank_chunk, 3 * tuning.rank_chunk}
    if tuning is SMALL_TILES:
        limits.add(2 * second * tuning.fold_fan_in)
    return sorted({limit + step for limit in limits for step in (-1, 0, 1)})


def graph_with_hubs(random, tuning):
    """An index, its number of nodes, and a gather whose sources have the same degrees."""
    index, num_nodes = graph_of_degrees(random, around_thresholds(tuning))
    return index, num_nodes, random.permutation(index)


@pytest.fixture
def target():
    return ThroughHost(tuned_device())


@DTYPES
@pytest.mark.parametrize("statistic", STATISTICS, ids=lambda statistic: statistic.kind)
def test_each_statistic(target, statistic, dtype, random):
    index, num_nodes, gather = graph_with_hubs(random, SMALL_TILES)
    for features in (4, 5):
        values = awkward_values(random, (len(index), features), dtype)
        check_reduce(target, [statistic], index, num_nodes, values)
        check_reduce(target, [statistic], index, num_nodes, values[:num_nodes], gather)


@DTYPES
@pytest.mark.parametrize(("features", "heads"), [(1, 1), (6, 3), (8, 2), (7, 1), (132, 1)])
def test_weights(target, features, heads, dtype, random):
    index, num_nodes = graph_of_degrees(random, [1, 2, 7, 8, 33, 41, 70])
    weights = random.choice([-1.5, 0, 0.3, 1], (len(index), heads)).astype(dtype)
    values = awkward_values(random, (len(index), features), dtype, is_finite=True)
    gather = random.permutation(index)
    check_reduce(target, STATISTICS, index, num_nodes, values, None, weights)
    for statistics in (STATISTICS, [SUM], [MEAN], [MAX]):
        check_reduce(target, statistics, index, num_nodes, values[:num_nodes], gather, weights)


def test_the_shipped_tuning(open_tuned, random):
    target = ThroughHost(open_tuned(Tuning()))
    index, num_nodes, gather = graph_with_hubs(random, Tuning())
    values = awkward_values(random, (len(index), 4), np.float32)
    check_reduce(target, STATISTICS, index, num_nodes, values)
    check_reduce(target, [SUM], index, num_nodes, values[:num_nodes], gather)
    reference.check_softmax(target, index, num_nodes, values[:, :2].copy())


@DTYPES
@pytest.mark.parametrize("share_of_zeros", [0.3, 0.9])
def test_ranks_among_many_equal_messages(open_tuned, share_of_zeros, dtype, random):
    index, num_nodes = graph_of_degrees(random, [33, 64, 65, 129, 500, 513, 1023, 1024, 4100])
    values = random.normal(size=(len(index), 3)).astype(dtype)
    values[random.random(values.shape) < share_of_zeros] = 0
    statistics = [*STATISTICS[6:-1], Statistic("topk_sum", 400)]
    check_reduce(ThroughHost(open_tuned(Tuning())), statistics, index, num_nodes, values)


def test_settings_at_their_limits_and_many_statistics(target, random):
    statistics = [Statistic("quantile", share) for share in (0, 0.1, 0.5, 0.9, 1)]
    statistics += [Statistic("topk_sum", count) for count in (1, 33, 2.0**40)]
    statistics += [Statistic("trimmed_mean", share) for share in (0, 0.499)] + [MAX, SUM] * 5
    index, num_nodes = graph_of_degrees(random, [1, 2, 5, 32, 33, 41, 70])
    values = awkward_values(random, (len(index), 4), np.float32)
    check_reduce(target, statistics, index, num_nodes, values)


@DTYPES
def test_mailboxes_of_one_value(target, dtype, random):
    index, num_nodes = graph_of_degrees(random, [1, 4, 32, 33, 41, 70])
    largest = np.finfo(dtype).max / 128
    values = np.tile(np.array([np.nan, np.inf, -np.inf, -0.0, largest], dtype), (len(index), 1))
    for statistic in STATISTICS[:4] + STATISTICS[6:-1]:
        check_reduce(target, [statistic], index, num_nodes, values)
    check_reduce(target, [STD, VAR], index, num_nodes, np.full((len(index), 1), 0.1, dtype))


def test_variance_far_from_zero(random):
    target = ThroughHost(tuned_device(Tuning()))
    index, num_nodes = graph_of_degrees(random, [2, 3, 100, 127, 20_000])
    values = (10_000 + random.integers(2, size=(len(index), 4))).astype(np.float32)
    (found,) = OnTarget(target, index, num_nodes).reduce([VAR], values)
    for node in np.unique(index):
        np.testing.assert_allclose(found[node], values[index == node].astype(float).var(0), 1e-5)


def test_an_unused_edge_gets_nothing_from_an_infinite_gradient(target):
    graph = OnTarget(target, np.zeros(3, int), 1)
    graph.reduce([MAX], np.array([[1.0], [3], [2]]), np.ones((3, 1)))
    gradients = graph.backward([np.full((1, 1), np.inf)])
    assert [each.ravel().tolist() for each in gradients] == [[0, np.inf, 0]] * 2


@pytest.mark.parametrize(
    ("edges", "num_nodes", "features"), [(0, 0, 4), (0, 3, 4), (90, 1, 0), (0, 3, 0)]
)
def test_empty_arrays(target, edges, num_nodes, features):
    index, values = np.zeros(edges, int), np.ones((edges, features))
    for statistics in (STATISTICS, [MEDIAN]):
        check_reduce(target, statistics, index, num_nodes, values, None, np.ones((edges, 1)))
        check_reduce(target, statistics, index, num_nodes, np.ones((2, features)), index)
    reference.check_softmax(target, index, num_nodes, values)


def test_both_passes_take_a_denormal_for_zero(target):
    graph = OnTarget(target, np.zeros(6, int), 1)
    graph.reduce([Statistic("topk_sum", 2)], np.float32([1, 1e-40, 0, 0, 0, 0])[:, None])
    assert graph.backward([np.ones((1, 1), np.float32)])[0].sum() == 2


def test_the_bits_do_not_depend_on_an_address(cupy, random):
    schedule, values = Schedule(cupy.arange(40), 40), random.normal(size=(40, 64)).astype("f4")
    shifted = cupy.empty(values.size + 1, "f4")[1:].reshape(values.shape)
    shifted.set(values)
    sums = [
        schedule.reduce(reducers.sum, rows, message=lambda rows: rows.sum(-1)).get().tobytes()
        for rows in (cupy.asarray(values), shifted)
    ]
    assert sums[0] == sums[1]


def test_values_that_are_not_aligned(target, cupy, monkeypatch, random):
    def adopt_after_one_item(array, keeps_strides=False):
        if isinstance(array, cupy.ndarray):
            return array
        shifted = cupy.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
        shifted.set(np.ascontiguousarray(array))
        return shifted

    monkeypatch.setattr(target.device, "adopt", adopt_after_one_item)
    index, num_nodes = graph_of_degrees(random, [1, 9])
    check_reduce(target, [SUM], index, num_nodes, random.normal(size=(10, 4)).astype(np.float32))


@DTYPES
@pytest.mark.parametrize("heads", [1, 4])
def test_softmax(target, heads, dtype, random):
    index, num_nodes, _ = graph_with_hubs(random, SMALL_TILES)
    scores = awkward_values(random, (len(index), heads), dtype)
    reference.check_softmax(target, index, num_nodes, scores)
    scores[:, 0] = np.where(random.random(len(index)) < 0.7, -np.inf, 1000 + scores[:, 0])
    reference.check_softmax(target, index, num_nodes, scores)


def test_softmax_among_more_nodes_than_int32_counts(cupy, random):
    index, _ = graph_of_degrees(random, [1, 5, 40])
    scores = random.normal(size=(len(index), 2))
    schedule = Schedule(cupy.asarray(index << 32), 2**40)
    shares = schedule.group_apply(reducers.softmax, cupy.asarray(scores)).get()
    totals = np.zeros((index.max() + 1, 2))
    np.add.at(totals, index, np.exp(scores))
    np.testing.assert_allclose(shares, np.exp(scores) / totals[index])


def training_step(target, statistics, index, num_nodes, gather, values, weights, note=lambda: None):
    """Every result of both passes. `note` is called before and after each."""
    graph = OnTarget(target, index, num_nodes, gather, num_nodes)
    note()
    results = graph.reduce(statistics, values, weights)
    note()
    gradients = graph.backward(results)
    note()
    shares = graph.softmax(weights)
    note()
    of_scores = graph.softmax_backward(weights)
    note()
    return [*results, *gradients, shares, of_scores]


@pytest.mark.parametrize(("forward", "backward"), [(np.int64, np.int32), (np.int32, np.int64)])
def test_layouts_of_int64_give_the_same_bits(target, forward, backward, random):
    index, num_nodes, gather = graph_with_hubs(random, SMALL_TILES)
    values = random.normal(size=(num_nodes, 4))

    def step(forward, backward):
        graph = OnTarget(target, index, num_nodes, gather, num_nodes)
        by_node, by_source = graph.index_arrays[:4], graph.index_arrays[4:]
        graph.index_arrays = IndexArrays(*map(forward, by_node), *map(backward, by_source))
        results = graph.reduce(STATISTICS, values)
        return [*results, *graph.backward(results)]

    np.testing.assert_array_equal(step(forward, backward), step(np.int32, np.int32))


def test_the_bits_depend_on_neither_timing_nor_the_gpu(random):
    index, num_nodes, gather = graph_with_hubs(random, SMALL_TILES)
    values, weights = random.normal(size=(num_nodes, 4)), random.normal(size=(len(index), 2))
    device, runs = tuned_device(), []
    for device.multiprocessors in (1, 3, 3):
        step = training_step(
            ThroughHost(device), STATISTICS, index, num_nodes, gather, values, weights
        )
        runs.append(map_arrays(np.ndarray.tobytes, step))
    assert runs[0] == runs[1] == runs[2]


# A fold clears the degrees, and takes two passes or more: its last fills the nodes without edges.
# It allocates each output, and scratch for the degrees and the hubs. A map is one launch.
@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("edges", "passes", "rank_launches"), [(100, 2, 2), (10_000, 2, 4), (20_000, 3, 4)]
)
def test_launches_allocations_and_waits(edges, passes, rank_launches, random):
    target, index = CountingCosts(tuned_device(Tuning())), random.integers(99, size=edges)
    values, weights = np.ones((99, 4), np.float32), np.ones((edges, 1), np.float32)
    has_hubs = int(edges > 100)
    for statistics, forward in (
        ([SUM], (1 + passes, 2, 0)),
        ([MEAN, MIN, MAX, STD], (1 + passes, 9 + has_hubs, 0)),
        ([MEDIAN], (rank_launches + 2, 3 + has_hubs, 0)),
    ):
        costs = []

        def note(costs=costs):
            costs.append(target.take_costs())

        training_step(target, statistics, index, 99, index, values, weights, note)
        backward, softmax = (2 + passes, 3, 0), (2 + passes, 4, 0)
        assert costs[1:] == [forward, backward, softmax, (3 + passes, 4, 0)]


def test_nothing_has_the_size_of_edges_by_features(random):
    index, values = random.integers(9, size=5000), np.ones((9, 64), np.float32)
    target, weights = ThroughHost(tuned_device(Tuning())), np.ones((len(index), 1), np.float32)
    with memory_limit(len(index) * values[0].nbytes):
        step = training_step(target, [SUM, MEDIAN], index, 9, index, values, weights)
    assert step[0][:, 0].tolist() == np.bincount(index).tolist()
