"""What the workers do. Every task writes only files of its own, so Dask may repeat any of them.

1. `stage` reads a split into *pieces* that fit in memory, and samples their keys.
2. `sort_piece` orders a piece by partition, a range of node ids.
3. `bucket_shard` runs the CPU kernels on one partition's rows of all pieces.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from bucketing_kernels.cpu import scheduler
from bucketing_kernels.cpu.splitters import split_by
from bucketing_kernels.ordering import Edges, Ids, index_dtype

from ..files.file_systems import FileSystem
from ..files.sharded.manifest import EDGE_FIELDS, JobName
from ..files.sharded.shards import Records, list_pages, read_rows, shard_path
from ..files.text.doubts import count_zeros_and_ones
from ..graph.nodes import distinct_ids
from .splits import IdColumns, faults_of

PieceKind: TypeAlias = Literal["edges", "reverse", "listed"]
"""Edges as read, their reverses, or nodes that count even if they get no message."""


class Context(NamedTuple):
    system: FileSystem
    scratch: str
    data: str
    job: JobName
    rows: int
    """The most in a piece, and the aim for a partition."""
    sample_rate: float
    by_src: bool
    undirected: bool
    lists_other_ends: bool


class Piece(NamedTuple):
    name: str
    kind: PieceKind
    rows: int
    columns: int
    sample: Ids
    bounds: tuple[tuple[int, int], ...]
    """The lowest and highest id of each column."""
    is_wide: bool
    """Whether a column had a type that makes the results int64."""
    first_row: tuple[int, ...]
    later_highest: tuple[int, ...]
    """The highest id of each column below the first row, if there is a second."""
    zeros_and_ones: int
    """How many ends are 0 or 1."""


def save(context: Context, path: str, array: Ids) -> None:
    """Under a name of its own first, since a worker that was given up on may still be writing."""
    partial = f"{path}.{secrets.token_hex(4)}"
    with context.system.open(partial, "wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(np.ascontiguousarray(array).view(np.uint8).data)
    context.system.mv(partial, path)


def stage(
    context: Context,
    number: int,
    name: str,
    read: Callable[..., Iterator[IdColumns]],
    *argument: object,
) -> list[Piece]:
    pieces: list[Piece] = []

    def write(kind: PieceKind, columns: Sequence[Ids]) -> None:
        if len(columns[0]):
            pieces.append(_write_piece(context, f"{number}-{len(pieces)}", kind, columns))

    def chunks() -> Iterator[IdColumns]:
        with faults_of(name):
            yield from read(*argument)

    for src, dst, *ids in _regrouped(chunks(), context.rows):
        keys, others = (src, dst) if context.by_src else (dst, src)
        write("edges", [keys, others, *ids])
        if context.undirected:
            write("reverse", [others[keys != others], keys[keys != others]])
        elif context.lists_other_ends:
            write("listed", [distinct_ids((others,))])
    return pieces


def stage_nodes(context: Context, number: int, nodes: range) -> Piece:
    ids = np.arange(nodes.start, nodes.stop, dtype=index_dtype(max(-nodes.start, nodes.stop)))
    return _write_piece(context, f"nodes-{number}", "listed", [ids])


def _regrouped(chunks: Iterator[IdColumns], rows: int) -> Iterator[list[Ids]]:
    """Columns of exactly `rows` rows, and then of those that are left."""
    waiting: list[IdColumns] = []

    def joined() -> list[Ids]:
        columns = list(map(np.concatenate, zip(*waiting, strict=True)))
        waiting.clear()
        return columns

    room = rows
    for chunk in chunks:
        while len(chunk[0]) >= room:
            waiting.append(tuple(column[:room] for column in chunk))
            chunk, room = tuple(column[room:] for column in chunk), rows
            yield joined()
        if len(chunk[0]):
            waiting.append(chunk)
            room -= len(chunk[0])
    if waiting:
        yield joined()


def _write_piece(context: Context, name: str, kind: PieceKind, columns: Sequence[Ids]) -> Piece:
    first_row = tuple(int(column[0]) for column in columns)
    later_highest = tuple(int(column[1:].max()) for column in columns if len(column) > 1)
    highest = map(max, first_row, later_highest or first_row)
    bounds = tuple(zip((int(column.min()) for column in columns), highest, strict=True))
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
    may_have_them = kind == "edges" and min(bounds[0][0], bounds[1][0]) <= 1
    return Piece(
        name=name,
        kind=kind,
        rows=len(columns[0]),
        columns=len(kept),
        sample=keys.astype(np.int64),
        bounds=bounds,
        is_wide=is_wide,
        first_row=first_row,
        later_highest=later_highest,
        zeros_and_ones=count_zeros_and_ones(columns[0], columns[1]) if may_have_them else 0,
    )


def sort_piece(context: Context, piece: Piece, first_edge: int | None, splitters: Ids) -> Ids:
    """Returns each partition's offset. With `first_edge`, the edges are numbered from there."""

    def column(at: int) -> Ids:
        return read_rows(
            context.system, f"{context.scratch}/staged/{piece.name}.{at}", 0, piece.rows
        )

    keys = column(0)
    order, offsets = (np.asarray(ids) for ids in split_by(keys, splitters))
    for at in range(piece.columns):
        ids = column(at) if at else keys
        save(context, f"{context.scratch}/{piece.name}.{at}", ids.take(order))
    if first_edge is not None:
        order += first_edge
        ids = order.astype(index_dtype(first_edge + piece.rows), copy=False)
        save(context, f"{context.scratch}/{piece.name}.{piece.columns}", ids)
    return offsets


class Span(NamedTuple):
    """Some rows of a sorted piece."""

    piece: str
    start: int
    stop: int


class ShardResult(NamedTuple):
    degrees: Ids
    node_counts: Ids
    pages: dict[str, Records]
    """Each field's checksums."""


def bucket_shard(
    context: Context, shard: int, edges: list[Span], listed: list[Span], dtype: np.dtype[Any]
) -> ShardResult:
    def column(spans: list[Span], at: int) -> Ids:
        parts = [
            read_rows(context.system, f"{context.scratch}/{piece}.{at}", start, stop)
            for piece, start, stop in spans
        ]
        return np.concatenate([np.empty(0, np.int32), *parts])

    is_group = context.job == "group"
    payloads = (column(edges, 1), column(edges, 2)) if is_group else (column(edges, 1),)
    result = scheduler.order_edges(
        Edges(column(edges, 0), payloads, column(listed, 0), dtype, with_keys=is_group)
    )
    fields = dict(zip(EDGE_FIELDS[context.job], result.columns, strict=True))
    if not is_group:
        fields["nids"] = result.nodes
    for field, ids in fields.items():
        save(context, shard_path(context.data, shard, field), ids)
    pages = {field: list_pages(shard, ids) for field, ids in fields.items()}
    return ShardResult(result.degrees, result.node_counts, pages)
