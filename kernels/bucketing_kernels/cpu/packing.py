"""Partition edges by the high bits of their key, one word an edge.

A word is `(payload - base) << shift | low bits of the key`, where `base` belongs to the tile.
Edge ids mostly rise with their position, so 32 bits are usually enough.
"""

from typing import NamedTuple

import numpy as np

from ..jit.compiling import kernel, u64
from ..jit.threads import run_ranges
from ..ordering import Ids, Numbers
from .passes import payload_at
from .tiles import allocate_offsets, place_tile


class Packed(NamedTuple):
    words: Numbers
    offsets: Ids
    tile_bases: Ids
    left_out: Numbers | None
    """A payload too scattered for any word. The words then hold positions in it."""


def pack(keys: Ids, low: int, shift: int, parts: int, payload: Ids | None) -> Packed:
    tile, offsets = allocate_offsets(len(keys), parts)
    tile_bases = np.empty(len(offsets), np.int64)

    def fill(words: Numbers, values: Ids | None) -> bool:
        def work(first: int, last: int) -> bool:
            return _pack(keys, values, low, shift, tile, first, last, offsets, tile_bases, words)

        return all(run_ranges(work, len(offsets), 1))

    for values in (payload, None):
        for dtype in (np.uint32, np.uint64):
            words = np.empty(len(keys), dtype)
            if fill(words, values):
                return Packed(words, offsets, tile_bases, None if values is payload else payload)
            del words
    raise AssertionError("positions within a tile always fit in 64 bits")


@kernel
def _pack(
    keys: Ids,
    payload: Ids | None,
    low: int,
    shift: int,
    tile_length: int,
    first_tile: int,
    last_tile: int,
    offsets: Ids,
    tile_bases: Ids,
    words: Numbers,
) -> bool:
    """Fill these tiles of `words`, or return False at the first whose payload does not fit."""
    bits, mask = u64(shift), u64((1 << shift) - 1)
    room = u64(-1) >> u64(64 - 8 * words.itemsize + shift)
    unsorted, all_places = np.empty(tile_length, words.dtype), np.empty(tile_length, np.uint32)
    for tile in range(first_tile, last_tile):
        start = tile * tile_length
        stop = min(start + tile_length, len(keys))
        places, own_words = all_places[: stop - start], words[start:stop]
        base = top = payload_at(payload, start)
        for item in range(u64(len(places))):
            edge = u64(start) + item
            node, value = u64(keys[edge] - low), payload_at(payload, edge)
            base, top = min(base, value), max(top, value)
            unsorted[item], places[item] = u64(value) << bits | node & mask, node >> bits
        if u64(top) - u64(base) > room:
            return False
        tile_bases[tile] = base
        place_tile(places, start, offsets[tile], own_words)
        for item in range(u64(len(places))):  # The bits that overflowed above cancel here.
            own_words[places[item]] = unsorted[item] - (u64(base) << bits)
    return True
