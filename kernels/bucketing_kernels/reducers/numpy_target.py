"""The `Target` without Numba: NumPy on the mailboxes of one bucket after another."""

import math
from typing import NoReturn

import numpy as np

from ..numpy_backend import order_edges
from ..ordering import Edges, Floats, Ids, Numbers, index_dtype
from . import numpy_formulas
from .contract import (
    UNUSED,
    Call,
    Layout,
    OutOfRangeError,
    Statistic,
    order_statistics,
    sources_of,
)
from .numpy_formulas import mailboxes, widened
from .ranking import ORDER_STATISTICS, ranks_in_use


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
    def evaluate(self, call: Call[Numbers]) -> list[Numbers]:
        results = numpy_formulas.evaluate(call)
        if call.program.has_order_statistics:
            _select(call, results)
        return results

    def run_loop(self, *_: object) -> NoReturn:
        raise ImportError("your own reducers are compiled with Numba: pip install numba")

    run_loop_gradient = run_loop


def _check_range(ids: Ids, limit: int) -> None:
    if len(ids) and not 0 <= ids.min() <= ids.max() < limit:
        raise OutOfRangeError


def _select(call: Call[Numbers], results: list[Numbers]) -> None:
    values, *weights = call.operands
    for nodes, slots in mailboxes(call.layout, math.prod(call.shape)):
        edges, mailbox = call.layout.edges[slots], widened(values[sources_of(call)[slots]])
        for each in weights:
            mailbox = mailbox * each[edges][(..., *[None] * (values.ndim - each.ndim))]
        for statistic, result, saved in order_statistics(call, results):
            result[nodes], places = _order_statistic(statistic, mailbox)
            for place, edge, message in zip(places, saved[:2], saved[2:], strict=True):
                if edge is not None:
                    edge[nodes] = np.take_along_axis(
                        edges, place.reshape(len(edges), -1), axis=1
                    ).reshape(place.shape)
                if message is not None:
                    message[nodes] = np.take_along_axis(mailbox, place[:, None], axis=1)[:, 0]


def _order_statistic(statistic: Statistic, mailbox: Floats) -> tuple[Numbers, list[Numbers]]:
    """The result, and the places in the mailbox of the lowest and the highest rank in use."""
    kind, degree = statistic.kind, mailbox.shape[1]

    def at(place: Numbers) -> Numbers:
        return np.take_along_axis(mailbox, place[:, None], axis=1)[:, 0]

    first, last, weight = ranks_in_use(ORDER_STATISTICS.index(kind), statistic.setting, degree)
    order, is_nan = mailbox.argsort(1, kind="stable"), np.isnan(mailbox)
    places = [order[:, first], order[:, last]]
    if kind in ("topk_sum", "trimmed_mean"):
        used = np.take_along_axis(mailbox, order[:, first : last + 1], axis=1)
        return weight * used.sum(1, np.float64), places
    if kind in ("lower", "higher"):
        return at(places[0]), places
    nan_place = is_nan.argmax(1) if kind == "median" else order[:, -1]
    places = [np.where(is_nan.any(1), nan_place, place) for place in places]
    low, high = map(at, places)
    if kind == "median":
        return low, places
    step = high - low
    return (low + weight * step if weight < 0.5 else high - (1 - weight) * step), places
