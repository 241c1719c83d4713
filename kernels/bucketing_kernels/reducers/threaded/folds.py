"""Sums, extremes and variances, all in one pass over the messages.

A kernel is compiled for the accumulators that a call needs, so that they stay in registers.
"""

import functools
import math
from collections.abc import Callable, Collection
from typing import NamedTuple, cast

import numpy as np

from ...jit.compiling import borrow, i64, inlined, u64, variant
from ...jit.lanes import Lanes
from ...jit.vectors import as_type, load, store, where, width_of, zeros, zeros_like
from ...ordering import Floats, Ids, Numbers
from ..contract import Kept, Kind, Messages
from .sharing import CHUNK, Hubs, chunk_number, find_hubs, first_chunk, share_slots
from .strips import (
    ROWS_AHEAD,
    Form,
    Strip,
    equal_strips,
    fetch,
    message_at,
    strip_at,
    write,
)

FOLDS: tuple[Kind, ...] = ("sum", "mean", "min", "max", "var", "std")
ACCUMULATOR_BYTES = 256  # Half of AVX2's registers.

square_root = cast(Callable[[Lanes], Lanes], math.sqrt)


class FoldOutputs(NamedTuple):
    """Each has a row for each node, or no rows if it is not wanted."""

    sum: Floats
    mean: Floats
    min: Floats
    max: Floats
    var: Floats
    std: Floats
    min_edge: Ids
    max_edge: Ids
    var_centre: Floats
    std_centre: Floats
    std_copy: Floats


class State(NamedTuple):
    """Of some of a node's messages."""

    total: Lanes
    centre: Lanes
    """Their mean, less the node's first message. That keeps the digits of close large values."""
    squares: Lanes
    """Their squared distances from their mean."""
    low: Lanes
    high: Lanes
    low_edge: Lanes
    high_edge: Lanes


class Partials(NamedTuple):
    """A `State` for each chunk of a hub and each strip."""

    floats: Floats
    edges: Ids


