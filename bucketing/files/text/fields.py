"""Every field of a chunk of lines, for rows of any lengths."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from ...tables.arrow import from_numpy, offsets_and_text, to_numpy
from ...tables.numbering import RowError
from .syntax import BLANKS, SPREADSHEET_ERRORS, Line, Syntax
from .tidying import LF, QUOTE, is_among

NOT_A_CELL = "(?!{})".format("|".join(map(re.escape, SPREADSHEET_ERRORS)))


class FieldRows(NamedTuple):
    """Rows that are neither comments nor empty."""

    fields: pa.Array
    """Large strings, row after row, without the blanks and quotes around them."""
    lengths: Ids
    """The number of fields in each row."""
    lines: Ids
    """The number of each row's line."""
    comments: list[Line]

    @property
    def starts(self) -> Ids:
        """Where each row begins among the fields."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def sizes(self) -> Ids:
        """The bytes in each field."""
        return np.diff(offsets_and_text(self.fields)[0])

    def take(self, places: Ids) -> pa.Array:
        return self.fields.take(from_numpy(places))

    def rows_of(self, places: Ids) -> Ids:
        return np.searchsorted(self.starts, places, side="right") - 1

    def without_first_row(self) -> "FieldRows":
        fields = self.fields[int(self.lengths[0]) :]
        return FieldRows(fields, self.lengths[1:], self.lines[1:], self.comments)

    def without_empty_fields(self) -> "FieldRows":
        is_filled = self.sizes > 0
        if is_filled.all():
            return self
        lengths = np.add.reduceat(is_filled, self.starts, dtype=np.int64)
        return self._replace(fields=self.take(np.flatnonzero(is_filled)), lengths=lengths)

    def fault(self, error: RowError) -> ValueError:
        """For an error whose row is a place among the fields."""
        row = self.rows_of(np.array([error.row]))[0]
        return ValueError(f"line {self.lines[row]} {error.message}")


def split_fields(chunk: bytes, syntax: Syntax, first_line: int = 1) -> FieldRows:
    """`chunk` ends with a line's end. Raises `ValueError` for a quote that is left open."""
    if b"\r" in chunk:
        chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    chunk, comments = _without_comments(chunk, syntax, first_line)
    chunk, syntax = syntax.with_one_byte(chunk)
    data = np.frombuffer(chunk, np.uint8)
    is_spaced = syntax.delimiter == BLANKS
    separators = b" \t\n" if is_spaced else syntax.delimiter.encode() + b"\n"
    is_separator = is_among(data, separators)
    has_quotes = syntax.has_quotes and b'"' in chunk
    if has_quotes:
        is_separator &= ~_is_quoted(data, first_line)
        text = data[~is_separator].tobytes()
    else:
        text = chunk.translate(None, separators)

    # Each separator ends a field, and without the separators each field begins where one ends.
    stops = np.flatnonzero(is_separator)
    last_fields = np.searchsorted(stops, np.flatnonzero(data == LF))
    offsets = np.arange(1, -len(stops), -1)
    offsets[0] = 0
    offsets[1:] += stops
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    fields = pa.Array.from_buffers(pa.large_string(), len(stops), buffers)
    if b" " in text or b"\t" in text:
        fields = pc.ascii_trim(fields, " \t")
    if has_quotes:
        fields = pc.replace_substring(pc.replace_substring_regex(fields, '^"|"$', ""), '""', '"')

    lengths = np.diff(last_fields, prepend=-1)
    rows = FieldRows(fields, lengths, first_line + np.arange(len(lengths)), comments)
    return _without_empty_rows(rows.without_empty_fields() if is_spaced else rows)


def _without_comments(chunk: bytes, syntax: Syntax, line: int) -> tuple[bytes, list[Line]]:
    """Their lines stay, empty. A spreadsheet's `#N/A` is a cell, and no comment."""
    comments: list[Line] = []
    if any(mark in chunk for mark in syntax.comments.encode()):
        marks = re.escape(syntax.comments)
        pattern = re.compile(rf"(?m)^[ \t]*{NOT_A_CELL}[{marks}].*".encode())
        kept, at = [], 0
        for match in pattern.finditer(chunk):
            kept.append(chunk[at : match.start()])
            line, at = line + kept[-1].count(b"\n"), match.end()
            comments.append(Line(line, match[0].decode(errors="replace")))
        chunk = b"".join([*kept, chunk[at:]])
    if any(mark in chunk for mark in syntax.remarks.encode()):
        chunk = re.sub(rf"[ \t][{re.escape(syntax.remarks)}].*".encode(), b"", chunk)
    return chunk, comments


def _is_quoted(data: NDArray[np.uint8], first_line: int) -> NDArray[np.bool_]:
    is_quoted: NDArray[np.bool_] = np.logical_xor.accumulate(data == QUOTE)
    if (is_open := is_quoted[data == LF]).any():
        raise ValueError(
            f"line {first_line + is_open.argmax()} opens a quote that it does not close: close it"
        )
    return is_quoted


def _without_empty_rows(rows: FieldRows) -> FieldRows:
    offsets, starts = offsets_and_text(rows.fields)[0], rows.starts
    is_row = offsets[starts + rows.lengths] > offsets[starts]
    if is_row.all():
        return rows
    fields = rows.take(np.flatnonzero(np.repeat(is_row, rows.lengths)))
    return FieldRows(fields, rows.lengths[is_row], rows.lines[is_row], rows.comments)


def plain_integers(fields: pa.Array) -> Ids | None:
    """None unless all are integers without a sign, that would be printed as they are written."""
    offsets, text = offsets_and_text(fields)
    sizes = np.diff(offsets)
    if not sizes.all():
        return None
    first_bytes = text[offsets[:-1]]
    if ((first_bytes > ord("9")) | ((first_bytes <= ord("0")) & (sizes > 1))).any():
        return None
    try:
        return to_numpy(fields.cast(pa.int64()))
    except pa.ArrowInvalid:
        return None
