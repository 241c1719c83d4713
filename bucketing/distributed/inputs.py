"""Files, folders and Dask DataFrames as splits."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bucketing_kernels.ordering import Array

from ..files import binary, columnar
from ..files.declarations import Declarations
from ..files.options import ReadOptions
from ..files.reading import find_format
from ..files.source import format_suffix
from ..files.text.blocks import BLOCK_BYTES
from ..graph.columns import ColumnChoice
from ..graph.tables import column_ends, table_ends
from .splits import NEEDS_INTEGERS, Batch, Input, Split, compression, id_column, open_stream
from .text_input import plan_text

BATCH_ROWS = 1 << 18


def list_files(system: Any, path: str) -> list[str]:
    """In natural order, without those that tools hide, such as `_SUCCESS`."""
    if not system.isdir(path):
        return [path]
    files = [name for name in system.find(path) if not re.search(r"/[._]", name[len(path) :])]
    if not files:
        raise ValueError(f"{path} holds no files: check the path")
    return sorted(
        files,
        key=lambda name: [int(x) if at % 2 else x for at, x in enumerate(re.split(r"(\d+)", name))],
    )


def file_input(
    system: Any, path: str, options: ReadOptions, edge_ids: ColumnChoice, rows: int
) -> Input:
    """Splits of about `rows` edges, as far as the format allows."""
    inputs = []
    for name in list_files(system, path):
        try:
            with open_stream(system, name) as stream:
                kind = find_format(stream.read(64), format_suffix(Path(name))).name
            if kind not in PLANNERS:
                raise ValueError(f"a {kind} file cannot be read in parts: convert it to Parquet")
            inputs.append(PLANNERS[kind](system, name, options, edge_ids, rows))
        except (ValueError, pa.ArrowException) as error:
            raise ValueError(f"{name}: {error}") from None
    first = inputs[0].declared
    for other in (each.declared for each in inputs[1:]):
        if dataclasses.replace(other, edges=first.edges) not in (
            first,
            Declarations(edges=first.edges),
        ):
            raise ValueError(f"the files in {path} declare different graphs: keep one in a folder")
    if len(inputs) > 1:  # Each part of a file may repeat the count of the whole.
        first = dataclasses.replace(first, edges=0)
    return Input(
        [split for each in inputs for split in each.splits], first, inputs[0].may_start_with_counts
    )


def frame_input(frame: Any, options: ReadOptions, edge_ids: ColumnChoice) -> Input:
    def read(partition: Any) -> Iterator[Batch]:
        for start in range(0, len(partition), BATCH_ROWS):
            part = partition.iloc[start : start + BATCH_ROWS]
            yield _integers(table_ends(part, options.source, options.target)) + (
                ()
                if edge_ids is None
                else _integers(column_ends(*[pa.chunked_array([part[edge_ids]])] * 2))[:1]
            )

    splits = [Split(f"partition {at}", read, part) for at, part in enumerate(frame.to_delayed())]
    return Input(splits, Declarations())


def _integers(ends: tuple[Array, Array, Array | None]) -> Batch:
    if ends[2] is not None:
        raise ValueError(f"it has ids such as {ends[2][0]!r}, but {NEEDS_INTEGERS}")
    return ends[:2]


def _plan_parquet(
    system: Any, name: str, options: ReadOptions, edge_ids: ColumnChoice, rows: int
) -> Input:
    with system.open(name, "rb") as file:
        parquet = pq.ParquetFile(file)
        schema, metadata = parquet.schema_arrow, parquet.metadata
    header, ends, declared = columnar.describe(schema, options)
    chosen = [
        *ends,
        *([] if edge_ids is None else [id_column(header, len(header), ends, edge_ids)]),
    ]
    sizes = np.cumsum([metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)])
    runs = itertools.groupby(range(len(sizes)), lambda at: (sizes[at] - 1) // rows)
    read = partial(_read_parquet, system, name, [header[at] for at in chosen])
    return Input([Split(name, partial(read, list(groups))) for _, groups in runs], declared)


def _read_parquet(system: Any, name: str, columns: list[str], groups: list[int]) -> Iterator[Batch]:
    with system.open(name, "rb") as file:
        parquet = pq.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)
        for batch in parquet.iter_batches(BATCH_ROWS, groups, columns, use_threads=False):
            src, dst, *ids = (pa.chunked_array([batch.column(column)]) for column in columns)
            yield _integers(column_ends(src, dst)) + tuple(
                _integers(column_ends(own, own))[0] for own in ids
            )


def _plan_binary(
    system: Any, name: str, options: ReadOptions, edge_ids: ColumnChoice, rows: int
) -> Input:
    if edge_ids is not None or compression(system, name):
        raise ValueError("a binary graph must be unpacked, and has no column for --edge-ids")
    header = system.cat_file(name, 0, binary.HEADER.size)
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


def _read_binary(system: Any, name: str, record: Any, start: int, stop: int) -> Iterator[Batch]:
    step = max(8 * BLOCK_BYTES // record.itemsize, 1)
    for first in range(start, stop, step):
        span = (
            binary.HEADER.size + at * record.itemsize for at in (first, min(first + step, stop))
        )
        records = np.frombuffer(system.cat_file(name, *span), record)
        yield records["first"].copy(), records["second"].copy()


PLANNERS = {"Parquet": _plan_parquet, "binary graph": _plan_binary, "text": plan_text}
