"""Replace scattered ids by their ranks among the distinct ids, which are dense and keep the order.

One hash table over all ids would miss the cache on every lookup. So a large input is partitioned
by splitters drawn from a sample, which balances any distribution. Each part's distinct ids are
then hashed and sorted in cache, and the parts follow each other in id order.

An id that is drawn as a splitter twice is a *hub*. It gets a part of its own, which needs no
hashing, so no thread is left with a hub's edges.
"""

import numpy as np

from ..jit.compiling import GRAIN, SALT, borrow, i64, inlined, kernel, mix, u64
from ..jit.threads import run_ranges, run_tasks
from ..ordering import Ids, Numbers, index_dtype
from .passes import INT64_MAX
from .splitters import Search, find_parts, prepare_search
from .tiles import PART_ITEMS, allocate_offsets, part_count, place_tile, prefetch_segment

SINGLE_TABLE_LIMIT = 1 << 16
SAMPLES_PER_PART = 16
BATCH = 512
SLOTS_PER_ID = 4  # A sparse table rarely needs a second probe, which the CPU would mispredict.
PART_SHIFT = 40
"""A ranked id is `part << PART_SHIFT | its rank within the part`."""


def rank_ids(ids: Ids) -> tuple[Ids, Ids]:
    """The distinct ids, ascending, and the index of each of `ids` among them."""
    ranks = np.empty(len(ids), index_dtype(len(ids)))
    if len(ids) < SINGLE_TABLE_LIMIT:
        moved = ids.astype(np.int64)
        distinct = _rank_part(moved, np.array([[0, len(ids)]]), 0)
        ranks[:] = moved
        return distinct.astype(ids.dtype, copy=False), ranks

    splitters, hubs = _draw_splitters(ids)
    search, hub_parts = prepare_search(splitters), np.searchsorted(splitters, hubs, side="right")
    tile, offsets = allocate_offsets(len(ids), len(splitters) + 1)
    moved = np.empty(len(ids), np.int64)
    places = ranks  # Holds where each id went, until the id's rank is fetched from there.

    def partition(first: int, last: int) -> None:
        _partition(ids, search, hub_parts, tile, first, last, offsets, moved, places)

    hub_of = dict(zip(hub_parts.tolist(), hubs[:, None], strict=True))

    def rank_part(part: int) -> Ids:
        return hub_of[part] if part in hub_of else _rank_part(moved, offsets, part)

    run_ranges(partition, len(offsets), 1)
    found = run_tasks(rank_part, range(len(splitters) + 1))
    firsts = np.cumsum([0, *map(len, found)])
    run_ranges(lambda start, stop: _fetch_ranks(moved, firsts, ranks, start, stop), len(ids), GRAIN)
    return np.concatenate(found, dtype=ids.dtype), ranks


def _draw_splitters(ids: Ids) -> tuple[Ids, Ids]:
    """The lowest id of each part but the first, and the hubs, which have a part each."""
    size = part_count(len(ids)) * SAMPLES_PER_PART
    sample = ids[np.random.default_rng(0).integers(len(ids), size=size)].astype(np.int64)
    drawn, times = np.unique(np.sort(sample)[::SAMPLES_PER_PART], return_counts=True)
    hubs = drawn[times > 1]
    return np.union1d(drawn, hubs[hubs < INT64_MAX] + 1), hubs


@kernel
def _partition(
    ids: Ids,
    search: Search,
    hub_parts: Ids,
    tile_length: int,
    first_tile: int,
    last_tile: int,
    offsets: Ids,
    moved: Ids,
    places: Ids,
) -> None:
    all_places = np.empty(tile_length, np.uint32)
    for tile in range(first_tile, last_tile):
        start = tile * tile_length
        stop = min(start + tile_length, len(ids))
        own_ids, own_moved, in_tile = ids[start:stop], moved[start:stop], all_places[: stop - start]
        find_parts(search, own_ids, in_tile)
        place_tile(in_tile, start, offsets[tile], own_moved)
        for item in range(u64(len(own_ids))):
            own_moved[in_tile[item]] = own_ids[item]
        for item in range(u64(len(own_ids))):
            places[u64(start) + item] = start + in_tile[item]
        for part in hub_parts:
            moved[offsets[tile, part] : offsets[tile, part + 1]] = part << PART_SHIFT


