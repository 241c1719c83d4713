import numpy as np
import pytest

from bucketing import degree_bucketing, group_edge_by_node_degree
from bucketing_kernels import numpy_backend
from bucketing_kernels.cpu import buckets, packing, partitioned, ranks, scheduler
from bucketing_kernels.jit.compiling import GRAIN

from ... import cases
from ...processes import ROOT, run_python

THRESHOLDS = [ranks.SINGLE_TABLE_LIMIT, scheduler.SERIAL_LIMIT, 2 * GRAIN, 2**20]


def assert_same_as_numpy(function, *arguments):
    """The NumPy backend is the reference at sizes that are too slow for plain Python."""
    ours, theirs = (function(*arguments, backend=backend) for backend in ("numba", "numpy"))
    for own, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(own, expected, strict=True)


@pytest.mark.parametrize("shape", ["power law", "sorted", "scattered"])
@pytest.mark.parametrize("threshold", THRESHOLDS)
def test_both_sides_of_each_size_threshold(threshold, shape, random):
    for edges in (threshold - 1, threshold, threshold + 1):
        keys = cases.SHAPES[shape](random, edges)
        assert_same_as_numpy(degree_bucketing, np.arange(edges), keys)
        assert_same_as_numpy(group_edge_by_node_degree, keys, keys[::-1])


def test_both_sides_of_the_density_threshold(backend, random):
    keys = cases.power_law(random, 400)
    for span in range(4 * 400 + 1023, 4 * 400 + 1027):
        keys[:2] = 0, span - 1
        cases.check(backend, "degree_bucketing", None, keys, None)


@pytest.mark.parametrize("shape", cases.SHAPES)
def test_every_thread_count_gives_the_same_bits(shape, random, threads):
    keys = cases.SHAPES[shape](random, scheduler.SERIAL_LIMIT + 50_001)
    for count in (1, 2, 16):
        threads(count)
        payload, listed = cases.payload(random, keys), cases.listed_nodes(random, keys)
        assert_same_as_numpy(degree_bucketing, payload, keys, listed)


@pytest.mark.parametrize(("bits", "dtype"), [(28, np.uint32), (60, np.uint64)])
def test_a_payload_that_just_fits_a_word_or_just_does_not(bits, dtype, tiny_cpu_tiles):
    keys = np.arange(128) * 37 % 128
    for top, fits in ((2**bits - 1, True), (2**bits, False)):
        payload = np.zeros(128, np.int64) - 9
        payload[-1] += top
        packed = packing.pack(keys, 0, 4, 8, payload)
        assert (packed.words.dtype == dtype and packed.left_out is None) == fits
        cases.check("numba", "degree_bucketing", payload, keys, None)


@pytest.mark.parametrize("degree", [2**31 - 1, 2**31, 2**40])
def test_a_state_holds_a_degree_of_billions(degree):
    states = buckets.listed_states(np.array([0]), 0, 1, degree).reshape(1, 1)
    states += np.array(buckets.EDGE * (degree - 3)).astype(states.dtype)
    words, offsets = np.zeros(3, np.uint32), np.array([[0, 3], [3, 3]])
    partitioned._count(words, offsets, (0, 1), (0, 1), states, np.zeros(8, np.uint8))
    assert states.tolist() == [[buckets.EDGE * degree + buckets.LISTED]]


def test_the_kernels_agree_on_wide_states(tiny_cpu_tiles, monkeypatch, random):
    wide = buckets.state_dtype(2**31)
    monkeypatch.setattr(buckets, "state_dtype", lambda edges: wide)
    monkeypatch.setattr(ranks, "index_dtype", lambda count: np.int64)
    for shape in ("one hub", "sorted", "scattered"):
        cases.check_both_functions("numba", cases.SHAPES[shape](random, 900), random)


def test_numpy_backend_when_rank_and_position_outgrow_a_word(monkeypatch, random):
    monkeypatch.setattr(numpy_backend, "WORD_BITS", 8)
    cases.check_both_functions("numpy", cases.power_law(random, 900), random)


@pytest.mark.needs_dev_tools
def test_no_kernel_indexes_out_of_bounds():
    tests = ROOT / "tests"
    files = [tests / "test_engine.py", tests / "files" / "text" / "test_scanning.py", __file__]
    files += [tests / "kernels" / "text", tests / "kernels" / "cpu" / "test_ranks.py"]
    # A cache of its own, or the two modes would keep replacing each other's files.
    environment = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(ROOT / "build" / "boundscheck")}
    environment["NUMBA_OPT"] = "0"  # It compiles sooner, and checks the same indices.
    chosen = "numba and not dgl or strings or scanning or test_ranks"
    finished = run_python("-m", "pytest", "-q", *files, "-k", chosen, environment=environment)
    assert finished.returncode == 0, finished.stdout
