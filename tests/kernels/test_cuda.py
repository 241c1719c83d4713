import re

import numpy as np
import pytest

from bench.cuda_counts import compile_report
from bench.gpu import TUNINGS
from bucketing import degree_bucketing, group_edge_by_node_degree
from bucketing_kernels.cuda import pipeline
from bucketing_kernels.cuda.device import CupyDevice
from bucketing_kernels.cuda.source import Tuning, cuda_source
from bucketing_kernels.ordering import INT64, Edges

from .. import cases
from ..emulator import SMALL_TILES, EmulatedDevice, kernel_names
from .sanitized import exercise_every_kernel


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def tuned(request, use_device):
    def use(tuning):
        if request.param == "emulated":
            return use_device(EmulatedDevice(tuning))
        device = CupyDevice()
        device.tuning = tuning
        return use_device(device)

    return use


def boundaries(tuning, *more):
    sizes = (32, tuning.threads, tuning.tile, tuning.single_block_limit, *more)
    return [size + step for size in sizes for step in (-1, 0, 1)]


@pytest.mark.parametrize("edges", boundaries(SMALL_TILES, 3 * 128, 6 * 128, 12 * 128))
def test_both_sides_of_every_boundary(tuned, edges, random):
    tuned(SMALL_TILES)
    for shape in ("power law", "degree one", "one node", "scattered"):
        cases.check_both_functions("cuda", cases.SHAPES[shape](random, edges), random)


@pytest.mark.parametrize("edges", boundaries(Tuning(), 5 * Tuning().tile))
def test_the_shipped_tuning(tuned, edges, random):
    tuned(Tuning())
    cases.check_both_functions("cuda", cases.power_law(random, edges), random)


@pytest.mark.parametrize("tuning", TUNINGS[1:], ids=str)
def test_the_tunings_of_the_sweep(tuned, tuning, random):
    tuned(tuning)
    for edges in (3000, tuning.single_block_limit + 1):
        keys = cases.power_law(random, edges)
        cases.check("cuda", "degree_bucketing", keys[::-1].copy(), keys, keys[:99] + 1)


@pytest.mark.parametrize("edges", [200, 900])
def test_degrees_and_ranges_at_a_digit_boundary(tuned, edges, random):
    tuned(SMALL_TILES)
    for limit in (15, 16, 17, 255, 256, 257):
        keys = np.arange(edges) // limit
        keys[-1] = limit
        cases.check("cuda", "degree_bucketing", None, random.permutation(keys), np.arange(5) * 3)


def test_more_blocks_than_threads(use_device, random):
    use_device(EmulatedDevice()).multiprocessors = 50
    cases.check("cuda", "degree_bucketing", None, cases.power_law(random, 20_000), None)


# Seven launches, and three for each digit: here the ids and the degrees have three digits each.
@pytest.mark.parametrize(("edges", "launches", "waits"), [(100, 1, 1), (2000, 7 + 3 * 6, 3)])
def test_launches_and_synchronizations(edges, launches, waits, use_device, random):
    device = use_device(EmulatedDevice())
    degree_bucketing(None, cases.power_law(random, edges), [1, 2], backend="cuda")
    assert device.log.count("read") == waits
    assert len(device.log) - waits <= launches


def test_the_sanitizer_run_reaches_every_kernel(use_device):
    device = use_device(EmulatedDevice(Tuning(blocks_per_multiprocessor=1)))
    exercise_every_kernel()
    assert set(device.log) == {"read", *kernel_names(cuda_source())}


def test_too_many_edges_are_refused():
    keys = np.broadcast_to(np.int64(0), 2**31)
    with pytest.raises(ValueError, match=r"up to 2,147,483,647 .* got 2,147,483,648"):
        pipeline.order_edges(Edges(keys, (None,), None, INT64), EmulatedDevice())


@pytest.mark.parametrize("edges", [50, 3000])
def test_out_of_memory_says_how_much_is_needed(edges, use_device, random):
    keys = random.integers(2**62, size=edges)
    use_device(EmulatedDevice(memory=2000))
    with pytest.raises(MemoryError, match="out of GPU memory") as caught:
        group_edge_by_node_degree(keys, keys, backend="cuda")
    found = re.search(r"at least (\d+) bytes.* at most (\d+)", str(caught.value).replace(",", ""))
    assert 2000 < int(found[1]) <= int(found[2])
    use_device(EmulatedDevice(memory=int(found[2])))
    cases.check("cuda", "group_edge_by_node_degree", keys, keys, None)


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize(
    ("architecture", "tuning"),
    [(name, Tuning()) for name in ("sm_75", "sm_80", "sm_90", "sm_100")]
    + [("sm_90", tuning) for tuning in TUNINGS[1:]],
    ids=str,
)
def test_every_kernel_compiles_without_spills(architecture, tuning):
    report = compile_report(architecture, tuning)
    local_bytes = {name: kernel.spill_bytes + kernel.stack_bytes for name, kernel in report.items()}
    assert local_bytes == dict.fromkeys(kernel_names(cuda_source()), 0)
