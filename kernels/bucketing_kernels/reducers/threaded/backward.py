"""The gradients of the shipped reducers, in one pass over the edges by their source.

Each statistic has a rule for what one message gets of its node's upstream gradient, from what the
forward pass kept. A source adds those up in a fixed order, so nothing is scattered.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...jit.compiling import borrow, i64, inlined, kernel, u64, variant
from ...jit.lanes import Lanes
from ...jit.vectors import add_up, as_type, where, zeros
from ...ordering import Floats, Ids, Numbers
from ..contract import KEPT_COUNTS, Gradients, Kept, Kind, Layout, Returns, Statistic
from ..ranking import QUANTILE, TRIMMED_MEAN
from .laying_out import rows_in_edge_order, rows_in_slot_order
from .order_statistics import ranks_in_use
from .sharing import (
    CHUNK,
    Hubs,
    aligned_empty,
    chunk_number,
    find_hubs,
    first_chunk,
    new_result,
    node_degrees,
    share_slots,
)
from .strips import (
    ROWS_AHEAD,
    Form,
    Strip,
    equal_strips,
    fetch,
    read,
    slot_ahead,
    strip_at,
    weighted,
    write,
)


class Term(NamedTuple):
    """One statistic's part in the gradient."""

    upstream: Floats
    edges: Ids
    marks: Floats
    setting: float


class Arrival(NamedTuple):
    """One message, as it reached its node."""

    message: Lanes
    edge: int
    node: int
    degree: int


Rule: TypeAlias = Callable[[Term, Arrival, Strip], Lanes]


def reduce_backward(
    statistics: Sequence[Statistic],
    upstreams: Sequence[Floats],
    kept: Sequence[Kept[Numbers]],
    degrees: Ids,
    returns: Returns[Ids],
    values: Floats,
    weights: Floats | None,
    for_values: bool,
    for_weights: bool,
) -> Gradients[Floats]:
    receivers, layout = returns.receivers, returns.layout
    if layout is None:
        places = np.arange(len(values) + 1, dtype=receivers.dtype)
        layout = Layout(places[:-1], places, places[:-1])
    features, of_values, of_weights = upstreams[0].shape[1], None, None
    if for_values:
        of_values = new_result(node_degrees(layout, len(values)), upstreams[0], 0)
    if for_weights and weights is not None:
        of_weights = aligned_empty(weights.shape, weights.dtype)
    kinds = tuple(statistic.kind for statistic in statistics)
    terms = tuple(
        Term(upstream, own.edges, own.marks, float(statistic.setting))
        for statistic, upstream, own in zip(statistics, upstreams, kept, strict=True)
    )
    is_plain = set(kinds) <= {"sum", "mean"} and not for_weights
    strips, form = equal_strips(upstreams[0], weights, 256 if is_plain else 128)
    hubs = find_hubs(layout)
    partials = aligned_empty((hubs.chunks if for_values else 0, features), values.dtype)
    weights = None if weights is None else rows_in_slot_order(weights, layout.edges)
    inputs = (terms, degrees, layout, receivers, values, weights, strips, hubs)
    work = functools.partial(_kernel(kinds, form), *inputs, partials, of_values, of_weights)
    share_slots(work, len(receivers), len(kinds) * features)
    if of_values is not None and hubs.chunks:
        _add_chunks(layout, hubs, partials, of_values)
    if of_weights is not None:
        of_weights = rows_in_edge_order(of_weights, layout.edges)
    return Gradients(of_values, of_weights)


@kernel
def _add_chunks(layout: Layout[Ids], hubs: Hubs, partials: Floats, out: Floats) -> None:
    nodes, starts, _ = layout
    for row in range(hubs.first_row, hubs.stop_row):
        total = out[nodes[row]]
        total[:] = 0
        for first in range(starts[row], starts[row + 1], CHUNK):
            partial = partials[chunk_number(starts, hubs, row, first)]
            for feature in range(len(total)):
                total[feature] += partial[feature]


@inlined
def _add_dot(dots: Floats, slot: int, head: int, dot: float, is_first: bool) -> None:
    if not is_first:
        dot += dots[u64(slot), u64(head)]
    dots[u64(slot), u64(head)] = dot


@inlined
def _kept(table: Numbers, plane: int, arrival: Arrival, strip: Strip) -> Lanes:
    return read(table, plane * table.shape[1] + arrival.node, strip)


@inlined
def _sum(term: Term, arrival: Arrival, strip: Strip) -> Lanes:
    return read(term.upstream, arrival.node, strip)


@inlined
def _mean(term: Term, arrival: Arrival, strip: Strip) -> Lanes:
    return _sum(term, arrival, strip) * as_type(1 / arrival.degree, strip.zero)


@inlined
def _is_chosen(term: Term, plane: int, arrival: Arrival, strip: Strip) -> Lanes:
    chosen = _kept(term.edges, plane, arrival, strip)
    return chosen == as_type(arrival.edge, chosen)


@inlined
def _chosen(term: Term, arrival: Arrival, strip: Strip) -> Lanes:
    return where(_is_chosen(term, 0, arrival, strip), _sum(term, arrival, strip), strip.zero)


@inlined
def _half_of_var(term: Term, arrival: Arrival, strip: Strip) -> Lanes:
    return _mean(term, arrival, strip) * (arrival.message - _kept(term.marks, 0, arrival, strip))


@inlined
def _var(term: Term, arrival: Arrival, strip: Strip) -> Lanes:
    return _half_of_var(term, arrival, strip) * as_type(2, strip.zero)


@inlined
def _std(term: Term, arrival: Arrival, strip: Strip) -> Lanes:
    std = _kept(term.marks, 1, arrival, strip)
    return where(std == strip.zero, strip.zero, _half_of_var(term, arrival, strip) / std)


