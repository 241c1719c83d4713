"""Partitioning in tiles, which `partitioned` and `ranks` both stand on.

The input is cut into *tiles* that fit in cache, and each tile is sorted by *part* on its own. So
the input is read from memory once, and no thread waits for another's counts. Part `p` is then one
segment of every tile, `offsets[tile, p]:offsets[tile, p + 1]`, and stays in input order.
"""

import numpy as np

from ..jit.compiling import kernel, prefetch_range
from ..jit.threads import task_count
from ..ordering import Ids, Numbers

MIN_PARTS = 64
MAX_PARTS = 1024  # More write streams than this overflow the L1 cache.
PART_ITEMS = 1 << 15  # A part's share of the result should fit in the L2 cache.
SEGMENT_ITEMS = 512  # Segments must be long enough to be read as streams.
MIN_TILE = 1 << 12


def part_count(items: int) -> int:
    return min(max(items // PART_ITEMS, MIN_PARTS), MAX_PARTS)


def allocate_offsets(items: int, parts: int) -> tuple[int, Numbers]:
    """The tile length for this job, and its table of segments, to be filled by `open_segments`."""
    tile = max(min(parts * SEGMENT_ITEMS, items // task_count()), MIN_TILE)
    return tile, np.empty((-(-items // tile), parts + 1), np.int64)


@kernel
def open_segments(cursors: Ids, start: int, offsets: Ids) -> None:
    """Turn one tile's count per part into write cursors, and record them in its `offsets` row."""
    for part in range(len(cursors)):
        count = cursors[part]
        offsets[part] = cursors[part] = start
        start += count
    offsets[len(cursors)] = start


@kernel
def prefetch_segment(items: Numbers, offsets: Ids, tile: int, part: int) -> None:
    """Fetch the segment two tiles ahead: the CPU cannot foresee the jump."""
    if tile + 2 < len(offsets):
        start = offsets[tile + 2, part]
        prefetch_range(items, start, min(offsets[tile + 2, part + 1], start + 2 * SEGMENT_ITEMS))
