"""Replace scattered ids by their ranks among the distinct ids, which are dense and keep the order.

One hash table over all ids would miss the cache on every lookup. So a large input is partitioned
by splitters drawn from a sample, which balances any distribution. Each part's distinct ids are
then hashed and sorted in cache, and the parts follow each other in id order.

An id that equals its part's splitter is not moved: the splitter stands for it. Every hub is drawn
as a splitter, so no part is left with a hub's edges.
"""

import numpy as np

from ..jit.compiling import GRAIN, SALT, i64, inlined, kernel, mix, u64
from ..jit.threads import run_ranges, run_tasks
from ..ordering import Ids, Numbers, index_dtype
from .passes import INT64_MAX, claim, group_by
from .tiles import (
    MAX_PARTS,
    PART_ITEMS,
    allocate_offsets,
    open_segments,
    part_count,
    prefetch_segment,
)

SINGLE_TABLE_LIMIT = 1 << 16
SAMPLES_PER_PART = 16
SLOTS_PER_ID = 4  # A sparse table rarely needs a second probe, which the CPU would mispredict.
PART_SHIFT = 40
"""A ranked id is `part << PART_SHIFT | its rank within the part`."""


def rank_ids(ids: Ids) -> tuple[Ids, Ids]:
    """The distinct ids, ascending, and the index of each of `ids` among them."""
    ranks = np.empty(len(ids), index_dtype(len(ids) + MAX_PARTS))
    if len(ids) < SINGLE_TABLE_LIMIT:
        moved = ids.astype(np.int64)
        distinct = _rank_part(moved, np.array([[0, len(ids)]]), 0)
        ranks[:] = moved
        return distinct.astype(ids.dtype, copy=False), ranks

    splitters = _draw_splitters(ids)
    tile, offsets = allocate_offsets(len(ids), len(splitters))
    # One more tile holds the splitters. Of equal ones, the search finds the last.
    is_found = np.append(splitters[:-1] != splitters[1:], True)
    offsets = np.vstack([offsets, len(ids) + np.append(0, is_found.cumsum())])
    moved = np.empty(offsets[-1, -1], np.int64)
    moved[len(ids) :] = splitters[is_found]
    places = ranks  # Holds where each id went, until the id's rank is fetched from there.

    def partition(first: int, last: int) -> None:
        _partition(ids, splitters, tile, first, last, offsets, moved, places)

    run_ranges(partition, len(offsets) - 1, 1)
    found = run_tasks(lambda part: _rank_part(moved, offsets, part), range(len(splitters)))
    firsts = np.cumsum([0, *map(len, found)])
    run_ranges(lambda start, stop: _fetch_ranks(moved, firsts, ranks, start, stop), len(ids), GRAIN)
    return np.concatenate(found, dtype=ids.dtype), ranks


def split_by(ids: Ids, splitters: Ids) -> tuple[Ids, Ids]:
    """The stable order of `ids` by the range that each is in, and each range's offset in it."""
    table = np.full(1 << len(splitters).bit_length(), INT64_MAX)
    table[1 : len(splitters) + 1] = splitters
    parts = np.empty(len(ids), np.int32)
    _search(table, ids, parts)
    return group_by(np.minimum(parts, len(splitters), out=parts), len(splitters) + 1)


def _draw_splitters(ids: Ids) -> Ids:
    """Each part's lowest id, for a power of two of parts. The first part has any lower ones too."""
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
    moved: Ids,
    places: Ids,
) -> None:
    cursors, splitter_places = np.empty(len(splitters), np.int64), offsets[-1]
    for tile in range(first_tile, last_tile):
        start = tile * tile_length
        tile_ids, parts = ids[start : start + tile_length], places[start : start + tile_length]
        _search(splitters, tile_ids, parts)
        cursors[:] = 0
        for index in range(u64(len(tile_ids))):
            if tile_ids[index] != splitters[u64(parts[index])]:
                cursors[u64(parts[index])] += 1
        open_segments(cursors, start, offsets[tile])
        for index in range(u64(len(tile_ids))):
            own, part = tile_ids[index], u64(parts[index])
            if own == splitters[part]:
                parts[index] = splitter_places[part]
            else:
                place = claim(cursors, part)
                moved[place], parts[index] = own, place


