"""Number byte strings by first appearance.

With a million names, a lookup misses the cache twice: on the cell and on the stored name. Hashing
a whole chunk first lets both be prefetched, which makes this several times faster than Arrow's
dictionary encoding.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..jit.compiling import SALT, i64, kernel, load_word, mix, prefetch, u64
from ..ordering import INT32_MAX, Ids

Words: TypeAlias = NDArray[np.uint64]

AHEAD = 8
LOW_HALF = 2**32 - 1


class StringTable:
    """A cell is `hash << 32 | record`. A record is `code << 32 | length`, then the padded text."""

    def __init__(self) -> None:
        self._cells = np.zeros(2, np.uint64)
        self._records = np.zeros(1, np.uint64)
        self._used, self._count = 1, 0  # Record 0 marks a free cell.

    def add(self, offsets: Ids, text: NDArray[np.uint8]) -> tuple[Ids, Ids]:
        """The code of each `text[offsets[i]:offsets[i + 1]]`, and the `i` of those that are new."""
        count = len(offsets) - 1
        words = self._used + 2 * count + len(text) // 8
        if words > LOW_HALF or self._count + count > INT32_MAX:
            raise ValueError("the names exceed 2 billion or 32 GB: number the nodes beforehand")
        if words > len(self._records):
            records, self._records = self._records, np.empty(2 * words, np.uint64)
            self._records[: self._used] = records[: self._used]
        if 2 * (self._count + count) > len(self._cells):
            cells = self._cells
            self._cells = np.zeros(2 << (self._count + count).bit_length(), np.uint64)
            _rehash(cells, self._cells)

        text = np.concatenate([text, np.zeros(8, np.uint8)])  # Whole words are read.
        codes, new = np.empty(count, np.int32), np.empty(count, np.int64)
        hashes, known = _hash(offsets, text, SALT), self._count
        self._used, self._count = _number(
            offsets, text, hashes, self._cells, self._records, self._used, known, codes, new
        )
        return codes, new[: self._count - known]


@kernel
def _word(text: NDArray[np.uint8], start: int, stop: int) -> int:
    return u64(load_word(text, start)) & u64(-1) >> u64(8 * max(start + 8 - stop, 0))


@kernel
def _hash(offsets: Ids, text: NDArray[np.uint8], salt: int) -> Words:
    hashes = np.zeros(len(offsets) + 2 * AHEAD, np.uint64)
    for index in range(len(offsets) - 1):
        state, stop = salt, offsets[index + 1]
        for start in range(offsets[index], stop, 8):
            state = mix(state ^ _word(text, start, stop))
        hashes[index] = state >> u64(32)
    return hashes


@kernel
def _rehash(old: Words, cells: Words) -> None:
    mask = u64(len(cells) - 1)
    for entry in old:
        if entry:
            cell = entry >> u64(32) & mask
            while cells[cell]:
                cell = cell + u64(1) & mask
            cells[cell] = entry


@kernel
def _number(
    offsets: Ids,
    text: NDArray[np.uint8],
    hashes: Words,
    cells: Words,
    records: Words,
    used: int,
    known: int,
    codes: Ids,
    new: Ids,
) -> tuple[int, int]:
    mask, low, count = u64(len(cells) - 1), u64(LOW_HALF), known
    for index in range(len(codes)):
        prefetch(cells, hashes[index + 2 * AHEAD] & mask)
        prefetch(records, cells[hashes[index + AHEAD] & mask] & low)
        start, stop, cell = offsets[index], offsets[index + 1], hashes[index] & mask
        words = (stop - start + 7) >> 3
        while cells[cell]:
            record = i64(cells[cell] & low)
            if (
                cells[cell] >> u64(32) == hashes[index]
                and i64(records[record] & low) == stop - start
            ):
                difference = u64(0)
                for word in range(words):
                    difference |= records[record + 1 + word] ^ _word(text, start + 8 * word, stop)
                if not difference:
                    break
            cell = cell + u64(1) & mask
        if not cells[cell]:
            cells[cell] = hashes[index] << u64(32) | u64(used)
            records[used] = count << 32 | stop - start
            for word in range(words):
                records[used + 1 + word] = _word(text, start + 8 * word, stop)
            new[count - known] = index
            used, count = used + 1 + words, count + 1
        codes[index] = records[cells[cell] & low] >> u64(32)
    return used, count
