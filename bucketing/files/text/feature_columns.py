"""The columns that a user keeps as edge features, in a pass of their own."""

import contextlib
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...tables.arrow import offsets_and_text
from ...tables.columns import find_column, is_name
from ..read_options import ReadOptions
from .chunks import on_threads
from .fields import FieldRows, split_fields
from .outline import Outline
from .syntax import BLANKS, UNIT_SEPARATOR, Syntax

STRAY_QUOTE = (
    "a field has a stray quote, so its `features` cannot be lined up with its edges: put such "
    "fields in quotes, and double the quotes inside"
)


def choose_features(outline: Outline, options: ReadOptions) -> list[int | str]:
    """Positions of columns, or names among NetworkX's `{attributes}`.

    Without `features`, they are the columns that the file declares.
    """
    chosen = options.feature_columns
    if not chosen:
        return list(range(outline.width)[max(outline.width - outline.declared.features, 2) :])
    may_have_attributes = bool(outline.syntax.remarks) and outline.header is None
    return [
        choice
        if may_have_attributes and is_name(choice)
        else find_column("features", choice, outline.header, outline.width)
        for choice in chosen
    ]


def read_columns(
    chunks: Iterable[bytes], outline: Outline, chosen: Sequence[int | str], edges: int
) -> list[pa.Array]:
    """Each as text, with one entry for each of the `edges` rows that were read before."""

    def columns_of(chunk: bytes) -> list[pa.Array]:
        rows = _split_like_ids(chunk, outline)
        return [
            _attribute(chunk, outline.syntax, choice)
            if isinstance(choice, str)
            else rows.take(rows.starts + choice)
            for choice in chosen
        ]

    parts = list(on_threads(columns_of, chunks))
    empty = pa.nulls(0, pa.large_string())
    columns = [
        pa.concat_arrays([empty, *(part[at] for part in parts)]) for at in range(len(chosen))
    ]
    for choice, column in zip(chosen, columns, strict=True):
        if len(column) != edges:
            raise ValueError(STRAY_QUOTE)
        if isinstance(choice, str) and not np.diff(offsets_and_text(column)[0]).any():
            raise ValueError(
                f"`features={choice!r}` names no column and no attribute, as there is no header: "
                "give a position from 0"
            )
    return columns


def _split_like_ids(chunk: bytes, outline: Outline) -> FieldRows:
    """Among integers, blanks may stand in for tabs."""
    for syntax in (outline.syntax, outline.syntax._replace(delimiter=BLANKS)):
        with contextlib.suppress(ValueError):
            rows = split_fields(chunk, syntax)
            if (rows.lengths == outline.width).all():
                return rows
    raise ValueError(STRAY_QUOTE)


def _attribute(chunk: bytes, syntax: Syntax, name: str) -> pa.Array:
    """Its value in each row's `{'name': value}`, or nothing."""
    lines = split_fields(chunk, Syntax(UNIT_SEPARATOR, syntax.comments)).fields
    quoted_or_bare = r"""(?:'([^']*)'|"([^"]*)"|(?:np\.\w+\()?([^,})]*))"""
    pattern = rf"^[^#{{]*\{{(?:.*?, )??'{re.escape(name)}': {quoted_or_bare}.*|^.*"
    return pc.replace_substring_regex(lines, pattern, r"\1\2\3")
