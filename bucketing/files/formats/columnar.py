"""Parquet and Arrow files."""

import contextlib
from collections.abc import Callable
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...graph import Graph
from ...graph.edge_list import Rows
from ...tables.columns import choose_ends, find_column
from ...tables.features import stack_numbers
from ...tables.frames import column_ends
from ..declarations import MARK, Declarations
from ..edge_table import edge_table
from ..input_file import InputFile
from ..read_options import Reading, ReadOptions
from ..write_options import WriteOptions

FEATURES = "edge_features"


def read_parquet(file: InputFile, options: ReadOptions) -> Reading:
    def load(stream: pa.NativeFile) -> Reading:
        parquet = pq.ParquetFile(stream, page_checksum_verification=True)
        return table_reading(parquet.schema_arrow, parquet.read, options)

    return _guarded(file, load, "Parquet")


def count_parquet_edges(file: InputFile) -> int:
    if file.is_plain:
        with contextlib.suppress(ValueError, OSError):  # The reader says what is wrong.
            return int(pq.read_metadata(file.path).num_rows)
    return 0


def read_arrow(file: InputFile, options: ReadOptions) -> Reading:
    def load(stream: pa.NativeFile) -> Reading:
        is_stream = file.head(6) != b"ARROW1"
        table = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(stream).read_all()
        table.validate(full=True)  # Arrow files are used as they lie, offsets included.
        return table_reading(table.schema, table.select, options)

    return _guarded(file, load, "Arrow")


def _guarded(file: InputFile, load: Callable[[pa.NativeFile], Reading], kind: str) -> Reading:
    with file.plain_path() as path, pa.OSFile(str(path)) as stream:
        try:
            return load(stream)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"the {kind} data is truncated or damaged ({error}): download or write it again"
            ) from None


def column_names(schema: pa.Schema) -> list[str]:
    """Without those under which pandas stores a frame's index."""
    return [name for name in schema.names if not name.startswith("__index_level_")]


def describe(
    schema: pa.Schema, options: ReadOptions
) -> tuple[list[str], tuple[int, int], Declarations]:
    """The columns' names, which two are the ends, and what the metadata declares."""
    header = column_names(schema)
    ends = choose_ends(header, len(header), options.source, options.target)
    stored = (schema.metadata or {}).get(MARK.encode())
    declared = Declarations.from_json(stored) if stored else Declarations()
    return header, ends, declared.for_columns(ends).with_sides(options, header, ends)


def table_reading(
    schema: pa.Schema, select: Callable[[list[str]], pa.Table], options: ReadOptions
) -> Reading:
    """`select` loads some columns by name."""
    header, ends, declared = describe(schema, options)
    kept = [
        find_column("features", choice, header, len(header)) for choice in options.feature_columns
    ]
    if not kept and FEATURES in header and pa.types.is_fixed_size_list(schema.field(FEATURES).type):
        kept = [header.index(FEATURES)]
    wanted = [header[at] for at in (*ends, *kept)]
    if any(header.count(name) > 1 for name in wanted):
        raise ValueError(f"two columns share a name among {wanted}: rename one")
    table = select(list(dict.fromkeys(wanted)))
    src, dst, *features = (table.column(name) for name in wanted)
    if options.text_ids:
        src = src.cast(pa.large_string())
    src_ids, dst_ids, names = column_ends(src, dst)
    rows = stack_numbers(list(map(_values, features))) if features else None
    reading = declared.reading(src_ids, dst_ids, names, options, rows)
    return reading._replace(has_unread_values=len(header) > len(wanted))


def _values(column: pa.ChunkedArray) -> Rows:
    """`(edges, width)`. Anything but numbers becomes text."""
    width = 1
    if pa.types.is_fixed_size_list(column.type):
        column, width = pc.list_flatten(column), column.type.list_size
    kind = column.type
    if pa.types.is_decimal(kind):
        column = column.cast(pa.float64())
    elif pa.types.is_nested(kind):
        raise ValueError(f"`features` takes numbers or text, got a column of {kind}: choose others")
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        column = column.cast(pa.large_string())
    values: Rows = column.to_numpy()
    return values.reshape(-1, width)


def write_parquet(graph: Graph, file: IO[bytes], options: WriteOptions) -> None:
    table, declared = edge_table(graph, "Parquet")
    features = graph.edge_features
    if features is not None and features.size:
        if features.ndim > 2:
            raise ValueError("edge_features must have one or two dimensions for Parquet")
        try:
            rows = pa.FixedSizeListArray.from_arrays(
                np.ravel(features), features[0].size if features.ndim == 2 else 1
            )
        except pa.ArrowException:
            raise ValueError(
                "Parquet holds edge features that are all real numbers or all text: choose such, "
                "or leave them out with `drop='features'`"
            ) from None
        table = table.append_column(FEATURES, rows)
    if text := declared.to_json():
        table = table.replace_schema_metadata({MARK: text})
    pq.write_table(table, file)
