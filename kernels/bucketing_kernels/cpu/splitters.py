"""Find the range of ids that each id is in, where ascending *splitters* begin the ranges.

The span of the splitters is cut into equal *cells*, and a table gives the first range of each. A
binary search without branches does the rest, in as many steps as the fullest cell needs: one for
ids that are spread evenly, and never more than a search of all splitters takes.
"""

from typing import NamedTuple

import numpy as np

from ..jit.compiling import i64, kernel, u64
from ..ordering import Ids, Numbers
from .passes import INT64_MAX, group_by

CELLS_PER_SPLITTER = 8
BATCH = 1024  # Ids that stay in the L1 cache from one step to the next.


class Search(NamedTuple):
    splitters: Ids
    """Padded, so that no step reads beyond them."""
    length: int
    """Without the padding."""
    shift: int
    """From an id's distance to the first splitter, to its cell."""
    before_cell: Numbers
    """The number of splitters in earlier cells."""
    first_step: int


def prepare_search(splitters: Ids) -> Search:
    """For at least one splitter. They may repeat."""
    splitters = splitters.astype(np.int64)
    distances = (splitters - splitters[0]).view(np.uint64)
    shift = (int(distances[-1]) // (CELLS_PER_SPLITTER * len(splitters))).bit_length()
    in_cell = np.bincount((distances >> np.uint64(shift)).view(np.int64))
    first_step = 1 << int(in_cell.max()).bit_length() - 1
    padded = np.append(splitters, np.full(2 * first_step, INT64_MAX))
    before_cell = (in_cell.cumsum() - in_cell).astype(np.uint32)
    return Search(padded, len(splitters), shift, before_cell, first_step)


@kernel
def find_parts(search: Search, ids: Ids, parts: Numbers) -> None:
    """Write, for each id, the number of splitters that are not above it."""
    splitters, length, shift, before_cell, first_step = search
    low, high = splitters[0], splitters[length - 1]
    for first in range(0, len(ids), BATCH):
        start, stop = u64(first), u64(min(first + BATCH, len(ids)))
        for index in range(start, stop):
            distance = u64(min(max(i64(ids[index]), low), high)) - u64(low)
            parts[index] = before_cell[distance >> u64(shift)]
        step = u64(first_step)
        while step:
            for index in range(start, stop):
                part = u64(parts[index])
                parts[index] = part + step * u64(splitters[part + step - u64(1)] <= ids[index])
            step >>= u64(1)
        for index in range(start, stop):  # The largest int64 has passed the padding too.
            parts[index] = min(parts[index], np.uint32(length))


def split_by(ids: Ids, splitters: Ids) -> tuple[Ids, Ids]:
    """The stable order of `ids` by the range that each is in, and each range's offset in it."""
    parts = np.zeros(len(ids), np.uint32)
    if len(splitters):
        find_parts(prepare_search(splitters), ids, parts)
    return group_by(parts.view(np.int32), len(splitters) + 1)
