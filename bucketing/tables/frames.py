"""The ends of the edges in a table with typed columns."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from .arrow import to_numpy, to_objects
from .columns import ColumnChoice, choose_ends, names_two_sides
from .numbering import Numbering, interleave, missing_id, whole_numbers

CHUNK_ROWS = 1 << 18

NamedEnds: TypeAlias = tuple[Ids, Ids, NDArray[np.object_] | None]
"""`src`, `dst` and, if the ids are text, the names that they index."""


def table_ends(table: object, source: ColumnChoice, target: ColumnChoice) -> tuple[NamedEnds, bool]:
    """The ends in a pandas, Polars or Arrow table, and whether their columns name two sides."""
    if hasattr(table, "iloc"):  # Arrow would convert, or fail on, every other column too.
        header, ends = frame_columns(table, source, target)
        src, dst = (from_pandas(table.iloc[:, end]) for end in ends)
    else:
        arrow = pa.table(table)
        header = arrow.column_names
        ends = choose_ends(header, arrow.num_columns, source, target)
        src, dst = (arrow.column(end) for end in ends)
    return column_ends(src, dst), names_two_sides(header, ends)


def frame_columns(
    frame: Any, source: ColumnChoice, target: ColumnChoice
) -> tuple[list[str] | None, tuple[int, int]]:
    """A pandas frame's header, unless its columns are just numbered, and which are the ends."""
    header = None if all(isinstance(name, int) for name in frame) else list(map(str, frame))
    are_integers = all(dtype.kind in "iu" for dtype in frame.dtypes.iloc[:2])
    return header, choose_ends(header, frame.shape[1], source, target, are_integers)


def from_pandas(series: Any) -> pa.ChunkedArray:
    try:
        column = pa.array(series)
    except (pa.ArrowException, OverflowError):  # Integers mixed with text.
        column = pa.array(series.map(str, na_action="ignore"))
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def column_ends(src: pa.ChunkedArray, dst: pa.ChunkedArray) -> NamedEnds:
    """From two chunked Arrow arrays. If either holds text, all ids are text."""
    src, dst = ids_or_text(src), ids_or_text(dst)
    if pa.types.is_integer(src.type) and pa.types.is_integer(dst.type):
        return to_numpy(src.combine_chunks()), to_numpy(dst.combine_chunks()), None
    numbering = Numbering()
    for chunk in pa.table([src, dst], names=["src", "dst"]).to_batches(CHUNK_ROWS):
        numbering.add(interleave(*chunk.columns))
    src_ids, dst_ids, names = numbering.finish()
    return src_ids, dst_ids, to_objects(names)


def ids_or_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if len(column) == 0:
        return pa.chunked_array([], pa.int64())
    if pa.types.is_dictionary(column.type):
        values = column.type.value_type
        values = pa.large_string() if pa.types.is_string_view(values) else values
        chunks = [chunk.dictionary.cast(values).take(chunk.indices) for chunk in column.chunks]
        column = pa.chunked_array(chunks)
    if column.null_count:
        raise missing_id(pc.index(column.is_null(), True).as_py())
    kind = column.type
    if pa.types.is_floating(kind) or kind == pa.uint64():
        return pa.chunked_array([whole_numbers(column.to_numpy())])
    if pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.string_view()):
        return column
    raise ValueError(
        f"ids must be integers or text, got a column of {kind}: choose others with `source` and "
        "`target`, or convert it"
    )
