"""PyG's `edge_index` as text: a row of sources, and a row of destinations."""

import numpy as np

from ...tables.numbering import missing_id
from ..declarations import Declarations
from ..input_file import InputFile
from ..read_options import Reading, ReadOptions
from ..text.fields import FieldRows
from ..text.row_stream import RowStream, read_rows_of_ids


def read_edge_index(file: InputFile, options: ReadOptions) -> Reading:
    stream = RowStream(file, options)
    # pandas begins each row with its number, below an empty corner.
    has_corner = not stream.syntax.split(stream.first_lines[0].text[:99])[0]
    if has_corner and not options.header:
        raise ValueError(
            f"line {stream.first_lines[0].number} has a missing id: fill it in or, if that row is "
            "a header, give `header=True`"
        )
    rows = read_rows_of_ids(stream, prepare=_without_padding)
    if len(rows.lengths) != 2:
        could_skip = len(rows.lengths) == 3 and not options.header
        remedy = "if the first is a header, give `header=True`" if could_skip else "correct it"
        raise ValueError(f"an edge index has 2 rows, but this has {len(rows.lengths):,}: {remedy}")
    sources, destinations = rows.lengths.tolist()
    if sources != destinations:
        raise ValueError(
            f"line {rows.lines[0]} has {sources:,} ids, but line {rows.lines[1]} has "
            f"{destinations:,}, so one is damaged or truncated: correct it"
        )
    src, dst = rows.ids.reshape(2, -1)[:, 1 if has_corner else 0 :]
    if has_corner and rows.names is not None:
        raise ValueError("its rows begin with labels: remove them and the header")
    reading = Declarations().with_sides(options).reading(src, dst, rows.names, options)
    return reading._replace(notes=stream.notes + reading.notes)


def _without_padding(rows: FieldRows) -> FieldRows:
    """Empty fields may end a row. Elsewhere, they would shift the ids that follow."""
    is_empty = rows.sizes == 0
    is_gap = is_empty & ~np.roll(is_empty, -1)
    is_gap[rows.starts + rows.lengths - 1] = False
    if is_gap.any():
        raise missing_id(int(is_gap.argmax()))
    return rows.without_empty_fields()
