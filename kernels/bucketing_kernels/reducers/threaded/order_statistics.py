"""The median, quantiles, and sums over a range of ranks.

Each finds the keys of its lowest and highest rank (`selection`). Further passes over the node's
keys, which are in cache by then, add up what lies between, and find the edges of those two ranks.
"""

import functools
from collections.abc import Callable

import numpy as np

from ...jit.compiling import borrow, i64, inlined, kernel, u64, variant
from ...jit.lanes import Lanes
from ...jit.vectors import as_type, load, store, where, width_of, zeros, zeros_like
from ...ordering import Floats, Ids, Numbers
from .. import ranking
from ..contract import Messages, Saved, Statistic
from ..ranking import MEDIAN, ORDER_STATISTICS, QUANTILE, TOPK_SUM, TRIMMED_MEAN
from .selection import (
    MOST_COMPARISONS,
    NETWORK_LIMIT,
    SAMPLE,
    build_network,
    counted,
    from_key,
    nan_key,
    run_network,
    select_among_many,
    to_key,
)
from .sharing import Share, aligned_empty, share_rows
from .strips import ROWS_AHEAD, Strip, fetch, lane_count, list_strips, message_at, strip_at, write

STRIP_BYTES = 64
COST = 8  # Of a value, against one in a fold.

ranks_in_use = kernel(ranking.ranks_in_use)


def select(
    statistic: Statistic, messages: Messages[Numbers], result: Floats, saved: Saved[Numbers]
) -> None:
    """Write the rows of the nodes that have edges. Every array has two axes."""
    width = lane_count(result, messages.weights, STRIP_BYTES)
    strips, key_type = list_strips(result, messages.weights, width), f"i{result.itemsize}"
    select_rows = _kernel(ORDER_STATISTICS.index(statistic.kind), saved.low_edge is not None, width)
    no_edges, no_floats = np.empty((0, 0), messages.sources.dtype), result[:0]
    edges = tuple(no_edges if each is None else each for each in saved[:2])
    ends = tuple(no_floats if each is None else each for each in saved[2:])

    def run(share: Share) -> None:
        keys, work = aligned_empty((2, max(share.widest, SAMPLE) * width), np.dtype(key_type))
        select_rows(statistic.setting, messages, strips, share, keys, work, result, edges, ends)

    share_rows(run, messages.layout, len(strips), COST * max(result.shape[1], 8))


@inlined
def _key_after(keys: Ids, degree: int, key: Lanes, rank: int, nan: Lanes) -> Lanes:
    """The key of `rank`, which is that of `key` or the next."""
    above, least = as_type(0, key), nan
    for row in range(degree):
        candidate = load(keys, row * width_of(key), key)
        above, least = (
            counted(above, candidate > key),
            min(least, where(candidate > key, candidate, nan)),
        )
    return where(as_type(degree - rank, key) > above, key, least)


@inlined
def _edge_of(keys: Ids, edges: Ids, start: int, degree: int, key: Lanes, rank: Lanes) -> Lanes:
    """Equal keys rank in edge order. A rank below all of them gives the first."""
    seen, edge = as_type(0, key), zeros_like(edges, key)
    for row in range(degree):
        seen = counted(seen, load(keys, row * width_of(key), key) < key)
    rank = max(rank, seen)
    for row in range(degree):
        # Every edge is taken until the wanted one has been counted.
        edge = where(seen <= rank, as_type(edges[u64(start + row)], edge), edge)
        seen = counted(seen, load(keys, row * width_of(key), key) == key)
    return edge


@inlined
def _sum_of_ranks(
    keys: Ids, degree: int, first: int, last: int, low: Lanes, high: Lanes, zero: Lanes
) -> Lanes:
    nan, above_low, below_high = nan_key(keys, low), as_type(0, low), as_type(0, low)
    total = part = zero
    for row in range(degree):
        key = load(keys, row * width_of(low), low)
        part = part + where((key > low) & (key < high), from_key(key, nan, zero), zero)
        above_low, below_high = counted(above_low, key > low), counted(below_high, key < high)
        if row % 1024 == 1023:  # Or a hub's later messages would drown in the sum.
            total, part = total + part, zero
    stop = as_type(last + 1, low)
    lows = min(as_type(degree, low) - above_low, stop) - as_type(first, low)
    highs = as_type(stop - below_high, zero) * from_key(high, nan, zero)
    total = total + part + as_type(lows, zero) * from_key(low, nan, zero)
    return where(high > low, total + highs, total)


