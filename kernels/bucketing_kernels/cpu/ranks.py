"""Replace scattered ids by their ranks among the distinct ids, which are dense and keep the order.

One hash table over all ids would miss the cache on every lookup. So a large input is partitioned
by splitters drawn from a sample, which balances any distribution. Each part's distinct ids are
then hashed and sorted in cache, and the parts follow each other in id order.
"""

import numpy as np

from ..jit.compiling import SALT, kernel, mix, u64
from ..jit.threads import run_ranges, run_tasks
from ..ordering import Ids, Numbers, index_dtype
from .passes import INT64_MAX, claim, gather, group_by
from .tiles import PART_ITEMS, allocate_offsets, open_segments, part_count, prefetch_segment

SINGLE_TABLE_LIMIT = 1 << 16
SAMPLES_PER_PART = 16
SEARCH_BATCH = 256
SLOTS_PER_ID = 4  # A sparse table rarely needs a second probe, which the CPU would mispredict.


def rank_ids(ids: Ids) -> tuple[Numbers, Numbers]:
    """The distinct ids, ascending, and the index of each of `ids` among them."""
    ranks = np.empty(len(ids), index_dtype(len(ids)))
    if len(ids) < SINGLE_TABLE_LIMIT:
        whole = np.array([[0, len(ids)]])
        distinct = _sorted_distinct(ids, whole, 0)
        _look_up(ids, whole, 0, distinct, 0, SALT, ranks)
        return distinct, ranks

    splitters = _draw_splitters(ids)
    parts = range(len(splitters))
    tile, offsets = allocate_offsets(len(ids), len(parts))
    moved = np.empty(len(ids), ids.dtype)
    places = ranks  # Holds where each id went, until the id's rank is fetched from there.
    run_ranges(
        lambda first, last: _partition(ids, splitters, tile, first, last, offsets, moved, places),
        len(offsets),
        1,
    )
    found = run_tasks(lambda part: _sorted_distinct(moved, offsets, part), parts)
    firsts = np.cumsum([0, *map(len, found)])
    distinct = np.empty(firsts[-1], ids.dtype)

    def rank_part(part: int) -> None:
        distinct[firsts[part] : firsts[part + 1]] = found[part]
        _look_up(moved, offsets, part, found[part], firsts[part], SALT, moved)

    run_tasks(rank_part, parts)
    gather(moved, places, out=ranks)
    return distinct, ranks


def split_by(ids: Ids, splitters: Ids) -> tuple[Numbers, Numbers]:
    """The stable order of `ids` by the range that each is in, and each range's offset in it."""
    table, parts = (
        np.full(1 << len(splitters).bit_length(), INT64_MAX),
        np.empty(len(ids), np.uint32),
    )
    table[1 : len(splitters) + 1] = splitters
    _search(table, ids, parts)
    return group_by(np.minimum(parts, len(splitters), out=parts), len(splitters) + 1)


def _draw_splitters(ids: Ids) -> Numbers:
    """Each part's lowest id, for a power of two of parts. The first entry is never compared."""
    parts = 1 << part_count(len(ids)).bit_length() - 1
    sample = ids[np.random.default_rng(0).integers(len(ids), size=parts * SAMPLES_PER_PART)]
    return np.sort(sample)[::SAMPLES_PER_PART].copy()


@kernel
def _partition(
    ids: Ids,
    splitters: Ids,
    tile_length: int,
    first_tile: int,
    last_tile: int,
    offsets: Ids,
    moved: Numbers,
    places: Numbers,
) -> None:
    cursors = np.empty(len(splitters), np.int64)
    parts = np.empty(tile_length, np.uint32)
    for tile in range(first_tile, last_tile):
        start = tile * tile_length
        tile_ids = ids[start : start + tile_length]
        _search(splitters, tile_ids, parts)
        cursors[:] = 0
        for index in range(u64(len(tile_ids))):
            cursors[parts[index]] += 1
        open_segments(cursors, start, offsets[tile])
        for index in range(u64(len(tile_ids))):
            place = claim(cursors, parts[index])
            moved[place], places[u64(start) + index] = tile_ids[index], place


@kernel
def _search(splitters: Ids, ids: Ids, parts: Numbers) -> None:
    """Binary search without branches, one level at a time for a batch, so that loads overlap."""
    for start in range(0, len(ids), SEARCH_BATCH):
        stop = min(start + SEARCH_BATCH, len(ids))
        parts[start:stop] = 0
        step = len(splitters) >> 1
        while step:
            for index in range(u64(start), u64(stop)):
                parts[index] += step * (splitters[u64(parts[index] + step)] <= ids[index])
            step >>= 1


def _sorted_distinct(ids: Ids, offsets: Ids, part: int) -> Numbers:
    capacity = 2 * PART_ITEMS
    while (distinct := _collect(ids, offsets, part, capacity, SALT)) is None:
        capacity *= 4
    distinct.sort()  # NumPy's vectorized sort is many times faster than Numba's.
    return distinct


@kernel
def _empty_table(capacity: int) -> Numbers:
    """Slots that hold an index into the distinct ids plus one, or zero while they are free."""
    slots = 2
    while slots < SLOTS_PER_ID * capacity:
        slots *= 2
    return np.zeros(slots, np.uint32)


@kernel
def _probe(table: Numbers, distinct: Ids, wanted: int, salt: int) -> int:
    """The slot that holds `wanted`, or the free one where it belongs."""
    mask = u64(len(table) - 1)
    slot = mix(u64(wanted) ^ salt) >> u64(32) & mask
    while table[slot] and distinct[u64(table[slot] - 1)] != wanted:
        slot = slot + u64(1) & mask
    return slot


@kernel
def _collect(ids: Ids, offsets: Ids, part: int, capacity: int, salt: int) -> Numbers | None:
    """One part's distinct ids in any order, or None if there are more than `capacity`."""
    items = 0
    for tile in range(len(offsets)):
        items += offsets[tile, part + 1] - offsets[tile, part]
    distinct = np.empty(min(items, capacity), ids.dtype)
    table, count = _empty_table(len(distinct)), 0
    for tile in range(len(offsets)):
        prefetch_segment(ids, offsets, tile, part)
        for index in range(u64(offsets[tile, part]), u64(offsets[tile, part + 1])):
            slot = _probe(table, distinct, ids[index], salt)
            if not table[slot]:
                if count == capacity:
                    return None
                distinct[count] = ids[index]
                count += 1
                table[slot] = count
    return distinct[:count].copy()


@kernel
def _look_up(
    ids: Ids, offsets: Ids, part: int, distinct: Ids, first: int, salt: int, ranks: Numbers
) -> None:
    """Write the rank of each of one part's ids. `ranks` may be `ids` itself."""
    table = _empty_table(2 * len(distinct))
    for rank in range(len(distinct)):
        table[_probe(table, distinct, distinct[rank], salt)] = rank + 1
    for tile in range(len(offsets)):
        prefetch_segment(ids, offsets, tile, part)
        for index in range(u64(offsets[tile, part]), u64(offsets[tile, part + 1])):
            ranks[index] = first + table[_probe(table, distinct, ids[index], salt)] - 1
