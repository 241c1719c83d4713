import numpy as np
import pytest

from bucketing_kernels.llvm.loops import CHUNK
from bucketing_kernels.reducers import numpy_formulas
from bucketing_kernels.reducers.contract import OutOfRangeError, Statistic
from bucketing_kernels.reducers.numpy_target import NumpyTarget
from bucketing_kernels.reducers.threaded import sharing
from bucketing_kernels.reducers.threaded.cpu_target import CpuTarget
from bucketing_kernels.reducers.threaded.selection import (
    MOST_COMPARISONS,
    NETWORK_LIMIT,
    SAMPLE,
    build_network,
)

from ... import cases
from ...processes import run_code
from . import reference
from .reference import STATISTICS, awkward_values, check_reduce, graph_of_degrees
from .running import OnTarget, share_small_kernels

THRESHOLDS = (SAMPLE, NETWORK_LIMIT, 2 * CHUNK, 3 * CHUNK)
DEGREES = [*range(1, 19), *(size + step for size in THRESHOLDS for step in (-1, 0, 1)), 5000]


@pytest.fixture(params=[NumpyTarget(), CpuTarget()], ids=["numpy", "numba"])
def target(request, monkeypatch, threads):
    monkeypatch.setattr(sharing, "MIN_SHARE_VALUES", 2000)
    share_small_kernels(monkeypatch)
    monkeypatch.setattr(numpy_formulas, "MAILBOX_VALUES", 30_000)
    threads(3)
    return request.param


@pytest.mark.parametrize("shape", ["power law", "int32", "sorted", "one node", "degree one"])
def test_layouts(target, shape, random, tiny_cpu_tiles):
    for edges in (0, 1, 700):
        index = cases.SHAPES[shape](random, edges)
        for spare in (1, 5000, 2**40):
            reference.check_layout(target, index, int(index.max(initial=0)) + spare)
    reference.check_layout(target, index[:0], 0)


def test_what_is_out_of_range_is_refused(target):
    layout = target.lay_out(np.array([1, 0]), 2)
    for ids in ([0, 2], [-1, 0], [0, 2**32]):
        with pytest.raises(OutOfRangeError):
            target.lay_out(np.array(ids), 2)
        with pytest.raises(OutOfRangeError):
            target.in_slot_order(np.array(ids), layout, 2)
    for ptr in ([1, 3], [0, 2], [0, 4, 3]):
        with pytest.raises(OutOfRangeError):
            target.lay_out_offsets(np.array(ptr), 3)


@pytest.mark.parametrize("statistic", STATISTICS, ids=lambda statistic: statistic.kind)
def test_both_sides_of_every_threshold(target, statistic, random):
    index, nodes = graph_of_degrees(random, DEGREES)
    check_reduce(target, [statistic], index, nodes, awkward_values(random, (len(index), 35), "f4"))
    sources, rows = graph_of_degrees(random, DEGREES)  # Hubs among the sources too.
    check_reduce(
        target, [statistic], index, nodes, awkward_values(random, (rows, 35), "f4"), sources
    )


@pytest.mark.parametrize(("features", "heads", "dtype"), [(1, 1, "f4"), (15, 3, "f8")])
def test_all_at_once_with_weights(target, features, heads, dtype, random):
    (index, nodes), (sources, rows) = (graph_of_degrees(random, DEGREES) for _ in range(2))
    values = awkward_values(random, (rows, features), dtype, is_finite=True)
    weights = random.choice([0.5, -1, 0, 1.25], (len(index), heads)).astype(dtype)
    statistics = [*STATISTICS, Statistic("max"), Statistic("quantile", 1.0)]
    check_reduce(target, statistics, index, nodes, values, sources, weights)


@pytest.mark.parametrize(("features", "heads"), [(41, 1), (100, 1), (101, 1), (40, 2)])
def test_strips_that_leave_lanes_empty(target, features, heads, random):
    (index, nodes), (sources, rows) = (graph_of_degrees(random, DEGREES) for _ in range(2))
    values = awkward_values(random, (rows, features), "f4", is_finite=True)
    weights = random.choice([0.5, -1, 0, 1.25], (len(index), heads)).astype("f4")
    check_reduce(target, [Statistic("sum")], index, nodes, values, sources, weights)


