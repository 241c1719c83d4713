"""Each edge's share among its node's edges, and its gradient.

Scores have few heads, so lanes go across consecutive slots instead: the scores of many nodes are
brought into cache in slot order, and exponentiated as one flat array.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ...jit.compiling import GRAIN, borrow, i64, inlined, kernel, prefetch, u64, variant
from ...jit.lanes import Lanes
from ...jit.threads import run_ranges
from ...jit.vectors import as_type, load, reinterpret, shift_left, store, where, zeros, zeros_like
from ...ordering import Floats, Ids
from ..contract import Layout
from .sharing import Share, aligned_empty, share_rows

WIDTH = 16
GROUP_VALUES = 2048
SCORES_AHEAD = 48
COST = 16  # Of a score, against a value in a fold.
LN2_HIGH = 0.693145751953125  # Few digits, so that its multiples are exact.
LN2_LOW = 1.4286068203094173e-06


def softmax(layout: Layout[Ids], scores: Floats) -> Floats:
    shares, heads = aligned_empty(scores.shape, scores.dtype), scores.shape[1]
    share_out = _kernel(scores.dtype, heads)

    def run(share: Share) -> None:
        room = np.zeros(max(share.widest * heads, GROUP_VALUES) + WIDTH, scores.dtype)
        share_out(layout, scores, share, room, room.view(f"i{room.itemsize}"), shares)

    share_rows(run, layout, heads > 0, COST * heads)
    return shares


def softmax_backward(layout: Layout[Ids], shares: Floats, upstream: Floats) -> Floats:
    """In three steps, so that only one array is visited out of order."""
    gradient, heads = aligned_empty(shares.shape, shares.dtype), shares.shape[1]
    flat = (shares.reshape(-1), upstream.reshape(-1), gradient.reshape(-1))
    run_ranges(functools.partial(_multiply, *flat), gradient.size, GRAIN)
    share_rows(functools.partial(_spread_sums, layout, gradient), layout, heads > 0, COST * heads)
    run_ranges(functools.partial(_subtract_sums, *flat), gradient.size, GRAIN)
    return gradient


@inlined
def _fetch_later(table: Floats, edges: Ids, slot: int) -> None:
    prefetch(table, i64(edges[u64(min(slot + SCORES_AHEAD, len(edges) - 1))]) * table.shape[1])


@kernel
def _multiply(shares: Floats, upstream: Floats, out: Floats, start: int, stop: int) -> None:
    for place in range(u64(start), u64(stop)):
        out[place] = shares[place] * upstream[place]


@kernel
def _spread_sums(layout: Layout[Ids], table: Floats, share: Share) -> None:
    """Replace each edge's row by the sum over its node."""
    (_, starts, edges), table = borrow((layout, table))
    for row in range(share.first_row, share.stop_row):
        start, stop = i64(starts[u64(row)]), i64(starts[u64(row + 1)])
        for head in range(u64(table.shape[1])):
            total = 0.0
            for slot in range(start, stop):
                _fetch_later(table, edges, slot)
                total += table[u64(edges[u64(slot)]), head]
            for slot in range(start, stop):
                table[u64(edges[u64(slot)]), head] = total


@kernel
def _subtract_sums(shares: Floats, upstream: Floats, sums: Floats, start: int, stop: int) -> None:
    for place in range(u64(start), u64(stop)):
        sums[place] = shares[place] * (upstream[place] - sums[place])


@inlined
def _subtract_tops(room: Floats, start: int, stop: int, heads: int) -> None:
    for head in range(heads):
        top = room[u64(start * heads + head)]
        for place in range(start + 1, stop):
            top = max(top, room[u64(place * heads + head)])
        for place in range(start, stop):
            room[u64(place * heads + head)] -= top


@inlined
def _normalize(room: Floats, start: int, stop: int, heads: int) -> None:
    for head in range(heads):
        total = 0.0
        for place in range(start, stop):
            total += room[u64(place * heads + head)]
        scale = room.dtype.type(1 / total)
        for place in range(start, stop):
            room[u64(place * heads + head)] *= scale


def _exponential(dtype: np.dtype[np.floating]) -> Callable[[Lanes, Lanes], Lanes]:
    """`exp` of numbers up to 0, as a power of two times a Taylor series of what is left."""
    limits = np.finfo(dtype)
    digits, bias, lowest = int(limits.nmant), int(limits.maxexp) - 1, math.log(limits.tiny)
    last_term = 7 if dtype == np.float32 else 13
    coefficients = tuple(1 / math.factorial(term) for term in range(last_term, -1, -1))

    @inlined
    def exponential(x: Lanes, integers: Lanes) -> Lanes:
        # Adding this rounds to a whole number, and leaves it plus the bias in the lowest bits.
        rounder = as_type(1.5 * 2.0**digits + bias, x)
        rounded = x * as_type(1 / math.log(2), x) + rounder
        power = rounded - rounder
        rest = x - power * as_type(LN2_HIGH, x) - power * as_type(LN2_LOW, x)
        series = as_type(0, x)
        for coefficient in coefficients:
            series = series * rest + as_type(coefficient, x)
        scale = reinterpret(shift_left(reinterpret(rounded, integers), digits), x)
        return where(x < as_type(lowest, x), as_type(0, x), series * scale)

    return exponential


@functools.cache
def _kernel(dtype: np.dtype[np.floating], heads: int) -> Callable[..., None]:
    exponential = _exponential(dtype)

    @variant(dtype, heads)
    def share_out(
        layout: Layout[Ids], scores: Floats, share: Share, room: Floats, words: Ids, shares: Floats
    ) -> None:
        (_, starts, edges), scores, room, shares = borrow((layout, scores, room, shares))
        zero = zeros(room, WIDTH)
        row = share.first_row
        while row < share.stop_row:
            first_row, base = row, i64(starts[u64(row)])
            row += 1
            while row < share.stop_row and (starts[u64(row + 1)] - base) * heads <= GROUP_VALUES:
                row += 1
            stop = i64(starts[u64(row)])
            for slot in range(base, stop):
                _fetch_later(scores, edges, slot)
                for head in range(heads):
                    room[u64((slot - base) * heads + head)] = scores[u64(edges[u64(slot)]), head]

            for own in range(first_row, row):
                _subtract_tops(room, starts[u64(own)] - base, starts[u64(own + 1)] - base, heads)
            for place in range(0, (stop - base) * heads, WIDTH):
                store(room, place, exponential(load(room, place, zero), zeros_like(words, zero)))
            for own in range(first_row, row):
                _normalize(room, starts[u64(own)] - base, starts[u64(own + 1)] - base, heads)

            for slot in range(base, stop):
                _fetch_later(shares, edges, slot)
                for head in range(heads):
                    shares[u64(edges[u64(slot)]), head] = room[u64((slot - base) * heads + head)]

    return share_out
