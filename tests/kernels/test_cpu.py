import numpy as np
import pytest

from bucketing import degree_bucketing, group_edge_by_node_degree
from bucketing_kernels import numpy_backend
from bucketing_kernels.cpu import buckets, packing, ranks, scheduler
from bucketing_kernels.jit.compiling import GRAIN
from bucketing_kernels.text import strings

from .. import cases
from ..processes import ROOT, run_python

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


def test_the_counters_for_more_than_two_billion_edges(tiny_cpu_tiles, monkeypatch, random):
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
    cache = ROOT / "build" / "numba-boundscheck"  # Numba's cache does not tell the two modes apart.
    finished = run_python(
        *(
            "-m",
            "pytest",
            "-q",
            ROOT / "tests" / "test_engine.py",
            ROOT / "tests" / "files" / "test_scanning.py",
            __file__,
            "-k",
            "numba and not dgl or strings or scanning",
        ),
        environment={"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(cache)},
    )
    assert finished.returncode == 0, finished.stdout


@pytest.mark.parametrize("collide", [False, True])
def test_strings_are_numbered_by_first_appearance(collide, random, monkeypatch):
    if collide:
        hashed = strings._hash
        monkeypatch.setattr(strings, "_hash", lambda *arguments: hashed(*arguments) & np.uint64(3))
    pool = [bytes(random.choice([0, 1, 255], length).tolist()) for length in [*range(26)] * 9]
    table, expected = strings.StringTable(), {}
    for count in (1, 7, 300, 0, 900):
        batch, known = (
            [pool[index] for index in random.integers(len(pool), size=count)],
            len(expected),
        )
        offsets = np.cumsum([0, *map(len, batch)])
        codes, new = table.add(offsets, np.frombuffer(b"".join(batch), np.uint8))
        assert codes.tolist() == [expected.setdefault(name, len(expected)) for name in batch]
        assert [batch[index] for index in new] == list(expected)[known:]
