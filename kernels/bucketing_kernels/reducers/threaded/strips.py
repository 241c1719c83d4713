"""Reading messages a *strip* at a time: consecutive features, at most one for each lane.

A strip never crosses from one head into the next, so one weight scales all of it. The kernels here
take their weights in slot order.
"""

import functools
from typing import NamedTuple

import numpy as np

from ...jit.compiling import CACHE_LINE_BYTES, i64, inlined, prefetch_far, u64
from ...jit.lanes import Lanes
from ...jit.vectors import (
    as_type,
    item_bytes,
    load,
    load_first,
    store,
    store_first,
    widen,
    width_of,
)
from ...ordering import Floats, Ids, Numbers
from ..contract import Messages

AHEAD = 24
"""Slots between asking for a message and using it."""
ROWS_AHEAD = 4
"""Rows between asking for a row of a result and writing it."""


class Strip(NamedTuple):
    first: int
    features: int
    head: int
    zero: Lanes
    """Of the type that is computed in."""


def _head_size(values: Floats, weights: Floats | None) -> int:
    """Without features it is 1, so that there is still a width to compile for."""
    return max(int(values.shape[1] // (1 if weights is None else weights.shape[1])), 1)


def lane_count(values: Floats, weights: Floats | None, most_bytes: int) -> int:
    """The least power of two that covers a head, as far as it fits in `most_bytes`."""
    return min(1 << (_head_size(values, weights) - 1).bit_length(), most_bytes // values.itemsize)


def list_strips(values: Floats, weights: Floats | None, length: int) -> Ids:
    return _strip_table(values.shape[1], 1 if weights is None else weights.shape[1], length)


@functools.lru_cache(maxsize=256)
def _strip_table(features: int, heads: int, length: int) -> Ids:
    size = features // heads
    table = [
        (head * size + first, min(length, size - first), head)
        for head in range(heads)
        for first in range(0, size, length)
    ]
    return np.array(table, np.int64).reshape(-1, 3)


@inlined
def strip_at(strips: Ids, place: int, zero: Lanes) -> Strip:
    return Strip(strips[u64(place), 0], strips[u64(place), 1], strips[u64(place), 2], zero)


@inlined
def read(table: Numbers, row: int, strip: Strip) -> Lanes:
    """One strip of a row. Lanes beyond the strip's features are zero."""
    offset = i64(row) * table.shape[-1] + strip.first
    if strip.features == width_of(strip.zero):
        return load(table, offset, strip.zero)
    return load_first(table, offset, strip.features, strip.zero)


@inlined
def write(table: Numbers, row: int, strip: Strip, lanes: Lanes) -> None:
    offset = i64(row) * table.shape[-1] + strip.first
    if strip.features == width_of(strip.zero):
        store(table, offset, lanes)
    else:
        store_first(table, offset, strip.features, lanes)


@inlined
def fetch(table: Numbers, row: int, strip: Strip) -> None:
    """Ask the CPU for a strip that is needed soon."""
    offset, line = i64(row) * table.shape[-1] + strip.first, CACHE_LINE_BYTES // item_bytes(table)
    for feature in range(0, width_of(strip.zero), line):
        if feature < strip.features:
            prefetch_far(table, offset + feature)
    prefetch_far(table, offset + strip.features - 1)


@inlined
def weighted(lanes: Lanes, weights: Floats | None, slot: int, strip: Strip) -> Lanes:
    if weights is None:
        return lanes
    return lanes * as_type(weights[u64(slot), u64(strip.head)], lanes)


@inlined
def message_at(messages: Messages[Numbers], slot: int, strip: Strip) -> Lanes:
    values, sources = messages.values, messages.sources
    fetch(values, sources[u64(min(slot + AHEAD, len(sources) - 1))], strip)
    lanes = widen(read(values, sources[u64(slot)], strip))
    return weighted(lanes, messages.weights, slot, strip)
