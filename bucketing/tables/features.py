"""Columns of text, such as weights or relations, as an array with a row for each edge."""

import contextlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .arrow import to_numpy, to_objects
from .numbering import RowError

Numbers: TypeAlias = NDArray[np.int64] | NDArray[np.float64]

PROBE_ROWS = 64
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$"
NO_VALUE = r"(?i)^(|na|n/a|#n/a|<na>|null|none|\\N)$"
DECIMAL_COMMA = r"^[-+]?\d*,\d+([eE][-+]?\d+)?$"
MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
HAS_NO_LETTER = r"^\PL*\d\PL*$"
DATE_OR_TIME = r"\d[-/:]\d|^\d\d?\.\d\d?\.\d+"


def feature_rows(columns: Sequence[pa.Array]) -> NDArray[np.generic]:
    """`(rows, columns)` of int64 or float64 or, if any column is mostly not numbers, of text.

    Raises `RowError` for a field that is no number among numbers.
    """
    numbers = []
    for column in columns:
        try:
            numbers.append(to_numbers(column))
        except RowError:
            if 2 * np.count_nonzero(_look_numeric(column)) > len(column):
                raise
            return np.column_stack([_texts(column) for column in columns])
    return stack_numbers(numbers)


def stack_numbers(columns: Sequence[NDArray[np.generic]]) -> NDArray[np.generic]:
    """The columns side by side. Raises `RowError` if their common type would round an integer."""
    rows = np.column_stack(columns)
    for column in columns:
        if rows.dtype.kind == "f" and column.dtype.kind in "iu":
            is_rounded = np.abs(column.astype(np.float64)) >= 2**53
            if is_rounded.any():
                raise RowError(
                    int(is_rounded.argmax()),
                    "has an integer that would be rounded beside fractions: choose the columns "
                    "of integers on their own with `features`",
                )
    return rows


def to_numbers(texts: pa.Array) -> Numbers:
    """int64 if all are integers, and otherwise float64, with NaN where a value is missing."""
    for kind in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            texts[:PROBE_ROWS].cast(kind)  # Arrow goes through a whole column before it fails.
            return to_numpy(texts.cast(kind))
    # A comma is a decimal point once any number shows that it does not group thousands.
    has_commas = (_matching(texts, DECIMAL_COMMA) & ~_matching(texts, MAYBE_THOUSANDS)).any()
    if has_commas and not _matching(texts, r"\.").any():
        texts = pc.replace_substring(texts, ",", ".")
    texts = pc.replace_substring_regex(texts, NO_VALUE, "nan")
    is_number = _matching(texts, NUMBER)
    if not is_number.all():
        row = int(is_number.argmin())
        shown = texts.cast(pa.large_binary())[row].as_py().decode(errors="replace")[:60]
        raise RowError(
            row, f"has the value {shown!r} among numbers: write it plainly, such as 1234.5"
        )
    return to_numpy(pc.utf8_ltrim(texts, "+").cast(pa.float64()))


def _look_numeric(texts: pa.Array) -> NDArray[np.bool_]:
    is_digits = _matching(texts, HAS_NO_LETTER) & ~_matching(texts, DATE_OR_TIME)
    return is_digits | _matching(texts, NUMBER)


def _matching(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return to_numpy(pc.match_substring_regex(texts, pattern))


def _texts(column: pa.Array) -> NDArray[np.object_]:
    """Relations repeat, so equal texts share one object."""
    encoded = pc.dictionary_encode(column)
    try:
        return to_objects(encoded.dictionary).take(to_numpy(encoded.indices))
    except UnicodeDecodeError:
        raise ValueError("a feature is not UTF-8: name the encoding with `encoding`") from None