@inlined
def _quantile(term: Term, arrival: Arrival, strip: Strip) -> Lanes:
    share, zero = ranks_in_use(QUANTILE, term.setting, arrival.degree)[2], strip.zero
    is_low, is_high = _is_chosen(term, 0, arrival, strip), _is_chosen(term, 1, arrival, strip)
    slope = where(is_low, as_type(1 - share, zero), zero) + where(
        is_high, as_type(share, zero), zero
    )
    return where(is_low | is_high, slope * _sum(term, arrival, strip), zero)


@inlined
def _ranks_below(one: Lanes, one_edge: Lanes, other: Lanes, other_edge: Lanes) -> Lanes:
    is_number, is_other_nan = one == one, other != other
    is_tied = (one == other) | (~is_number & is_other_nan)
    return (one < other) | (is_number & is_other_nan) | (is_tied & (one_edge < other_edge))


@inlined
def _topk_sum(term: Term, arrival: Arrival, strip: Strip) -> Lanes:
    low, low_edge = _kept(term.marks, 0, arrival, strip), _kept(term.edges, 0, arrival, strip)
    is_below = _ranks_below(arrival.message, as_type(arrival.edge, low_edge), low, low_edge)
    return where(is_below, strip.zero, _sum(term, arrival, strip))


@inlined
def _trimmed_mean(term: Term, arrival: Arrival, strip: Strip) -> Lanes:
    high, high_edge = _kept(term.marks, 1, arrival, strip), _kept(term.edges, 1, arrival, strip)
    is_above = _ranks_below(high, high_edge, arrival.message, as_type(arrival.edge, high_edge))
    weight = as_type(ranks_in_use(TRIMMED_MEAN, term.setting, arrival.degree)[2], high)
    return where(is_above, strip.zero, weight * _topk_sum(term, arrival, strip))


RULES: dict[Kind, Rule] = {
    "sum": _sum,
    "mean": _mean,
    "min": _chosen,
    "max": _chosen,
    "var": _var,
    "std": _std,
    "median": _chosen,
    "quantile": _quantile,
    "topk_sum": _topk_sum,
    "trimmed_mean": _trimmed_mean,
    "lower": _chosen,
    "higher": _chosen,
}


@functools.cache
def _all_terms(kinds: tuple[Kind, ...]) -> Callable[[tuple[Term, ...], Arrival, int, Strip], Lanes]:
    """The sum of the rules for these kinds. It also asks for what a later node will need."""
    rule, (edge_planes, mark_planes) = RULES[kinds[0]], KEPT_COUNTS[kinds[0]]
    is_last = len(kinds) == 1
    others = None if is_last else _all_terms(kinds[1:])

    @inlined
    def add_terms(terms: tuple[Term, ...], arrival: Arrival, later: int, strip: Strip) -> Lanes:
        term = terms[0]
        fetch(term.upstream, later, strip)
        for plane in range(edge_planes):
            fetch(term.edges, plane * len(term.upstream) + later, strip)
        for plane in range(mark_planes):
            fetch(term.marks, plane * len(term.upstream) + later, strip)
        if is_last:
            return rule(term, arrival, strip)
        return rule(term, arrival, strip) + others(terms[1:], arrival, later, strip)  # type: ignore[misc]

    return add_terms


@functools.cache
def _kernel(kinds: tuple[Kind, ...], form: Form) -> Callable[..., None]:
    all_terms, reads_messages = _all_terms(kinds), any(KEPT_COUNTS[kind][1] for kind in kinds)
    width, features, is_lined_up = form

    @variant(*kinds, *form)
    def return_slots(
        terms: tuple[Term, ...],
        degrees: Ids,
        layout: Layout[Ids],
        receivers: Ids,
        values: Floats,
        weights: Floats | None,
        strips: Ids,
        hubs: Hubs,
        partials: Floats,
        of_values: Floats | None,
        of_weights: Floats | None,
        begin: int,
        end: int,
    ) -> None:
        terms, degrees, layout, receivers = borrow((terms, degrees, layout, receivers))
        values, strips, partials = borrow((values, strips, partials))
        (sources, starts, edges), zero = layout, zeros(values, width)
        row, first = first_chunk(starts, begin)
        while first < end:
            source, stop = sources[u64(row)], min(first + CHUNK, starts[u64(row + 1)])
            later = sources[u64(min(row + ROWS_AHEAD, len(sources) - 1))]
            for place in range(len(strips)):
                strip = strip_at(strips, place, zero, features, is_lined_up)
                is_first_of_head = place == 0 or strips[u64(place - 1), 2] != strip.head
                own = total = zero
                if of_weights is not None or reads_messages:
                    fetch(values, later, strip)
                    own = read(values, source, strip)
                for slot in range(first, stop):
                    edge, node = edges[u64(slot)], receivers[u64(slot)]
                    message = weighted(own, borrow(weights), slot, strip)
                    arrival = Arrival(message, edge, node, i64(degrees[u64(node)]))
                    part = all_terms(terms, arrival, receivers[slot_ahead(edges, slot)], strip)
                    total = total + weighted(part, borrow(weights), slot, strip)
                    if of_weights is not None:
                        dot = add_up(part * own)
                        _add_dot(borrow(of_weights), slot, strip.head, dot, is_first_of_head)
                if of_values is not None:
                    fetch(borrow(of_values), later, strip)
                    if row < hubs.first_row:
                        write(borrow(of_values), source, strip, total)
                    else:
                        write(partials, chunk_number(starts, hubs, row, first), strip, total)
            row += stop == starts[u64(row + 1)]
            first = stop

    return return_slots
