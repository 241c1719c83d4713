"""Sharing a layout out among threads, in two ways that keep the bits independent of their number.

A fold takes any range of slots, and cuts a *hub*, a node with more than `CHUNK` edges, into chunks
that are counted from its first slot. Each chunk leaves a partial result, and those are merged in
order. Any other reducer takes whole rows, and shares a hub by its strips.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...jit.compiling import CACHE_LINE_BYTES, i64, inlined, kernel, u64
from ...jit.threads import run_ranges, run_tasks, task_count
from ...ordering import Floats, Ids
from ..contract import Layout

CHUNK = 1024
MIN_SHARE_VALUES = 1 << 20  # Messages times features that repay waking a thread.
MIN_FEATURES = 8  # Fewer take as long.
PAGE_BYTES = 4096
HUGE_PAGE_BYTES = 1 << 21
MIN_SHARE_BYTES = 1 << 22


class Hubs(NamedTuple):
    """The rows of the hubs, which are the last in use."""

    first_row: int
    stop_row: int
    chunks: int
    """A bound on the numbers that `chunk_number` gives."""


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
    if slot < starts[-1]:
        return i64(np.searchsorted(starts, slot, side="right") - 1)
    return i64(np.searchsorted(starts, slot))


def find_hubs(layout: Layout[Ids]) -> Hubs:
    return Hubs(*_find_hubs(layout.starts))


@kernel
def _find_hubs(starts: Ids) -> tuple[int, int, int]:
    first = stop = row_at(starts, i64(starts[-1]))
    while first > 0 and starts[first] - starts[first - 1] > CHUNK:
        first -= 1
    return first, stop, (starts[stop] - starts[first]) // CHUNK + stop - first


@inlined
def chunk_number(starts: Ids, hubs: Hubs, row: int, first_slot: int) -> int:
    return i64(first_slot - starts[u64(hubs.first_row)]) // CHUNK + row - hubs.first_row


@inlined
def first_chunk(starts: Ids, slot: int) -> tuple[int, int]:
    """The row and the first slot of the first chunk that begins at `slot` or later."""
    row = row_at(starts, slot)
    first = starts[row] + (slot - starts[row] + CHUNK - 1) // CHUNK * CHUNK
    if first > slot and first >= starts[row + 1]:
        return row + 1, i64(starts[row + 1])
    return row, first


def share_slots(work: Callable[[int, int], object], slots: int, features: int) -> None:
    """Call `work(begin, end)` on ranges that cover the slots."""
    run_ranges(work, slots, max(MIN_SHARE_VALUES // max(features, MIN_FEATURES), 1))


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


def new_result(degrees: Ids, like: Floats, fill: float) -> Floats:
    """A row for each node, in which those of the nodes without edges are `fill` already.

    Rows are then written in order of degree, so every thread would meet every fresh page, and
    wait while another clears it. Here each page is first touched by one thread.
    """
    result = aligned_empty((len(degrees), like.shape[1]), like.dtype)
    grain = MIN_SHARE_BYTES // max(like.shape[1] * like.itemsize, 1) + 1
    run_ranges(lambda *rows: _prepare(degrees, result, float(fill), *rows), len(degrees), grain)
    return result


@kernel
def _prepare(degrees: Ids, result: Floats, fill: float, start: int, stop: int) -> None:
    flat, features = result.reshape(-1), result.shape[1]
    for index in range(start * features, stop * features, PAGE_BYTES // result.itemsize):
        flat[u64(index)] = fill
    for node in range(u64(start), u64(stop)):
        if degrees[node] == 0:
            for feature in range(u64(features)):
                result[node, feature] = fill
