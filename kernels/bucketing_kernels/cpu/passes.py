"""Simple threaded passes over one array."""

import numpy as np

from ..jit.compiling import GRAIN, i64, kernel, u64
from ..jit.threads import run_ranges
from ..ordering import Ids, Numbers

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def bounds(values: Ids) -> tuple[int, int]:
    """The minimum and the maximum. Without values, the first is above the second."""
    if len(values) < 2 * GRAIN:
        return range_bounds(values, 0, len(values))
    found = run_ranges(lambda start, stop: range_bounds(values, start, stop), len(values), GRAIN)
    return min(low for low, _ in found), max(high for _, high in found)


@kernel
def range_bounds(values: Ids, start: int, stop: int) -> tuple[int, int]:
    if start == stop:
        return INT64_MAX, INT64_MIN
    low = high = values[start]
    for index in range(u64(start), u64(stop)):
        low = min(low, values[index])
        high = max(high, values[index])
    return i64(low), i64(high)


def gather(values: Ids, indices: Ids, out: Numbers) -> None:
    """`out[:] = values[indices]`, where `out` may be `indices` itself."""
    run_ranges(lambda start, stop: _gather(values, indices, out, start, stop), len(out), GRAIN)


@kernel
def _gather(values: Ids, indices: Ids, out: Numbers, start: int, stop: int) -> None:
    for index in range(u64(start), u64(stop)):
        out[index] = values[u64(indices[index])]


@kernel
def payload_at(payload: Ids | None, edge: int) -> int:
    if payload is None:
        return i64(edge)
    return i64(payload[edge])


@kernel
def claim(cursors: Ids, index: int) -> int:
    """The place that a cursor points to. The cursor moves on."""
    place = u64(cursors[index])
    cursors[index] = place + u64(1)
    return place


def group_by(groups: Ids, count: int = 0) -> tuple[Numbers, Numbers]:
    """The stable order of small non-negative numbers, and each number's offset in it."""
    offsets = np.concatenate([[0], np.bincount(groups, minlength=count).cumsum()])
    order = np.empty(len(groups), np.int64)
    _group_by(groups, offsets.copy(), order)
    return order, offsets


@kernel
def _group_by(groups: Ids, cursors: Ids, order: Ids) -> None:
    for index in range(u64(len(groups))):
        order[claim(cursors, u64(groups[index]))] = index
