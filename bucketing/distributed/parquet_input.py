"""Parquet files as splits, each a run of row groups."""

import dataclasses
import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..files.file_systems import FileSystem
from ..files.formats import columnar
from .listing import USE_A_PATTERN
from .parts import Part
from .splits import CHUNK_ROWS, Columns, IdColumns, Input, Split, Wanted, integer_column

BUFFER_BYTES = 1 << 20


def plan_parquet(part: Part, wanted: Wanted) -> Input:
    system, name = part.system, part.name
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
    names = [header[at] for at in columns.chosen(wanted.edge_ids)]
    stops = np.cumsum([metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)])
    runs = itertools.groupby(range(len(stops)), lambda at: (stops[at] - 1) // wanted.rows)
    splits = [Split(name, partial(_read_groups, system, name, names, list(run))) for _, run in runs]
    return Input(splits, declared, columns)


def _read_groups(
    system: FileSystem, name: str, columns: list[str], groups: list[int]
) -> Iterator[IdColumns]:
    with system.open(name, "rb") as file:
        parquet = pq.ParquetFile(
            file, buffer_size=BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        for chunk in parquet.iter_batches(CHUNK_ROWS, groups, columns, use_threads=False):
            yield tuple(
                integer_column(pa.chunked_array([chunk.column(position)])) for position in columns
            )
