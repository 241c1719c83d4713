"""Ids that are not integers yet: text, numbered by first appearance, and whole floats."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bucketing_kernels.jit.threads import run_tasks
from bucketing_kernels.ordering import Ids

from ..backends import numba_repays
from .arrow import from_numpy, offsets_and_text, to_numpy

if TYPE_CHECKING:
    from bucketing_kernels.text.strings import StringTable

SECONDS_SAVED_PER_ID = 1e-7
# ASCII's white space and Unicode's separators. Other control characters are part of a name.
BLANKS = " \t\n\f\r\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
BLANKS += "".join(map(chr, range(0x2000, 0x200B)))


class RowError(ValueError):
    """A fault in one edge. The caller knows what that row is called in its input."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(f"row {row:,} (counting from 0) {message}")
        self.row, self.message = row, message


def interleave(src: pa.Array, dst: pa.Array) -> pa.Array:
    """Two columns as one array of text, in reading order."""
    both = pa.concat_arrays([src.cast(pa.large_string()), dst.cast(pa.large_string())])
    return both.take(from_numpy(np.arange(len(both), dtype=np.int32).reshape(2, -1).T.ravel()))


class Numbering:
    """Takes interleaved ids chunk by chunk, so that their text is never all in memory."""

    def __init__(self) -> None:
        self._names = [pa.nulls(0, pa.large_string())]
        self._codes: list[Ids] = [np.empty(0, np.int32)]
        self._waiting: list[pa.Array] = []
        self._count = 0
        self._table: StringTable | None = None

    def add(self, ids: pa.Array) -> None:
        if len(ids):
            self._waiting.append(ids)
            self._count += len(ids)
        if self._table is None and numba_repays(self._count * SECONDS_SAVED_PER_ID):
            from bucketing_kernels.text.strings import StringTable

            self._table = StringTable()
        while self._table is not None and self._waiting:
            ids = self._waiting.pop(0)
            codes, new = self._table.add(*offsets_and_text(ids))
            self._codes.append(codes)
            self._names.append(ids.take(from_numpy(new)))

    def finish(self) -> tuple[Ids, Ids, pa.Array]:
        """`src`, `dst`, and an Arrow array of the names, without the blanks around them."""
        if self._waiting:
            chunks = pc.dictionary_encode(pa.chunked_array(self._waiting)).chunks
            self._codes += [to_numpy(chunk.indices) for chunk in chunks]
            self._names.append(chunks[-1].dictionary)
        self._table, self._waiting = None, []
        src, dst = run_tasks(
            lambda end: np.concatenate([codes[end::2] for codes in self._codes], dtype=np.int64),
            (0, 1),
        )
        names, self._codes = pa.concat_arrays(self._names), []
        try:
            names.validate(full=True)
        except pa.ArrowInvalid:
            raw = names.cast(pa.large_binary()).to_pylist()
            damaged = np.array([name.decode(errors="ignore").encode() != name for name in raw])
            raise RowError(
                first_row(src, dst, damaged),
                "is not UTF-8: name the file's encoding with `encoding`, such as cp1252",
            ) from None

        trimmed = without_blanks(names)
        if not trimmed.equals(names):
            merged = pc.dictionary_encode(trimmed)
            renumbered = to_numpy(merged.indices).astype(np.int64)
            src, dst, names = renumbered[src], renumbered[dst], merged.dictionary
        if (empty := to_numpy(pc.binary_length(names)) == 0).any():
            raise missing_id(first_row(src, dst, empty))
        return src, dst, names


def without_blanks(names: pa.Array) -> pa.Array:
    """The names as reading keeps them. Writing refuses any that this changes."""
    return pc.utf8_trim(names, BLANKS)


def missing_id(row: int) -> RowError:
    return RowError(row, "has a missing id: fill it in, or remove the edge")


def first_row(src: Ids, dst: Ids, is_marked: NDArray[np.bool_]) -> int:
    """The first edge with an end whose name is marked."""
    return int((is_marked[src] | is_marked[dst]).argmax())


def whole_numbers(values: NDArray[Any]) -> Ids:
    """Floats or unsigned integers as int64, provided that each is certain to be the id meant."""
    if values.dtype.kind == "f":
        exact_below = min(2.0 ** (np.finfo(values.dtype).nmant + 1), 2.0**63)
        is_bad = ~((np.abs(values) < exact_below) & (values == np.floor(values)))
        fault = f"is not a whole number that {values.dtype} holds exactly: store ids as integers"
    else:
        is_bad, fault = values >= 2**63, "is beyond int64: renumber the ids, or store them as text"
    if is_bad.any():
        row = int(is_bad.argmax())
        if np.isnan(values[row]):
            raise missing_id(row)
        raise RowError(row, f"has the id {values[row]}, which {fault}")
    return values.astype(np.int64)
