"""Files, folders and Dask DataFrames as splits."""

import dataclasses
import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bucketing_kernels.ordering import Array

from ..files.declarations import Declarations
from ..files.formats import binary, columnar
from ..files.input_file import format_suffix
from ..files.read_options import ReadOptions
from ..files.reading import find_format
from ..files.text.chunks import CHUNK_BYTES
from ..tables.arrow import to_numpy
from ..tables.columns import named_ends
from ..tables.frames import frame_columns, from_pandas, ids_or_text
from .listing import USE_A_PATTERN, Listing
from .splits import (
    NEEDS_INTEGERS,
    Columns,
    IdColumns,
    Input,
    Split,
    Wanted,
    compression,
    faults_of,
    open_stream,
    read_bytes,
)
from .text_input import plan_text

BATCH_ROWS = 1 << 18


def file_input(listing: Listing, wanted: Wanted) -> Input:
    """The files are parts of one table, whose columns the first one shows."""
    parts: list[Input] = []
    for name in listing.files:
        with faults_of(name):
            with open_stream(listing.system, name) as stream:
                head = stream.read(64)
            if not head and (parts or name != listing.files[-1]):  # Spark writes empty parts.
                continue
            kind = find_format(head, format_suffix(Path(name))).name
            if kind not in PLANNERS:
                raise ValueError(f"a {kind} file cannot be read in parts: convert it to Parquet")
            parts.append(part := PLANNERS[kind](listing.system, name, wanted))
            _check_partition_keys(listing.partition_keys(name), part.columns, wanted.options)
            _check_same_graph(part.declared, parts[0].declared)
        wanted = wanted.after(parts[0].columns)
    notes = parts[0].notes
    if len(listing.files) > 1:
        first, last = (name[len(listing.root) + 1 :] for name in (listing.files[0], name))
        notes = (f"{len(listing.files):,} files were read, from {first} to {last}", *notes)
    splits = [split for part in parts for split in part.splits]
    return Input(splits, parts[0].declared, notes=notes)


def _check_partition_keys(keys: list[str], columns: Columns | None, options: ReadOptions) -> None:
    if keys and columns and None in (options.source, options.target):
        ends = named_ends([*(columns.header or ()), *keys])
        if ends is None or max(ends) >= len(columns.header or ()):
            raise ValueError(
                f"its column {keys[0]!r} is a folder's name: if that is an end of the edges, pass "
                "a Dask DataFrame of the folder, and otherwise give --source and --target"
            )


def _check_same_graph(own: Declarations, first: Declarations) -> None:
    if dataclasses.replace(own, edges=first.edges) not in (first, Declarations(edges=first.edges)):
        raise ValueError(f"it declares another graph than the first file: {USE_A_PATTERN}")


def frame_input(frame: Any, wanted: Wanted) -> Input:
    header, ends = frame_columns(frame._meta, wanted.options.source, wanted.options.target)
    chosen = _chosen(Columns(header, len(frame.columns), ends), wanted)

    def read(partition: Any) -> Iterator[IdColumns]:
        for start in range(0, len(partition), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            yield tuple(_integers(from_pandas(partition.iloc[rows, at])) for at in chosen)

    partitions = enumerate(frame.to_delayed())
    return Input([Split(f"partition {at}", read, (own,)) for at, own in partitions], Declarations())


def _chosen(columns: Columns, wanted: Wanted) -> tuple[int, ...]:
    if wanted.edge_ids is None:
        return columns.ends
    return *columns.ends, columns.of_edge_ids(wanted.edge_ids)


def _integers(column: Any) -> Array:
    column = ids_or_text(column)
    if not pa.types.is_integer(column.type):
        raise ValueError(f"it has a column of text, such as '{column[0]}', but {NEEDS_INTEGERS}")
    return to_numpy(column.combine_chunks())


def _plan_parquet(system: Any, name: str, wanted: Wanted) -> Input:
    with system.open(name, "rb") as file:
        parquet = pq.ParquetFile(file)
        schema, metadata = parquet.schema_arrow, parquet.metadata
    options, first = wanted.options, wanted.first
    if first and first.header:
        if (ends := first.ends_in(columnar.column_names(schema), options)) is None:
            raise ValueError(f"it lacks the first file's columns {first.header}: {USE_A_PATTERN}")
        options = dataclasses.replace(options, source=ends[0], target=ends[1])
    header, ends, declared = columnar.describe(schema, options)
    columns = Columns(header, len(header), ends)
    sizes = np.cumsum([metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)])
    runs = itertools.groupby(range(len(sizes)), lambda at: (sizes[at] - 1) // wanted.rows)
    read = partial(_read_parquet, system, name, [header[at] for at in _chosen(columns, wanted)])
    return Input([Split(name, partial(read, list(run))) for _, run in runs], declared, columns)


def _read_parquet(
    system: Any, name: str, columns: list[str], groups: list[int]
) -> Iterator[IdColumns]:
    with system.open(name, "rb") as file:
        parquet = pq.ParquetFile(file, buffer_size=CHUNK_BYTES, pre_buffer=False)
        for batch in parquet.iter_batches(BATCH_ROWS, groups, columns, use_threads=False):
            yield tuple(_integers(pa.chunked_array([batch.column(own)])) for own in columns)


def _plan_binary(system: Any, name: str, wanted: Wanted) -> Input:
    options, rows = wanted.options, wanted.rows
    if wanted.edge_ids is not None or compression(system, name):
        raise ValueError("a binary graph must be unpacked, and has no column for --edge-ids")
    header = read_bytes(system, name, 0, binary.HEADER.size)
    edges, nodes = binary.checked_counts(
        header, system.size(name), options.edge_width, options.node_width
    )
    record = binary.record_dtype(options.edge_width, "edge_width")
    read = partial(_read_binary, system, name, record)
    splits = [
        Split(name, partial(read, start, min(start + rows, edges)))
        for start in range(0, edges, rows)
    ]
    return Input(splits, Declarations(range(nodes) if nodes else None))


def _read_binary(system: Any, name: str, record: Any, start: int, stop: int) -> Iterator[IdColumns]:
    step = max(8 * CHUNK_BYTES // record.itemsize, 1)
    for first in range(start, stop, step):
        span = (
            binary.HEADER.size + at * record.itemsize for at in (first, min(first + step, stop))
        )
        records = np.frombuffer(read_bytes(system, name, *span), record)
        yield records["first"].copy(), records["second"].copy()


PLANNERS = {"Parquet": _plan_parquet, "binary graph": _plan_binary, "text": plan_text}