def _rank_part(moved: Ids, offsets: Ids, part: int) -> Ids:
    """Rank one part's ids in place, and return the distinct ones, ascending."""
    by_code, table = _encode(moved, offsets, part, PART_ITEMS, SALT)
    distinct = np.sort(by_code)  # NumPy's vectorized sort is many times faster than Numba's.
    _rank_codes(moved, offsets, part, by_code, table, distinct, SALT)
    return distinct


@inlined
def _home(table: Numbers, wanted: int, salt: int) -> int:
    return mix(u64(wanted) ^ salt) >> u64(32) & u64(len(table) - 1)


@inlined
def _probe(table: Numbers, by_code: Ids, wanted: int, slot: int) -> int:
    """From `slot` on, the one that holds `wanted`, or the free one where it belongs."""
    while table[slot] and by_code[u64(table[slot] - 1)] != wanted:
        slot = slot + u64(1) & u64(len(table) - 1)
    return slot


@kernel
def _table_of(by_code: Ids, count: int, salt: int) -> Numbers:
    """Slots that hold a code plus one, or zero while they are free, with room for all `by_code`."""
    slots = 2
    while slots < SLOTS_PER_ID * len(by_code):
        slots *= 2
    table = np.zeros(slots, np.uint32)
    for code in range(count):
        table[_probe(table, by_code, by_code[code], _home(table, by_code[code], salt))] = code + 1
    return table


@kernel
def _encode(moved: Ids, offsets: Ids, part: int, part_items: int, salt: int) -> tuple[Ids, Numbers]:
    """Replace a part's ids by *codes*, which number them by first appearance.

    Most graphs have several edges a node, so the table starts small.
    """
    items = 0
    for tile in range(len(offsets)):
        items += offsets[tile, part + 1] - offsets[tile, part]
    by_code, count = np.empty(min(items, part_items // 4), np.int64), 0
    table, homes = _table_of(by_code, 0, salt), np.empty(BATCH, np.uint32)
    for tile in range(len(offsets)):
        prefetch_segment(moved, offsets, tile, part)
        for start in range(offsets[tile, part], offsets[tile, part + 1], BATCH):
            batch = moved[start : min(start + BATCH, offsets[tile, part + 1])]
            if count + len(batch) > len(by_code):
                room = min(4 * len(by_code) + len(batch), items) - len(by_code)
                by_code = np.concatenate((by_code, np.empty(room, np.int64)))
                table = _table_of(by_code, count, salt)
            count = _encode_batch(*borrow((batch, homes, table, by_code)), count, salt)
    return by_code[:count], table


@inlined
def _encode_batch(
    ids: Ids, homes: Numbers, table: Numbers, by_code: Ids, count: int, salt: int
) -> int:
    for index in range(u64(len(ids))):  # On its own, this loop is vectorized.
        homes[index] = _home(table, ids[index], salt)
    for index in range(u64(len(ids))):
        slot = _probe(table, by_code, ids[index], u64(homes[index]))
        if table[slot] == 0:
            by_code[u64(count)] = ids[index]
            count += 1
            table[slot] = count
        ids[index] = table[slot] - 1
    return count


@kernel
def _rank_codes(
    moved: Ids, offsets: Ids, part: int, by_code: Ids, table: Numbers, distinct: Ids, salt: int
) -> None:
    ranked = np.empty(len(distinct), np.int64)
    for rank in range(len(distinct)):
        wanted = distinct[rank]
        code = table[_probe(table, by_code, wanted, _home(table, wanted, salt))] - 1
        ranked[u64(code)] = part << PART_SHIFT | rank
    for tile in range(len(offsets)):
        for index in range(u64(offsets[tile, part]), u64(offsets[tile, part + 1])):
            moved[index] = ranked[u64(moved[index])]


@kernel
def _fetch_ranks(moved: Ids, firsts: Ids, ranks: Ids, start: int, stop: int) -> None:
    """`ranks` holds each id's place in `moved` before."""
    for index in range(u64(start), u64(stop)):
        ranked = i64(moved[u64(ranks[index])])
        ranks[index] = firsts[u64(ranked >> PART_SHIFT)] + (ranked & (1 << PART_SHIFT) - 1)
