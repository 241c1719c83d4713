"""The columns that a user keeps as edge features, in a pass of their own."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from ...tables.columns import find_column
from ..read_options import ReadOptions
from .chunks import on_threads
from .fields import split_fields
from .outline import Outline
from .syntax import BLANKS


def choose_features(outline: Outline, options: ReadOptions) -> list[int]:
    """Their positions: those that `features` names, or else those that the file declares."""
    chosen = options.feature_columns
    if not chosen:
        return list(range(outline.width))[max(outline.width - outline.declared.features, 2) :]
    return [find_column("features", own, outline.header, outline.width) for own in chosen]


def read_columns(
    chunks: Iterable[bytes], outline: Outline, positions: Sequence[int], edges: int
) -> list[pa.Array]:
    """Each as text, with one entry for each of the `edges` rows that were read before."""

    def columns_of(chunk: bytes) -> list[pa.Array]:
        for syntax in (outline.syntax, outline.syntax._replace(delimiter=BLANKS)):
            rows = split_fields(chunk, syntax)
            if (rows.lengths == outline.width).all():
                return [rows.take(rows.starts + position) for position in positions]
        raise ValueError

    try:
        parts = list(on_threads(columns_of, chunks))
    except ValueError:
        parts = []
    empty = pa.nulls(0, pa.large_string())
    columns = [
        pa.concat_arrays([empty, *(part[at] for part in parts)]) for at in range(len(positions))
    ]
    if len(columns[0]) != edges:
        raise ValueError(
            "a field has a stray quote, so its `features` cannot be lined up with its edges: put "
            "such fields in quotes, and double the quotes inside"
        )
    return columns
