"""Number text ids by first appearance."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bucketing_kernels.ordering import Array

from .arrow import from_numpy, to_numpy

MIN_BATCH = 1 << 21
BATCH_PER_NAME = 4  # Every batch hashes the known names again, so it should outweigh them.


class RowError(ValueError):
    """A fault in one edge. The caller knows what that row is called in its input."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(f"row {row:,} (counting from 0) {message}")
        self.row, self.message = row, message


def interleave(src: Any, dst: Any) -> Any:
    """Two columns as one array of text, in reading order."""
    both = pa.concat_arrays([src.cast(pa.large_string()), dst.cast(pa.large_string())])
    return both.take(from_numpy(np.arange(len(both), dtype=np.int32).reshape(2, -1).T.ravel()))


class Numbering:
    """Takes interleaved ids piece by piece, so that their text is never all in memory."""

    def __init__(self) -> None:
        self._names = pa.nulls(0, pa.large_string())
        self._codes: list[Array] = [np.empty(0, np.int32)]
        self._waiting: list[Any] = []
        self._waiting_ids = 0

    def add(self, ids: Any) -> None:
        self._waiting.append(ids)
        self._waiting_ids += len(ids)
        if self._waiting_ids >= max(MIN_BATCH, BATCH_PER_NAME * len(self._names)):
            self._encode()

    def _encode(self) -> None:
        if self._waiting_ids:
            chunks = pc.dictionary_encode(pa.chunked_array([self._names, *self._waiting])).chunks
            known = len(self._names)
            self._codes += [to_numpy(chunk.indices) for chunk in chunks[1 if known else 0 :]]
            self._names = chunks[-1].dictionary
        self._waiting, self._waiting_ids = [], 0

    def finish(self) -> tuple[Array, Array, Any]:
        """`src`, `dst`, and an Arrow array of the names, without the blanks around them."""
        self._encode()
        src, dst = (
            np.concatenate([codes[end::2] for codes in self._codes], dtype=np.int64)
            for end in (0, 1)
        )
        names, self._codes = self._names, []
        try:
            names.validate(full=True)
        except pa.ArrowInvalid:
            raw = names.cast(pa.large_binary()).to_pylist()
            damaged = np.array([name.decode(errors="ignore").encode() != name for name in raw])
            raise RowError(
                first_row(src, dst, damaged),
                "is not UTF-8: name the file's encoding with --encoding, such as cp1252",
            ) from None

        trimmed = pc.utf8_trim_whitespace(names)
        if not trimmed.equals(names):
            merged = pc.dictionary_encode(trimmed)
            renumbered = to_numpy(merged.indices).astype(np.int64)
            src, dst, names = renumbered[src], renumbered[dst], merged.dictionary
        if (empty := to_numpy(pc.binary_length(names)) == 0).any():
            raise missing_id(first_row(src, dst, empty))
        return src, dst, names


def missing_id(row: int) -> RowError:
    return RowError(row, "has a missing id: fill it in, or remove the edge")


def first_row(src: Array, dst: Array, is_marked: Array) -> int:
    """The first edge with an end whose name is marked."""
    return int((is_marked[src] | is_marked[dst]).argmax())
