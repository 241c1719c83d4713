"""Partitioning in tiles, which `partitioned` and `ranks` both stand on.

The input is cut into *tiles* that fit in cache, and each tile is sorted by *part* on its own. So
the input is read from memory once, and no thread waits for another's counts. Part `p` is then one
segment of every tile, `offsets[tile, p]:offsets[tile, p + 1]`, and stays in input order.
"""

import numpy as np

from ..jit.compiling import kernel, prefetch, prefetch_range, u64
from ..jit.threads import task_count
from ..ordering import Ids, Numbers
from .passes import claim

MIN_PARTS = 64
MAX_PARTS = 1024  # More write streams than this overflow the L1 cache.
PART_ITEMS = 1 << 14  # The results of two parts should fit in an L2 cache of 512 KB.
SEGMENT_ITEMS = 512  # Segments must be long enough to be read as streams.
MIN_TILE = 1 << 12
MAX_TILE = 1 << 18  # A position and the low bits of a key fit in 32 bits, up to 16 million nodes.


def part_count(items: int) -> int:
    return min(max(items // PART_ITEMS, MIN_PARTS), MAX_PARTS)


def allocate_offsets(items: int, parts: int) -> tuple[int, Numbers]:
    """The tile length for this job, and its table of segments, to be filled by `place_tile`."""
    tile = max(min(parts * SEGMENT_ITEMS, items // task_count(), MAX_TILE), MIN_TILE)
    return tile, np.empty((-(-items // tile), parts + 1), np.int64)


@kernel
def place_tile(parts: Numbers, start: int, offsets: Ids, destination: Numbers) -> None:
    """Replace each item's part by its place in the sorted tile, and fill the tile's `offsets` row.

    The caller then moves the items to those places in `destination`, which is fetched meanwhile.
    The tile's quarters take turns, each with its own counters, so that a hub's updates do not wait
    for each other. Moving the items in the same loop would stall it.
    """
    quarter, cursors = u64(len(parts) // 4), np.zeros((4, len(offsets)), np.uint32)
    second, third, fourth, rest = quarter, u64(2) * quarter, u64(3) * quarter, u64(4) * quarter
    for item in range(quarter):
        prefetch(destination, u64(4) * item)
        a, b, c, d = parts[item], parts[second + item], parts[third + item], parts[fourth + item]
        cursors[0, a] += 1
        cursors[1, b] += 1
        cursors[2, c] += 1
        cursors[3, d] += 1
    for item in range(rest, u64(len(parts))):
        cursors[3, parts[item]] += 1

    place = 0
    for part in range(len(offsets)):
        offsets[part] = start + place
        for turn in range(4):
            cursors[turn, part], place = place, place + cursors[turn, part]

    for item in range(quarter):
        a, b, c, d = parts[item], parts[second + item], parts[third + item], parts[fourth + item]
        at_a, at_b, at_c, at_d = cursors[0, a], cursors[1, b], cursors[2, c], cursors[3, d]
        cursors[0, a], cursors[1, b] = at_a + 1, at_b + 1
        cursors[2, c], cursors[3, d] = at_c + 1, at_d + 1
        parts[item], parts[second + item] = at_a, at_b
        parts[third + item], parts[fourth + item] = at_c, at_d
    for item in range(rest, u64(len(parts))):
        parts[item] = claim(cursors[3], parts[item])


@kernel
def prefetch_segment(items: Numbers, offsets: Ids, tile: int, part: int) -> None:
    """Fetch the segment two tiles ahead: the CPU cannot foresee the jump."""
    if tile + 2 < len(offsets):
        start = offsets[tile + 2, part]
        prefetch_range(items, start, min(offsets[tile + 2, part + 1], start + 2 * SEGMENT_ITEMS))