@kernel
def _search(splitters: Ids, ids: Ids, parts: Ids) -> None:
    """Binary search without branches, for four ids at a time, so that their loads overlap."""
    tree = _as_heap(splitters)
    size, last = u64(len(tree)), len(ids) - 1
    for index in range(0, len(ids), 4):
        a, b = u64(index), u64(min(index + 1, last))
        c, d = u64(min(index + 2, last)), u64(min(index + 3, last))
        at_a = at_b = at_c = at_d = u64(1)
        while at_a < size:
            at_a, at_b = _descend(tree, at_a, ids[a]), _descend(tree, at_b, ids[b])
            at_c, at_d = _descend(tree, at_c, ids[c]), _descend(tree, at_d, ids[d])
        parts[a], parts[b], parts[c], parts[d] = at_a - size, at_b - size, at_c - size, at_d - size


@inlined
def _as_heap(splitters: Ids) -> Ids:
    """A search tree of all but the first, in which entry `i` has the children `2i` and `2i + 1`."""
    tree, level, step = np.empty_like(splitters), 1, len(splitters)
    while step > 1:
        for entry in range(level):
            tree[level + entry] = splitters[entry * step + step // 2]
        level, step = 2 * level, step // 2
    return tree


@inlined
def _descend(tree: Ids, entry: int, wanted: int) -> int:
    return entry + entry + u64(tree[entry] <= wanted)


def _rank_part(moved: Ids, offsets: Ids, part: int) -> Ids:
    """Rank one part's ids in place, and return the distinct ones, ascending."""
    by_code, table = _encode(moved, offsets, part, 2 * PART_ITEMS, SALT)
    distinct = np.sort(by_code)  # NumPy's vectorized sort is many times faster than Numba's.
    _rank_codes(moved, offsets, part, by_code, table, distinct, SALT)
    return distinct


@inlined
def _probe(table: Numbers, by_code: Ids, wanted: int, salt: int) -> int:
    """The slot that holds `wanted`, or the free one where it belongs."""
    mask = u64(len(table) - 1)
    slot = mix(u64(wanted) ^ salt) >> u64(32) & mask
    while table[slot] and by_code[u64(table[slot] - 1)] != wanted:
        slot = slot + u64(1) & mask
    return slot


@kernel
def _table_of(by_code: Ids, count: int, salt: int) -> Numbers:
    """Slots that hold a code plus one, or zero while they are free, with room for all `by_code`."""
    slots = 2
    while slots < SLOTS_PER_ID * len(by_code):
        slots *= 2
    table = np.zeros(slots, np.uint32)
    for code in range(count):
        table[_probe(table, by_code, by_code[code], salt)] = code + 1
    return table


@kernel
def _encode(moved: Ids, offsets: Ids, part: int, capacity: int, salt: int) -> tuple[Ids, Numbers]:
    """Replace a part's ids by *codes*, which number them by first appearance."""
    items = 0
    for tile in range(len(offsets)):
        items += offsets[tile, part + 1] - offsets[tile, part]
    by_code, count = np.empty(min(items, capacity), np.int64), 0
    table = _table_of(by_code, 0, salt)
    for tile in range(len(offsets)):
        prefetch_segment(moved, offsets, tile, part)
        start, stop = offsets[tile, part], offsets[tile, part + 1]
        if count + stop - start > len(by_code):
            by_code = np.concatenate((by_code, np.empty(len(by_code) + stop - start, np.int64)))
            table = _table_of(by_code, count, salt)
        count = _encode_segment(moved[start:stop], table, by_code, count, salt)
    return by_code[:count], table


@kernel
def _encode_segment(ids: Ids, table: Numbers, by_code: Ids, count: int, salt: int) -> int:
    for index in range(u64(len(ids))):
        slot = _probe(table, by_code, ids[index], salt)
        # Written whether or not it is new: a branch here would be mispredicted.
        is_new = table[slot] == 0
        by_code[u64(count)] = ids[index]
        count += is_new
        table[slot] += count * is_new
        ids[index] = table[slot] - 1
    return count


@kernel
def _rank_codes(
    moved: Ids, offsets: Ids, part: int, by_code: Ids, table: Numbers, distinct: Ids, salt: int
) -> None:
    ranked = np.empty(len(distinct), np.int64)
    for rank in range(len(distinct)):
        code = table[_probe(table, by_code, distinct[rank], salt)] - 1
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
