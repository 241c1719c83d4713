"""What the workers do. Every task writes only files of its own, so Dask may repeat any of them.

1. `stage` reads a split into *pieces* that fit in memory, and samples their keys.
2. `sort_piece` orders a piece by partition, a range of node ids.
3. `bucket_shard` runs the CPU kernels on one partition's rows of all pieces.
"""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bucketing_kernels.cpu import scheduler
from bucketing_kernels.cpu.ranks import split_by
from bucketing_kernels.ordering import Array, Edges, index_dtype

from ..files.sharded import EDGE_FIELDS, read_rows, shard_path
from ..graph import Graph
from .splits import IdColumns, faults_of


class Context(NamedTuple):
    system: Any
    scratch: str
    data: str
    job: str
    rows: int
    """The most in a piece, and the aim for a partition."""
    sample_rate: float
    by_src: bool
    undirected: bool
    lists_other_ends: bool


class Piece(NamedTuple):
    name: str
    kind: str
    """One of "edges", "reverse" edges and "listed" nodes."""
    rows: int
    columns: int
    sample: Array
    bounds: tuple[tuple[int, int], ...]
    """The lowest and highest id of each column."""
    is_wide: bool
    """Whether a column had a type that makes the results int64."""
    first_row: tuple[int, ...]


def save(context: Context, path: str, array: Array) -> None:
    """Under a name of its own first, since a worker that was given up on may still be writing."""
    partial = f"{path}.{secrets.token_hex(4)}"
    with context.system.open(partial, "wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(np.ascontiguousarray(array).view(np.uint8).data)
    context.system.mv(partial, path)


def stage(context: Context, number: int, name: str, read: Any, *argument: Any) -> list[Piece]:
    pieces: list[Piece] = []

    def write(kind: str, columns: Sequence[Array]) -> None:
        if len(columns[0]):
            pieces.append(_write_piece(context, f"{number}-{len(pieces)}", kind, columns))

    def batches() -> Iterator[IdColumns]:
        with faults_of(name):
            yield from read(*argument)

    for src, dst, *ids in _regrouped(batches(), context.rows):
        keys, others = (src, dst) if context.by_src else (dst, src)
        write("edges", [keys, others, *ids])
        if context.undirected:
            write("reverse", [others[keys != others], keys[keys != others]])
        elif context.lists_other_ends:
            write("listed", [Graph(others, others, two_mode=True).nodes])
    return pieces


def stage_nodes(context: Context, number: int, nodes: range) -> Piece:
    ids = np.arange(nodes.start, nodes.stop, dtype=index_dtype(max(-nodes.start, nodes.stop)))
    return _write_piece(context, f"nodes-{number}", "listed", [ids])


def _regrouped(batches: Iterator[IdColumns], rows: int) -> Iterator[list[Array]]:
    """Columns of exactly `rows` rows, and then of those that are left."""
    waiting: list[IdColumns] = []

    def joined() -> list[Array]:
        columns = list(map(np.concatenate, zip(*waiting, strict=True)))
        waiting.clear()
        return columns

    room = rows
    for batch in batches:
        while len(batch[0]) >= room:
            waiting.append(tuple(column[:room] for column in batch))
            batch, room = tuple(column[room:] for column in batch), rows
            yield joined()
        if len(batch[0]):
            waiting.append(batch)
            room -= len(batch[0])
    if waiting:
        yield joined()


def _write_piece(context: Context, name: str, kind: str, columns: Sequence[Array]) -> Piece:
    bounds = tuple((int(column.min()), int(column.max())) for column in columns)
    is_wide = not all(np.can_cast(column.dtype, np.int32) for column in columns)
    # A schedule needs the other ends only to check them.
    kept = [at for at in range(len(columns)) if at != 1 or context.job == "group"]
    for place, at in enumerate(kept):
        dtype = index_dtype(max(-bounds[at][0], bounds[at][1]))
        save(
            context,
            f"{context.scratch}/staged/{name}.{place}",
            columns[at].astype(dtype, copy=False),
        )
    keys, random = columns[0], np.random.default_rng(list(name.encode()))
    if context.sample_rate < 1:
        keys = keys[
            random.integers(len(keys), size=random.binomial(len(keys), context.sample_rate))
        ]
    first_row = tuple(int(column[0]) for column in columns)
    return Piece(
        name, kind, len(columns[0]), len(kept), keys.astype(np.int64), bounds, is_wide, first_row
    )


def sort_piece(context: Context, piece: Piece, first_edge: int | None, splitters: Array) -> Array:
    """Returns each partition's offset. With `first_edge`, the edges are numbered from there."""

    def column(at: int) -> Array:
        return read_rows(
            context.system, f"{context.scratch}/staged/{piece.name}.{at}", 0, piece.rows
        )

    keys = column(0)
    order, offsets = split_by(keys, splitters)
    for at in range(piece.columns):
        save(
            context,
            f"{context.scratch}/{piece.name}.{at}",
            (column(at) if at else keys).take(order),
        )
    if first_edge is not None:
        order += first_edge
        ids = order.astype(index_dtype(first_edge + piece.rows), copy=False)
        save(context, f"{context.scratch}/{piece.name}.{piece.columns}", ids)
    return offsets


Rows = list[tuple[str, int, int]]
"""Pieces by name, each with a start and a stop."""


def bucket_shard(
    context: Context, shard: int, edges: Rows, listed: Rows, dtype: Any
) -> tuple[Array, Array]:
    """Returns the shard's degrees and its number of nodes of each."""

    def column(rows: Rows, at: int) -> Array:
        parts = [
            read_rows(context.system, f"{context.scratch}/{name}.{at}", *span)
            for name, *span in rows
        ]
        return np.concatenate([np.empty(0, np.int32), *parts])

    is_group = context.job == "group"
    payloads = tuple(column(edges, at) for at in range(1, 2 + is_group))
    result = scheduler.order_edges(
        Edges(column(edges, 0), payloads, column(listed, 0), dtype, is_group)
    )
    fields = dict(zip(EDGE_FIELDS[context.job], result.columns, strict=True))
    for field, array in (fields if is_group else fields | {"nids": result.nodes}).items():
        save(context, shard_path(context.data, shard, field), array)
    return result.degrees, result.node_counts
