"""The structs of the reducers' C++, which says what each field means, and how to fill them."""

import ctypes
from collections.abc import Sequence
from typing import get_args

from ...reducers.contract import Kept, Kind, Layout, Statistic
from ..arguments import words
from ..device import DeviceArray
from ..stages import check_size
from ..workspace import Workspace

KINDS: tuple[Kind, ...] = get_args(Kind)
MOST_STATISTICS = 8
"""In one launch."""


class LayoutArrays(ctypes.Structure):
    _fields_ = words("nodes", "starts", "edges", "rows", "slots")


class MessageArrays(ctypes.Structure):
    _fields_ = words("sources", "values", "weights", "features", "heads")


class StatisticArrays(ctypes.Structure):
    _fields_ = (*words("kind"), ("setting", ctypes.c_double), *words("result", "edges", "marks"))


class StatisticList(ctypes.Structure):
    _fields_ = (
        ("each", StatisticArrays * MOST_STATISTICS),
        *words("count", "num_nodes", "degrees"),
    )


class FoldPass(ctypes.Structure):
    _fields_ = words("columns", "piece_bits", "chunk_bits", "pieces", "chunks")


class ReduceJob(ctypes.Structure):
    _fields_ = (
        ("layout", LayoutArrays),
        ("messages", MessageArrays),
        ("statistics", StatisticList),
        ("fill", ctypes.c_double),
    )


class HubScratch(ctypes.Structure):
    _fields_ = words("arrivals", "unfinished", "searches", "counts", "sums")


class BackwardJob(ctypes.Structure):
    _fields_ = (
        ("layout", LayoutArrays),
        ("messages", MessageArrays),
        ("statistics", StatisticList),
        *words("receivers", "gradients", "adds", "lanes"),
    )


class SoftmaxJob(ctypes.Structure):
    _fields_ = (
        ("layout", LayoutArrays),
        *words("inputs", "upstream", "results", "totals", "heads", "chunk_bits"),
    )


def layout_arrays(space: Workspace, layout: Layout[DeviceArray]) -> LayoutArrays:
    slots = layout.edges.shape[0]
    check_size(slots, "edges")
    nodes, starts, edges = map(space.address, layout)
    return LayoutArrays(nodes, starts, edges, layout.nodes.shape[0], slots)


def message_arrays(
    space: Workspace, sources: DeviceArray | None, values: DeviceArray, weights: DeviceArray | None
) -> MessageArrays:
    heads = 1 if weights is None else weights.shape[1]
    addresses = map(space.address, (sources, values, weights))
    return MessageArrays(*addresses, values.shape[1], heads)


def statistic_arrays(
    space: Workspace, statistic: Statistic, result: DeviceArray, kept: Kept[DeviceArray]
) -> StatisticArrays:
    addresses = map(space.address, (result, kept.edges, kept.marks))
    return StatisticArrays(KINDS.index(statistic.kind), statistic.setting, *addresses)


def statistic_lists(
    space: Workspace, statistics: Sequence[StatisticArrays], degrees: DeviceArray
) -> list[StatisticList]:
    """One for each round of launches."""
    lists = []
    for first in range(0, len(statistics), MOST_STATISTICS):
        own = tuple(statistics[first : first + MOST_STATISTICS])
        lists.append(StatisticList(own, len(own), degrees.shape[0], space.address(degrees)))
    return lists
