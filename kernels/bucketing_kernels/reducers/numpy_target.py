"""The `Target` without Numba: NumPy on the mailboxes of one bucket after another."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NoReturn

import numpy as np

from ..numpy_backend import order_edges
from ..ordering import Edges, Floats, Ids, Numbers, index_dtype
from .contract import (
    KEPT_COUNTS,
    UNUSED,
    Gradients,
    Kept,
    Layout,
    Messages,
    OutOfRangeError,
    Reduced,
    Returns,
    Statistic,
)
from .ranking import ORDER_STATISTICS, ranks_in_use
from .slopes import slopes, times

MAILBOX_VALUES = 1 << 18


class NumpyTarget:
    def lay_out(self, index: Ids, num_nodes: int) -> Layout[Ids]:
        _check_range(index, num_nodes)
        dtype, rows = index_dtype(max(num_nodes, len(index))), min(num_nodes, len(index))
        ordering = order_edges(Edges(index, (None,), None, dtype))
        nodes, starts = np.full(rows, UNUSED, dtype), np.full(rows + 1, len(index), dtype)
        degrees = np.repeat(ordering.degrees, ordering.node_counts)
        nodes[: len(degrees)], starts[: len(degrees)] = ordering.nodes, degrees.cumsum() - degrees
        return Layout(nodes, starts, ordering.columns[0])

    def lay_out_offsets(self, ptr: Ids, num_edges: int) -> Layout[Ids]:
        if ptr[0] != 0 or ptr[-1] != num_edges or (ptr[1:] < ptr[:-1]).any():
            raise OutOfRangeError
        return self.lay_out(np.repeat(np.arange(len(ptr) - 1), np.diff(ptr)), len(ptr) - 1)

    def receivers(self, layout: Layout[Ids]) -> Ids:
        index = np.empty_like(layout.edges)
        index[layout.edges] = np.repeat(layout.nodes, np.diff(layout.starts))
        return index

    def in_slot_order(self, ids: Ids, layout: Layout[Ids], limit: int) -> Ids:
        _check_range(ids, limit)
        return ids[layout.edges].astype(layout.edges.dtype)

    @np.errstate(all="ignore")
    def reduce(
        self,
        statistics: Sequence[Statistic],
        messages: Messages[Numbers],
        num_nodes: int,
        fill: float,
        keeps: bool,
    ) -> Reduced[Numbers]:
        layout, values = messages.layout, messages.values
        shape = (num_nodes, values.shape[1])
        reduced: Reduced[Numbers] = Reduced([], [], np.zeros(num_nodes, layout.edges.dtype))
        for statistic in statistics:
            edge_planes, mark_planes = KEPT_COUNTS[statistic.kind] if keeps else (0, 0)
            reduced.results.append(np.full(shape, fill, values.dtype))
            edges = np.zeros((edge_planes, *shape), layout.edges.dtype)
            reduced.kept.append(Kept(edges, np.zeros((mark_planes, *shape), values.dtype)))

        for nodes, slots in _mailboxes(layout, values.shape[1]):
            edges, reduced.degrees[nodes] = layout.edges[slots], slots.shape[1]
            mailbox = _weighted(values[messages.sources[slots]], messages.weights, edges)
            for statistic, out, kept in zip(statistics, reduced.results, reduced.kept, strict=True):
                out[nodes], places, marks = _reduce_mailbox(statistic, mailbox)
                for plane, place in zip(kept.edges, places, strict=False):
                    plane[nodes] = np.take_along_axis(edges, place, axis=1)
                for plane, mark in zip(kept.marks, marks, strict=False):
                    plane[nodes] = mark
        return reduced

    @np.errstate(all="ignore")
    def reduce_backward(
        self,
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
        if values.shape[1] == 0:
            values = np.broadcast_to(values.dtype.type(0), (len(values), upstreams[0].shape[1]))
        of_values = np.zeros(values.shape, values.dtype) if for_values else None
        of_weights = np.zeros_like(weights) if for_weights else None
        layout = returns.layout or self.lay_out(np.arange(len(values)), len(values))
        for sources, slots in _mailboxes(layout, values.shape[1]):
            edges, nodes, own = layout.edges[slots], returns.receivers[slots], values[sources, None]
            mailbox = _weighted(np.repeat(own, slots.shape[1], axis=1), weights, edges)
            arrived = (mailbox, edges[..., None], degrees[nodes, None].astype(np.float64))
            parts = np.zeros_like(mailbox)
            for statistic, upstream, (chosen, marks) in zip(
                statistics, upstreams, kept, strict=True
            ):
                slope = slopes(np, statistic, *arrived, chosen[:, nodes], marks[:, nodes])
                parts += times(np, statistic, slope, upstream[nodes])
            if of_values is not None:
                of_values[sources] = _weighted(parts, weights, edges).sum(1, np.float64)
            if of_weights is not None:
                of_weights[edges] = _by_head(parts * own, of_weights).sum(-1)
        return Gradients(of_values, of_weights)

    @np.errstate(all="ignore")
    def softmax(self, layout: Layout[Ids], scores: Floats) -> Floats:
        shares = np.empty_like(scores)
        for _, slots in _mailboxes(layout, scores.shape[1]):
            edges = layout.edges[slots]
            powers = np.exp(scores[edges] - scores[edges].max(1, keepdims=True))
            shares[edges] = powers / powers.sum(1, np.float64, keepdims=True)
        return shares

    @np.errstate(all="ignore")
    def softmax_backward(self, layout: Layout[Ids], shares: Floats, upstream: Floats) -> Floats:
        gradient = np.empty_like(shares)
        for _, slots in _mailboxes(layout, shares.shape[1]):
            edges = layout.edges[slots]
            expected = (shares[edges] * upstream[edges]).sum(1, np.float64, keepdims=True)
            gradient[edges] = shares[edges] * (upstream[edges] - expected)
        return gradient

    def run_loop(self, *_: object) -> NoReturn:
        raise ImportError("your own reducers are compiled with Numba: pip install numba")

    run_loop_gradient = run_loop


def _check_range(ids: Ids, limit: int) -> None:
    if len(ids) and not 0 <= ids.min() <= ids.max() < limit:
        raise OutOfRangeError


def _mailboxes(layout: Layout[Ids], features: int) -> Iterator[tuple[Ids, Ids]]:
    """A few nodes of one degree, and their slots in the shape `(nodes, degree)`."""
    degrees = np.diff(layout.starts)
    for first, stop in pairwise(np.flatnonzero(np.diff(degrees, prepend=0, append=0))):
        step = max(MAILBOX_VALUES // max(int(degrees[first]) * features, 1), 1)
        for row in range(first, stop, step):
            rows = slice(row, min(row + step, stop))
            yield layout.nodes[rows], layout.starts[rows, None] + np.arange(degrees[first])


def _by_head(mailbox: Floats, weights: Floats) -> Floats:
    heads = weights.shape[1]
    return mailbox.reshape(*mailbox.shape[:2], heads, mailbox.shape[2] // heads)


def _weighted(mailbox: Floats, weights: Floats | None, edges: Ids) -> Floats:
    if weights is None:
        return mailbox
    return (_by_head(mailbox, weights) * weights[edges][..., None]).reshape(mailbox.shape)


def _reduce_mailbox(
    statistic: Statistic, mailbox: Floats
) -> tuple[Numbers, list[Numbers], list[Numbers]]:
    """The result, and the places in the mailbox and the marks that the backward pass may need."""
    kind, degree = statistic.kind, mailbox.shape[1]
    if kind in ("sum", "mean"):
        return mailbox.sum(1, np.float64) / (degree if kind == "mean" else 1), [], []
    if kind in ("var", "std"):
        centre = mailbox.mean(1, np.float64)
        variance = (mailbox.astype(np.float64) - mailbox[:, :1]).var(1)
        result = variance if kind == "var" else np.sqrt(variance)
        return result, [], [centre, result]

    def at(place: Numbers) -> Numbers:
        return np.take_along_axis(mailbox, place[:, None], axis=1)[:, 0]

    if kind in ("min", "max"):
        place = mailbox.argmin(1) if kind == "min" else mailbox.argmax(1)
        return at(place), [place], []
    first, last, weight = ranks_in_use(ORDER_STATISTICS.index(kind), statistic.setting, degree)
    order, is_nan = mailbox.argsort(1, kind="stable"), np.isnan(mailbox)
    places = [order[:, first], order[:, last]]
    if kind in ("topk_sum", "trimmed_mean"):
        used = np.take_along_axis(mailbox, order[:, first : last + 1], axis=1)
        return weight * used.sum(1, np.float64), places, list(map(at, places))
    if kind in ("lower", "higher"):
        return at(places[0]), places, []
    nan_place = is_nan.argmax(1) if kind == "median" else order[:, -1]
    places = [np.where(is_nan.any(1), nan_place, place) for place in places]
    low, high = map(at, places)
    if kind == "median":
        return low, places, []
    step = high - low
    return (low + weight * step if weight < 0.5 else high - (1 - weight) * step), places, []