@inlined
def _interpolate(low: Lanes, high: Lanes, share: float) -> Lanes:
    """As `torch.lerp`, which is exact at both ends."""
    if share < 0.5:
        return low + as_type(share, low) * (high - low)
    return high - as_type(1 - share, low) * (high - low)


@inlined
def _put(table: Numbers, nodes: Ids, row: int, strip: Strip, lanes: Lanes) -> None:
    fetch(table, nodes[u64(min(row + ROWS_AHEAD, len(nodes) - 1))], strip)
    write(table, nodes[u64(row)], strip, lanes)


@functools.cache
def _kernel(rule: int, saves: bool, width: int) -> Callable[..., None]:
    is_median, is_quantile = rule == MEDIAN, rule == QUANTILE
    is_topk, is_trimmed = rule == TOPK_SUM, rule == TRIMMED_MEAN
    is_sum = is_topk or is_trimmed

    @variant(ORDER_STATISTICS[rule], saves, width)
    def select_rows(
        setting: float,
        messages: Messages[Numbers],
        strips: Ids,
        share: Share,
        keys: Ids,
        work: Ids,
        result: Floats,
        saved_edges: tuple[Ids, Ids],
        saved_values: tuple[Floats, Floats],
    ) -> None:
        messages, strips, keys, work = borrow((messages, strips, keys, work))
        result, saved_edges, saved_values = borrow((result, saved_edges, saved_values))
        (nodes, starts, edges), zero = messages.layout, zeros(result, width)
        nan = nan_key(keys, zeros_like(keys, zero))
        sample = np.empty(SAMPLE * width, keys.dtype)
        network = np.empty((MOST_COMPARISONS, 2), np.int32)
        planned = network_start = first = last = 0
        weight = 0.0
        for row in range(share.first_row, share.stop_row):
            start, degree = i64(starts[u64(row)]), i64(starts[u64(row + 1)] - starts[u64(row)])
            if degree != planned:  # A new bucket.
                planned, (first, last, weight) = degree, ranks_in_use(rule, setting, degree)
                if degree <= NETWORK_LIMIT:
                    wanted = first if is_topk else last
                    network_start = build_network(degree, first, wanted, width, network)
                else:
                    network_start = build_network(SAMPLE, 0, SAMPLE - 1, width, network)

            for place in range(share.first_strip, share.stop_strip):
                strip, top = strip_at(strips, place, zero), ~nan
                for slot in range(degree):
                    key = to_key(message_at(messages, start + slot, strip), nan)
                    top = max(top, key)
                    if saves or is_sum or degree > NETWORK_LIMIT:
                        store(keys, slot * width, key)
                    if degree <= NETWORK_LIMIT:
                        store(work, slot * width, key)

                if degree <= NETWORK_LIMIT:
                    run_network(work, network, network_start, nan)
                    low, high = load(work, first * width, nan), load(work, last * width, nan)
                else:
                    scratch = (work, borrow(sample), borrow(network[network_start:]), nan)
                    low = high = select_among_many(keys, degree, first, *scratch)
                    if is_quantile:
                        high = _key_after(keys, degree, low, last, nan)
                    if is_trimmed:
                        high = select_among_many(keys, degree, last, *scratch)
                if is_topk:
                    high = top

                low_rank, high_rank = as_type(first, nan), as_type(last, nan)
                if is_sum:
                    out = _sum_of_ranks(keys, degree, first, last, low, high, zero)
                    out = out * as_type(weight, zero)
                elif not (is_median or is_quantile):
                    out = from_key(low, nan, zero)
                else:
                    has_nan, nan_rank = top == nan, as_type(0 if is_median else degree - 1, nan)
                    low, low_rank = where(has_nan, nan, low), where(has_nan, nan_rank, low_rank)
                    high, high_rank = where(has_nan, nan, high), where(has_nan, nan_rank, high_rank)
                    out = from_key(low, nan, zero)
                    if is_quantile:
                        out = _interpolate(out, from_key(high, nan, zero), weight)
                _put(result, nodes, row, strip, out)

                if saves:
                    edge = _edge_of(keys, edges, start, degree, low, low_rank)
                    _put(saved_edges[0], nodes, row, strip, edge)
                    if is_quantile or is_trimmed:
                        edge = _edge_of(keys, edges, start, degree, high, high_rank)
                        _put(saved_edges[1], nodes, row, strip, edge)
                    if is_sum:
                        _put(saved_values[0], nodes, row, strip, from_key(low, nan, zero))
                    if is_trimmed:
                        _put(saved_values[1], nodes, row, strip, from_key(high, nan, zero))

    return select_rows
