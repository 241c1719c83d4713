"""The structs of statistics.cuh and selection.cu, which say what each field means."""

import ctypes

from ..arguments import LayoutArrays, words

MOST_STATISTICS = 8
"""In one launch."""


class MessageArrays(ctypes.Structure):
    _fields_ = words("sources", "values", "weights", "features", "heads")


class StatisticArrays(ctypes.Structure):
    _fields_ = (
        *words("kind"),
        ("setting", ctypes.c_double),
        *words("result", "low_edge", "high_edge", "low", "high"),
    )


class StatisticList(ctypes.Structure):
    _fields_ = (
        ("each", StatisticArrays * MOST_STATISTICS),
        *words("count", "num_nodes", "degrees"),
    )


class ReduceJob(ctypes.Structure):
    _fields_ = (
        ("layout", LayoutArrays),
        ("messages", MessageArrays),
        ("statistics", StatisticList),
        ("fill", ctypes.c_double),
    )


class HubScratch(ctypes.Structure):
    _fields_ = words("arrivals", "unfinished", "searches", "counts", "sums")