def test_rows_that_are_whole_cache_lines(target, random):
    (index, nodes), (sources, rows) = (graph_of_degrees(random, DEGREES) for _ in range(2))
    values = sharing.aligned_empty((rows, 64), np.dtype("f4"))
    values[:] = awkward_values(random, values.shape, "f4")
    check_reduce(target, [Statistic("max")], index, nodes, values, sources)


@pytest.mark.parametrize(("edges", "features"), [(0, 35), (4, 0)])
def test_nothing_to_reduce(target, edges, features):
    index, values = np.zeros(edges, int), np.ones((edges, features), np.float32)
    for statistic in (Statistic("mean"), Statistic("median")):
        check_reduce(target, [statistic], index, 3, values)
    reference.check_softmax(target, index, 3, values[:, :1])


def reduce(target, statistics, index, values):
    return OnTarget(target, index, int(index.max()) + 1).reduce(statistics, values, saves=False)


def test_the_variance_of_large_close_values(target, random):
    index = np.repeat([0, 1, 2], [2, 700, 9000])
    values = (10_000 + random.integers(2, size=(len(index), 35))).astype(np.float32)
    expected = [values[index == node].astype(float).var(0) for node in range(3)]
    np.testing.assert_allclose(reduce(target, [Statistic("var")], index, values)[0], expected, 1e-5)


PATTERNS = {
    "sorted": np.arange,
    "reversed": lambda count: -np.arange(count),
    "constant": np.ones,
    "organ pipe": lambda count: np.minimum(np.arange(count), np.arange(count)[::-1]),
    "sawtooth": lambda count: np.arange(count) % 31,
}


def test_a_hub_of_regular_patterns(target):
    values = np.column_stack([make(200_001) for make in PATTERNS.values()] * 7).astype(np.float32)
    (median,) = reduce(target, [Statistic("median")], np.zeros(len(values), int), values)
    assert median.tolist() == [np.median(values, axis=0).tolist()]


@pytest.mark.parametrize(("heads", "dtype"), [(1, "f4"), (3, "f8")])
def test_softmax(target, heads, dtype, random):
    index, nodes = graph_of_degrees(random, DEGREES)
    scores = random.normal(size=(len(index), heads)).astype(dtype)
    reference.check_softmax(target, index, nodes, 8 * scores + 1000)
    for special in (-np.inf, -1e30, np.inf, np.nan):
        marked = np.where(random.random(scores.shape) < 0.2, special, scores)
        reference.check_softmax(target, index, nodes, marked)


def test_every_thread_count_gives_the_same_bits(target, random, threads):
    (index, nodes), (sources, rows) = (graph_of_degrees(random, DEGREES) for _ in range(2))
    values, weights = random.normal(size=(rows, 15)), random.normal(size=(len(index), 3))
    statistics = [*STATISTICS, Statistic("max"), Statistic("quantile", 1.0)]
    graph, found = OnTarget(target, index, nodes, sources, rows), set()
    for count in (1, 2, 7):
        threads(count)
        results = graph.reduce(statistics, values, weights)
        arrays = (*results, *graph.backward(results), graph.softmax(weights))
        found.add(b"".join(array.tobytes() for array in arrays))
    assert len(found) == 1


def test_every_network_finds_its_ranks(random):
    network = np.empty((MOST_COMPARISONS, 2), np.int32)
    for length in range(1, NETWORK_LIMIT + 1):
        first, last = np.sort(random.integers(length, size=2)).tolist()
        table = random.integers(length, size=(length, 200))
        expected = np.sort(table, axis=0)
        for pair in network[build_network(length, first, last, 1, network) :]:
            table[pair] = np.sort(table[pair], axis=0)
        np.testing.assert_array_equal(table[first : last + 1], expected[first : last + 1])


def test_no_lane_reads_past_the_end_of_its_array():
    """Vector loads escape Numba's bounds checks, so here the values end at a forbidden page."""
    code = """
        import ctypes, mmap, numpy
        from tests.kernels.reducers import reference
        from bucketing_kernels.reducers.threaded.cpu_target import CpuTarget
        pages = numpy.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), numpy.float32)
        second = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
        print(ctypes.CDLL(None).mprotect(second, mmap.PAGESIZE, 0))
        values = pages[len(pages) // 2 - 4 * 35 : len(pages) // 2].reshape(4, 35)
        values[:] = numpy.random.default_rng(0).normal(size=values.shape)
        for statistic in reference.STATISTICS:
            reference.check_reduce(CpuTarget(), [statistic], numpy.array([1, 0, 1, 1]), 2, values)
    """
    assert run_code(code) == "0"
