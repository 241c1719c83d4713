"""A field of a sharded schedule as one array."""

from typing import overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bucketing_kernels.ordering import Ids

from .shards import Records, Shards


class LazyArray:
    """A one-dimensional array on disk. A slice reads only its own part; `numpy.asarray` reads all.

    Reading a shard that is missing or damaged raises a `ValueError` that names it.
    """

    ndim = 1

    def __init__(self, shards: Shards, segments: Records) -> None:
        self._shards, self.dtype = shards, shards.dtype
        is_per_node = shards.field == "nids"
        self._shard_numbers = segments["shard"]
        self._firsts = segments["first_node" if is_per_node else "first_edge"]
        lengths = segments["nodes" if is_per_node else "edges"]
        self._bounds = np.concatenate([[0], lengths.cumsum()])
        self.shape = (int(self._bounds[-1]),)

    def __len__(self) -> int:
        return self.shape[0]

    @overload
    def __getitem__(self, index: int) -> np.signedinteger: ...
    @overload
    def __getitem__(self, index: slice) -> Ids: ...
    def __getitem__(self, index: int | slice) -> np.signedinteger | Ids:
        if not isinstance(index, slice) and np.ndim(index):
            raise TypeError("an array on disk takes a number or a slice: load it with np.asarray")
        rows = range(len(self))[index]
        if isinstance(rows, int):
            entry: np.signedinteger = self._read(rows, rows + 1)[0]
            return entry
        start, stop = (min(rows[0], rows[-1]), max(rows[0], rows[-1]) + 1) if rows else (0, 0)
        return self._read(start, stop)[:: rows.step]

    def _read(self, start: int, stop: int) -> Ids:
        """A shard's segments in any range follow each other in it, so each is opened once."""
        clipped = self._bounds.clip(start, stop)
        segments = np.flatnonzero(np.diff(clipped))
        by_shard: dict[int, list[int]] = {}
        numbers = self._shard_numbers[segments]
        for at, shard in zip(segments.tolist(), numbers.tolist(), strict=True):
            by_shard.setdefault(shard, []).append(at)
        out = np.empty(stop - start, self.dtype)
        for shard, runs in by_shard.items():
            spans = [range(clipped[at] - start, clipped[at + 1] - start) for at in runs]
            first = int(self._firsts[runs[0]] + clipped[runs[0]] - self._bounds[runs[0]])
            rows = self._shards.read(shard, first, first + sum(map(len, spans)))
            for span in spans:
                out[span.start : span.stop] = rows[: len(span)]
                rows = rows[len(span) :]
        return out

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[np.generic]:
        return self[:].astype(dtype or self.dtype, copy=False)

    def tolist(self) -> list[int]:
        """All of it, as Python's integers."""
        ids: list[int] = self[:].tolist()
        return ids

    def __repr__(self) -> str:
        return f"<{self._shards.field} on disk: {len(self):,} of {self.dtype}>"