def fold(
    messages: Messages[Numbers], results: dict[Kind, Floats], kept: dict[Kind, Kept[Numbers]]
) -> None:
    """Write the rows of the nodes that have edges."""
    values, edges = messages.values, messages.layout.edges
    no_floats, no_edges = np.empty((0, 0), values.dtype), np.empty((0, 0), edges.dtype)
    outputs = FoldOutputs(
        sum=results.get("sum", no_floats),
        mean=results.get("mean", no_floats),
        min=results.get("min", no_floats),
        max=results.get("max", no_floats),
        var=results.get("var", no_floats),
        std=results.get("std", no_floats),
        min_edge=kept["min"].edges[0] if "min" in kept else no_edges,
        max_edge=kept["max"].edges[0] if "max" in kept else no_edges,
        var_centre=kept["var"].marks[0] if "var" in kept else no_floats,
        std_centre=kept["std"].marks[0] if "std" in kept else no_floats,
        std_copy=kept["std"].marks[1] if "std" in kept else no_floats,
    )
    needs = _needs(results, kept)
    strips, form = equal_strips(values, messages.weights, ACCUMULATOR_BYTES // needs.accumulators)
    hubs = find_hubs(messages.layout)
    partials = Partials(
        np.empty((hubs.chunks, len(strips), 5, form.width), values.dtype),
        np.empty((hubs.chunks, len(strips), 2, form.width), edges.dtype),
    )
    fold_slots, merge_hubs = _kernels(needs, form)
    arguments = (messages, strips, hubs, partials, outputs)
    share_slots(functools.partial(fold_slots, *arguments), len(edges), values.shape[1])
    if hubs.chunks:
        merge_hubs(*arguments)


class Needs(NamedTuple):
    total: bool
    spread: bool
    low: bool
    high: bool
    edges: bool

    @property
    def accumulators(self) -> int:
        """Rounded to a power of two. Beyond four, spilling some beats narrower lanes."""
        count = self.total + 3 * self.spread + (self.low + self.high) * (1 + self.edges)
        return 1 if count == 1 and self.total else 2 if count <= 2 else 4


def _needs(kinds: Collection[Kind], kept: Collection[Kind]) -> Needs:
    return Needs(
        total="sum" in kinds or "mean" in kinds,
        spread="var" in kinds or "std" in kinds,
        low="min" in kinds,
        high="max" in kinds,
        edges="min" in kept or "max" in kept,
    )


@inlined
def _merge_extremes(state: State, later: State) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The earlier of equal values stays, and so does the first NaN."""
    is_lower = ~(later.low >= state.low) & (state.low == state.low)
    is_higher = ~(later.high <= state.high) & (state.high == state.high)
    return (
        where(is_lower, later.low, state.low),
        where(is_higher, later.high, state.high),
        where(is_lower, later.low_edge, state.low_edge),
        where(is_higher, later.high_edge, state.high_edge),
    )


@inlined
def _merge(state: State, count: int, later: State, later_count: int) -> State:
    """The variance follows Chan, Golub and LeVeque, which for one message is Welford's rule."""
    step = later.centre - state.centre
    centre = state.centre + step * as_type(later_count / (count + later_count), step)
    between = step * (later.centre - centre) * as_type(later_count, step)
    low, high, low_edge, high_edge = _merge_extremes(state, later)
    squares = state.squares + (between + later.squares)
    return State(state.total + later.total, centre, squares, low, high, low_edge, high_edge)


@inlined
def _state_of(messages: Messages[Numbers], slot: int, strip: Strip, pivot: Lanes) -> State:
    message, edges = message_at(messages, slot, strip), messages.layout.edges
    edge = as_type(edges[u64(slot)], zeros_like(edges, message))
    # Adding a negative zero changes nothing, so LLVM leaves it out.
    return State(message, message - pivot, -strip.zero, message, message, edge, edge)


@inlined
def _put_aside(partials: Partials, place: int, state: State) -> None:
    width = width_of(state.total)
    for field, lanes in enumerate(
        (state.total, state.centre, state.squares, state.low, state.high)
    ):
        store(partials.floats, (5 * place + field) * width, lanes)
    for field, lanes in enumerate((state.low_edge, state.high_edge)):
        store(partials.edges, (2 * place + field) * width, lanes)


@inlined
def _take_back(partials: Partials, place: int, zero: Lanes) -> State:
    width = width_of(zero)
    floats, edges = 5 * place * width, 2 * place * width
    return State(
        load(partials.floats, floats, zero),
        load(partials.floats, floats + width, zero),
        load(partials.floats, floats + 2 * width, zero),
        load(partials.floats, floats + 3 * width, zero),
        load(partials.floats, floats + 4 * width, zero),
        load(partials.edges, edges, zero),
        load(partials.edges, edges + width, zero),
    )


@inlined
def _offer(table: Numbers, node: int, later_node: int, strip: Strip, lanes: Lanes) -> None:
    if len(table):
        fetch(table, later_node, strip)
        write(table, node, strip, lanes)


@functools.cache
def _kernels(needs: Needs, form: Form) -> tuple[Callable[..., None], Callable[..., None]]:
    has_total, has_spread, has_low, has_high, has_edges = needs
    width, features, is_lined_up = form
    settings = (*(name for name, is_needed in needs._asdict().items() if is_needed), *form)

    @inlined
    def needed(state: State, zero: Lanes) -> State:
        """What nothing reads, LLVM does not compute."""
        no_edge = state.low_edge ^ state.low_edge
        return State(
            state.total if has_total else zero,
            state.centre if has_spread else zero,
            state.squares if has_spread else zero,
            state.low if has_low else zero,
            state.high if has_high else zero,
            state.low_edge if has_low and has_edges else no_edge,
            state.high_edge if has_high and has_edges else no_edge,
        )

    @inlined
    def finish(
        messages: Messages[Numbers], row: int, strip: Strip, state: State, out: FoldOutputs
    ) -> None:
        nodes, starts, _ = messages.layout
        node, later = nodes[u64(row)], nodes[u64(min(row + ROWS_AHEAD, len(nodes) - 1))]
        degree = as_type(starts[u64(row + 1)] - starts[u64(row)], strip.zero)
        if has_total:
            _offer(out.sum, node, later, strip, state.total)
            if len(out.mean):
                _offer(out.mean, node, later, strip, state.total / degree)
        if has_low:
            _offer(out.min, node, later, strip, state.low)
        if has_high:
            _offer(out.max, node, later, strip, state.high)
        if has_low and has_edges:
            _offer(out.min_edge, node, later, strip, state.low_edge)
        if has_high and has_edges:
            _offer(out.max_edge, node, later, strip, state.high_edge)
        if has_spread:
            mean = message_at(messages, i64(starts[u64(row)]), strip) + state.centre
            variance = state.squares / degree + (mean - mean)  # NaN for one infinite message.
            _offer(out.var, node, later, strip, variance)
            _offer(out.var_centre, node, later, strip, mean)
            if len(out.std):
                _offer(out.std, node, later, strip, square_root(variance))
                _offer(out.std_centre, node, later, strip, mean)
                _offer(out.std_copy, node, later, strip, square_root(variance))

    @variant(*settings)
    def fold_slots(
        messages: Messages[Numbers],
        strips: Ids,
        hubs: Hubs,
        partials: Partials,
        out: FoldOutputs,
        begin: int,
        end: int,
    ) -> None:
        messages, strips, partials, out = borrow((messages, strips, partials, out))
        starts, zero = messages.layout.starts, zeros(messages.values, width)
        row, first = first_chunk(starts, begin)
        while first < end:
            stop = min(first + CHUNK, starts[u64(row + 1)])
            for place in range(len(strips)):
                strip = strip_at(strips, place, zero, features, is_lined_up)
                pivot = message_at(messages, i64(starts[u64(row)]), strip) if has_spread else zero
                state = needed(_state_of(messages, first, strip, pivot), zero)
                for slot in range(first + 1, stop):
                    later = _state_of(messages, slot, strip, pivot)
                    state = needed(_merge(state, slot - first, later, 1), zero)
                if row < hubs.first_row:
                    finish(messages, row, strip, state, out)
                else:
                    chunk = chunk_number(starts, hubs, row, first)
                    _put_aside(partials, chunk * len(strips) + place, state)
            row += stop == starts[u64(row + 1)]
            first = stop

    @variant(*settings)
    def merge_hubs(
        messages: Messages[Numbers], strips: Ids, hubs: Hubs, partials: Partials, out: FoldOutputs
    ) -> None:
        messages, strips, partials, out = borrow((messages, strips, partials, out))
        starts, zero = messages.layout.starts, zeros(messages.values, width)
        for row in range(hubs.first_row, hubs.stop_row):
            start, stop = i64(starts[row]), i64(starts[row + 1])
            for place in range(len(strips)):
                chunk = chunk_number(starts, hubs, row, start)
                state = _take_back(partials, chunk * len(strips) + place, zero)
                for first in range(start + CHUNK, stop, CHUNK):
                    chunk += 1
                    later = _take_back(partials, chunk * len(strips) + place, zero)
                    state = _merge(state, first - start, later, min(CHUNK, stop - first))
                strip = strip_at(strips, place, zero, features, is_lined_up)
                finish(messages, row, strip, state, out)

    return fold_slots, merge_hubs
