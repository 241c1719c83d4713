"""The launches of a call's order statistics."""

import functools
import math
from collections.abc import Sequence

from ...formulas.plan import dtype_name
from ...formulas.program import working_dtype
from ...reducers.contract import Call, order_statistics, sources_of
from ...reducers.ranking import ORDER_STATISTICS
from ..arguments import LayoutArrays
from ..device import DeviceArray
from ..programs import CPP_TYPES, Program, Tuning, exponent
from ..workspace import Workspace
from .structs import (
    MOST_STATISTICS,
    HubScratch,
    MessageArrays,
    ReduceJob,
    StatisticArrays,
    StatisticList,
)

FILES = ("statistics.cuh", "ranking.cuh", "networks.cuh", "bit_planes.cuh", "selection.cu")
LARGEST_NETWORK = 32
FEWEST_KEYS_OF_A_LANE = 16
HUB_COUNTERS = 65
HUB_SEARCH_KEYS = 10
HUB_BLOCKS = {4: 3, 8: 2}
"""How many blocks of `rank_hubs` a multiprocessor has registers for, by the bytes of a float."""


@functools.cache
def selection_program(dtype: str, index_dtype: str, tuning: Tuning) -> Program:
    defines: dict[str, int | str] = {
        "STORED": CPP_TYPES[dtype],
        "REAL": CPP_TYPES[working_dtype(dtype)],
        "INDEX": CPP_TYPES[index_dtype],
        "MOST_STATISTICS": MOST_STATISTICS,
        "CHUNK_BITS": exponent(tuning.rank_chunk),
        "HUB_BLOCKS": HUB_BLOCKS[8 if dtype == "float64" else 4],
    }
    files = ("floats.cuh", "layout.cuh", *(f"selection/{name}" for name in FILES))
    return Program(files, tuning.reducer_threads, tuple(defines.items()))


def select(
    space: Workspace,
    call: Call[DeviceArray],
    layout: LayoutArrays,
    results: Sequence[DeviceArray],
    degrees: int,
) -> None:
    """The degrees at that address are zero, or right already."""
    values, *weights = map(space.device.adopt, call.operands)
    addresses = map(space.address, (sources_of(call), values, weights[0] if weights else None))
    heads = math.prod(weights[0].shape[1:]) if weights else 1
    job = ReduceJob(layout, MessageArrays(*addresses, math.prod(call.shape), heads), fill=call.fill)
    statistics = [
        StatisticArrays(
            ORDER_STATISTICS.index(kind), setting, *map(space.address, (result, *saved))
        )
        for (kind, setting), result, saved in order_statistics(call, results)
    ]
    dtype, index_dtype = dtype_name(values.dtype), dtype_name(call.others.dtype)
    program = selection_program(dtype, index_dtype, space.device.tuning)
    for first in range(0, len(statistics), MOST_STATISTICS):
        some = tuple(statistics[first : first + MOST_STATISTICS])
        job.statistics = StatisticList(some, len(some), call.rows, degrees)
        _rank(space, program, job, max(values.itemsize, 4))


def _rank(space: Workspace, program: Program, job: ReduceJob, real_bytes: int) -> None:
    """Each kernel finds its own rows. It is launched for as many as there may be."""
    tuning, slots, features = space.device.tuning, job.layout.slots, job.messages.features

    # Every thread first searches for those rows, so these grids are kept to a few waves.
    waves = tuning.blocks_per_multiprocessor * space.device.multiprocessors * program.threads
    threads = job.layout.rows * max(features, 1)
    space.launch_over(min(threads, waves), program, "rank_light_nodes", job)
    if slots > LARGEST_NETWORK:
        threads = slots // FEWEST_KEYS_OF_A_LANE * features
        space.launch_over(min(threads, waves), program, "rank_middle_nodes", job)

    most_hubs = min(slots // (2 * tuning.rank_chunk), job.layout.rows)
    if mailboxes := most_hubs * features:
        parts = space.carve(
            arrivals=4,
            unfinished=4,
            searches=mailboxes * HUB_SEARCH_KEYS * real_bytes,
            counts=mailboxes * HUB_COUNTERS * 4,
            sums=slots // tuning.rank_chunk * features * real_bytes,
        )
        blocks, scratch = HUB_BLOCKS[real_bytes] * space.device.multiprocessors, HubScratch(**parts)
        space.launch_together(blocks, scratch.arrivals, program, "rank_hubs", job, scratch)
    space.launch_over(job.statistics.num_nodes * features, program, "fill_idle_nodes", job)
