"""*Splits* are parts of an edge list that one task reads, batch by batch, in order."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from bucketing_kernels.ordering import Array

from ..files.declarations import Declarations
from ..files.source import compression_of
from ..graph.columns import ColumnChoice, choose_ends

NEEDS_INTEGERS = "a graph larger than memory needs integer ids: number its nodes first"

Batch = tuple[Array, ...]
"""`src`, `dst` and, if a column is named for them, the edge ids."""


class Split(NamedTuple):
    name: str
    read: Callable[..., Iterator[Batch]]
    argument: Any = None
    """A Dask partition, which arrives computed."""


class Input(NamedTuple):
    splits: list[Split]
    declared: Declarations
    may_start_with_counts: bool = False


def open_stream(system: Any, name: str) -> Any:
    return pa.input_stream(system.open(name, "rb"), compression=compression(system, name))


def compression(system: Any, name: str) -> str | None:
    return compression_of(system.cat_file(name, 0, 4))


def id_column(header: Any, width: int, ends: tuple[int, int], edge_ids: ColumnChoice) -> int:
    try:
        return choose_ends(header, width, edge_ids, ends[0])[0]
    except ValueError:
        raise ValueError(f"--edge-ids {edge_ids!r} must name a column besides the ends") from None
