"""`Target.reduce` on a GPU."""

from collections.abc import Sequence

from ...reducers.contract import KEPT_COUNTS, Kept, Messages, Reduced, Statistic
from ..device import DeviceArray
from ..workspace import Workspace, float_dtype, id_dtype
from .fold_passes import FoldPasses
from .structs import (
    KINDS,
    HubScratch,
    ReduceJob,
    StatisticList,
    layout_arrays,
    message_arrays,
    statistic_arrays,
    statistic_lists,
)
from .variants import Variant, column_width, reducer_program

FIRST_ORDER_STATISTIC = KINDS.index("median")
LARGEST_NETWORK = 32
FEWEST_KEYS_OF_A_LANE = 16
HUB_COUNTERS = 65
HUB_SEARCH_KEYS = 10


def reduce(
    space: Workspace,
    statistics: Sequence[Statistic],
    messages: Messages[DeviceArray],
    num_nodes: int,
    fill: float,
    keeps: bool,
) -> Reduced[DeviceArray]:
    layout, sources, values, weights = messages
    shape, floats, ids = (num_nodes, values.shape[1]), float_dtype(values), id_dtype(sources)
    job = ReduceJob(layout_arrays(space, layout), message_arrays(space, sources, values, weights))
    job.fill = fill
    reduced = Reduced([], [], space.allocate((num_nodes,), ids))
    folds, ranks = [], []
    for statistic in statistics:
        edge_tables, mark_tables = KEPT_COUNTS[statistic.kind] if keeps else (0, 0)
        result = space.allocate(shape, floats)
        edges = space.allocate((edge_tables, *shape), ids)
        kept = Kept(edges, space.allocate((mark_tables, *shape), floats))
        reduced.results.append(result)
        reduced.kept.append(kept)
        arrays = statistic_arrays(space, statistic, result, kept)
        if arrays.kind < FIRST_ORDER_STATISTIC:
            folds.append(arrays)
        else:
            ranks.append(arrays)

    space.fill(space.address(reduced.degrees), num_nodes, ids.type(0))
    narrow = Variant(floats.itemsize, 1, ids.itemsize, ids.itemsize)
    wide = narrow._replace(width=column_width(job.messages, folds, floats.itemsize))
    for some_folds in statistic_lists(space, folds, reduced.degrees):
        job.statistics = some_folds
        _fold(space, job, wide)
    for some_ranks in statistic_lists(space, ranks, reduced.degrees):
        job.statistics = some_ranks
        _rank(space, job, narrow)
    if not statistics:  # The degrees are still wanted.
        job.statistics = StatisticList(degrees=space.address(reduced.degrees))
        _fold(space, job, wide)
    return reduced


def _fold(space: Workspace, job: ReduceJob, variant: Variant) -> None:
    kinds = {KINDS[own.kind] for own in job.statistics.each[: job.statistics.count]}
    if kinds <= {"sum", "mean"}:
        state, packs = "sums", 1
    elif kinds <= {"min", "max"}:
        state, packs = "extremes", 4
    else:
        state, packs = "everything", 8
    program = reducer_program("folds", variant, space.device.tuning)
    columns = job.messages.features // variant.width
    state_bytes = packs * variant.width * variant.real_bytes
    passes = FoldPasses(space, job.layout.slots, columns, state_bytes)
    scratch, to_fill = space.carve(**passes.sizes), job.statistics.num_nodes * columns
    passes.launch(program, f"fold_{state}", f"merge_{state}", job, scratch, to_fill)
    if not passes.may_have_hubs:  # Otherwise the last merge has filled them.
        space.launch_over(to_fill, program, "fill_idle_nodes", job)


def _rank(space: Workspace, job: ReduceJob, variant: Variant) -> None:
    """Each kernel finds its own rows. It is launched for as many as there may be."""
    tuning, slots, features = space.device.tuning, job.layout.slots, job.messages.features
    program = reducer_program("ranks", variant, tuning)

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
            searches=mailboxes * HUB_SEARCH_KEYS * variant.real_bytes,
            counts=mailboxes * HUB_COUNTERS * 4,
            sums=slots // tuning.rank_chunk * features * variant.real_bytes,
        )
        blocks, scratch = variant.hub_blocks * space.device.multiprocessors, HubScratch(**parts)
        space.launch_together(blocks, scratch.arrivals, program, "rank_hubs", job, scratch)
    space.launch_over(job.statistics.num_nodes * features, program, "fill_idle_nodes", job)
