"""Sharing a layout's rows out among threads, and the arrays for their results.

Order statistics and users' loops take whole rows, and share a hub by its strips.
"""

import functools
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...jit.compiling import CACHE_LINE_BYTES, copy_bytes, i64, kernel, u64
from ...jit.threads import run_ranges, run_tasks, task_count
from ...ordering import Ids, Numbers
from ..contract import Layout
from ..numpy_formulas import stored

MIN_SHARE_VALUES = 1 << 20  # Messages times features that repay waking a thread.
PAGE_BYTES = 4096
HUGE_PAGE_BYTES = 1 << 21
MIN_SHARE_BYTES = 1 << 22
BYTE = np.dtype(np.uint8)
NO_DEGREES = np.empty(0, np.int32)


class Share(NamedTuple):
    """One task: some strips of some rows."""

    first_row: int
    stop_row: int
    first_strip: int
    stop_strip: int
    widest: int
    """The largest degree among the rows."""


@kernel
def row_at(starts: Ids, slot: int) -> int:
    """The row that has this slot or, for the end of the slots, the number of rows in use."""
    low, high = 0, len(starts) - 1
    while low < high:  # np.searchsorted takes most of a second to compile.
        middle = (low + high) // 2
        if starts[middle + 1] > slot or starts[middle] == starts[-1]:
            high = middle
        else:
            low = middle + 1
    return low


def share_rows(
    work: Callable[[Share], object], layout: Layout[Ids], strips: int, slot_values: int
) -> None:
    """Call `work` on shares that cover the rows. A slot costs as much as `slot_values` values."""
    starts, slots = layout.starts, len(layout.edges)
    count = max(min(2 * task_count(), slots * slot_values // MIN_SHARE_VALUES), 1)
    cuts = {0, row_at(starts, slots)}
    if count > 1:
        inside = [row_at(starts, slots * part // count) for part in range(1, count)]
        cuts.update(inside)
        # A row that holds more than one of those cuts gets shares of its own.
        cuts.update(row + 1 for row, other in pairwise(inside) if row == other)
    shares = []
    for first, stop in pairwise(sorted(cuts)):
        widest = int(starts[stop] - starts[stop - 1])
        parts = max(min(widest * count // slots, strips), 1)
        for low, high in pairwise(strips * part // parts for part in range(parts + 1)):
            shares.append(Share(first, stop, low, high, widest))
    if shares and strips:
        run_tasks(work, shares)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Rows that begin a cache line touch fewer of them. A large array lies on whole huge pages,
    which NumPy asks for and which are many times quicker to touch for the first time."""
    size = math.prod(shape) * dtype.itemsize
    if size < PAGE_BYTES:
        return np.empty(shape, dtype)
    unit = HUGE_PAGE_BYTES if size >= HUGE_PAGE_BYTES else CACHE_LINE_BYTES
    room = np.empty(size + -size % unit + unit, np.uint8)
    return np.ndarray(shape, dtype, room, _bytes_to_next(room, unit))


@kernel
def _bytes_to_next(room: NDArray[np.uint8], unit: int) -> int:
    return -i64(room.ctypes.data) % unit


def node_degrees(layout: Layout[Ids], num_nodes: int) -> Ids:
    degrees = np.zeros(num_nodes, layout.starts.dtype)
    _write_degrees(layout.nodes, layout.starts, degrees)
    return degrees


@kernel
def _write_degrees(nodes: Ids, starts: Ids, degrees: Ids) -> None:
    for row in range(u64(len(nodes))):
        if 0 <= nodes[row] < len(degrees):
            degrees[u64(nodes[row])] = starts[row + u64(1)] - starts[row]


def new_result(
    shape: tuple[int, ...], dtype: np.dtype[Any], degrees: Ids | None = None, fill: float = 0
) -> Numbers:
    """With `degrees`, the rows without edges are `fill` already.

    The others are then written in order of degree, so every thread would meet every fresh page,
    and wait while another clears it. Here each page is first touched by one thread.
    """
    result = aligned_empty(shape, dtype)
    if (size := result.nbytes) and (degrees is not None or size >= 2 * MIN_SHARE_BYTES):
        count, row_bytes = shape[0], size // shape[0]
        arguments = (
            np.ndarray(size, BYTE, result),
            NO_DEGREES if degrees is None else degrees,
            _blank_row(repr(fill), dtype, row_bytes),
        )
        run_ranges(functools.partial(_prepare, *arguments), count, MIN_SHARE_BYTES // row_bytes + 1)
    return result


@functools.lru_cache(maxsize=64)
def _blank_row(fill: str, dtype: np.dtype[Any], size: int) -> NDArray[np.uint8]:
    """Its key is text, in which -0.0 is not 0.0."""
    value = stored(np.array(float(fill)), dtype)
    return np.full(size // dtype.itemsize, value).view(BYTE)


@kernel
def _prepare(
    flat: NDArray[np.uint8], degrees: Ids, blank: NDArray[np.uint8], start: int, stop: int
) -> None:
    """On bytes, so that it is compiled once for every type."""
    size = len(blank)
    for index in range(start * size, stop * size, PAGE_BYTES):
        flat[u64(index)] = 0
    for row in range(u64(start), u64(min(stop, len(degrees)))):
        if degrees[row] == 0:
            copy_bytes(flat, i64(row) * size, blank)
