"""The reducers' programs. Each is compiled for one type of values and one width of loads."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from ..programs import Program, Tuning
from .structs import MOST_STATISTICS, MessageArrays, StatisticArrays

Subject: TypeAlias = Literal["folds", "ranks", "gradients", "softmax"]

FILES: dict[Subject, tuple[str, ...]] = {
    "folds": ("folding.cuh", "statistics.cuh", "forward.cuh", "folds.cu"),
    "ranks": (
        "statistics.cuh",
        "forward.cuh",
        "ranking.cuh",
        "networks.cuh",
        "bit_planes.cuh",
        "selection.cu",
    ),
    "gradients": ("folding.cuh", "statistics.cuh", "gradients.cu"),
    "softmax": ("folding.cuh", "softmax.cu"),
}
WIDEST_LOAD = 16
RUN = 8
"""How many consecutive slots' weights get their gradient from the same lanes."""


class Variant(NamedTuple):
    real_bytes: int
    width: int
    """The features in a column."""
    index_bytes: int
    node_index_bytes: int
    """Those of the forward pass's layout, where the backward pass walks another."""

    @property
    def hub_blocks(self) -> int:
        """How many blocks of `rank_hubs` a multiprocessor has registers for."""
        return 3 if self.real_bytes == 4 else 2


@functools.cache
def reducer_program(subject: Subject, variant: Variant, tuning: Tuning) -> Program:
    integers = {4: "u32", 8: "u64"}
    defines: dict[str, int | str] = {
        "REAL": "float" if variant.real_bytes == 4 else "double",
        "WIDTH": variant.width,
        "INDEX": integers[variant.index_bytes],
        "NODE_INDEX": integers[variant.node_index_bytes],
        "MOST_STATISTICS": MOST_STATISTICS,
    }
    if subject == "gradients":
        defines["RUN"] = RUN
    if subject == "ranks":
        defines["CHUNK_BITS"] = exponent(tuning.rank_chunk)
        defines["HUB_BLOCKS"] = variant.hub_blocks
    files = tuple(f"shipped/{name}" for name in ("layout.cuh", *FILES[subject]))
    return Program(files, tuning.reducer_threads, tuple(defines.items()))


def column_width(
    messages: MessageArrays, statistics: Sequence[StatisticArrays], real_bytes: int
) -> int:
    """As many features as one load takes, if every head and every array is aligned to that."""
    bits = messages.values | (messages.features // max(messages.heads, 1) * real_bytes)
    for statistic in statistics:
        bits |= statistic.result | statistic.edges | statistic.marks
    return WIDEST_LOAD // real_bytes if bits % WIDEST_LOAD == 0 else 1


def exponent(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1
