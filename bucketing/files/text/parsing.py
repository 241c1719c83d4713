"""Turn one block of lines into two columns. Arrow converts the fields.

A block is first read as plain integers, as it is. Only if that fails is it tidied, and only if
it fails again are its ids read as text.
"""

import csv
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bucketing_kernels.ordering import Array

from ...graph.arrow import from_numpy, to_numpy
from ...graph.names import interleave
from .layout import Layout
from .syntax import BLANKS, Syntax

LF, CR, TAB, SPACE, QUOTE, ZERO, DOT = b'\n\r\t "0.'


class Parsed(NamedTuple):
    integers: tuple[Array, Array] | None
    texts: Any
    """Interleaved, if the ids are not all integers as Python would print them."""
    rows: int


class MalformedBlockError(ValueError):
    """Some line has the wrong number of fields, or an open quote."""


def parse_block(block: bytes, layout: Layout, as_text: bool) -> Parsed:
    syntax = layout.syntax
    data = np.frombuffer(block, np.uint8)
    has_quotes = syntax.has_quotes and b'"' in block
    has_marks = any(mark in block for mark in syntax.comments.encode())
    has_marks = has_marks or (syntax.has_remarks and b"{" in block)
    # With more columns, a stray blank could shift them and still leave the right number.
    is_trusted = syntax.delimiter != BLANKS or (layout.width == 2 and not as_text)
    kinds = (
        [pa.string()] if as_text or _has_padded_number(data, layout) else [pa.int64(), pa.string()]
    )

    if (
        is_trusted
        and not has_marks
        and not has_quotes
        and (syntax.delimiter != BLANKS or len(kinds) > 1)
    ):
        parsed = _convert(data, layout, layout.separator, kinds[0])
        if parsed is not None and (parsed.integers or not _has_empty_id(parsed.texts)):
            return parsed

    data = _tidy(data, syntax, has_marks, has_quotes)
    for kind in kinds:
        if parsed := _convert(data, layout, syntax.delimiter, kind):
            if has_quotes and not _quotes_close(data, syntax, parsed.rows):
                break
            return parsed
    raise MalformedBlockError


def _has_empty_id(texts: Any) -> bool:
    return bool((to_numpy(pc.binary_length(texts)) == 0).any())


def _has_padded_number(data: Array, layout: Layout) -> bool:
    """Whether a field may begin like 007 or 0x10, which Arrow would take for 7 and 16."""
    delimiter = ord(layout.syntax.delimiter)
    begins, goes_on = data[:-2] < DOT, data[2:] >= ZERO
    if delimiter >= DOT:
        begins |= data[:-2] == delimiter
        goes_on &= data[2:] != delimiter
    begins &= goes_on
    begins &= data[1:-1] == ZERO
    at_start = len(data) > 1 and data[0] == ZERO and data[1] >= ZERO and data[1] != delimiter
    return bool(at_start or begins.any())


def _convert(data: Array, layout: Layout, delimiter: str, kind: Any) -> Parsed | None:
    if not len(data):
        return Parsed((np.empty(0, np.int64),) * 2, None, 0)
    names = [str(column) for column in range(layout.width)]
    ends = [names[end] for end in layout.ends]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, quote_char='"' if layout.syntax.has_quotes else False
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(ends, kind),
                null_values=[],
                include_columns=ends,
            ),
        )
    except pa.ArrowInvalid:
        return None
    src, dst = (
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for column in table.columns
    )
    if kind == pa.int64():
        return Parsed((to_numpy(src), to_numpy(dst)), None, len(table))
    if layout.width > 2 and not layout.declared.text_ids and (integers := _as_integers(src, dst)):
        return Parsed(integers, None, len(table))
    return Parsed(None, interleave(src, dst), len(table))


def _as_integers(src: Any, dst: Any) -> tuple[Array, Array] | None:
    """For when it was another column, such as a date, that had zero-padded numbers."""
    integers = []
    for column in (src, dst):
        try:
            column[:16].cast(pa.int64())  # Arrow goes through a whole column before it fails.
            integers.append(to_numpy(column.cast(pa.int64())))
        except pa.ArrowInvalid:
            return None
        offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1)
        if len(column):
            first = np.frombuffer(column.buffers()[2], np.uint8)[offsets[:-1]]
            if ((first <= ZERO) & (np.diff(offsets) > 1)).any():
                return None
    return integers[0], integers[1]


def _tidy(data: Array, syntax: Syntax, has_marks: bool, has_quotes: bool) -> Array:
    """Drop comments, empty rows, and the blanks that Arrow would misread."""
    data = np.concatenate([np.full(1, LF, np.uint8), data])
    _substitute(data, CR, LF)
    delimiter = ord(syntax.delimiter)
    if delimiter == SPACE:
        _substitute(data, TAB, SPACE)
        data = _drop(data, np.append((data[:-1] == SPACE) & (data[1:] <= SPACE), False))
        data = _drop(data, np.append(False, (data[1:] == SPACE) & (data[:-1] == LF)))
    else:
        data = _drop_empty_rows(data, delimiter)
        if has_quotes:
            data = _drop_blanks_before_quotes(data, delimiter)
    return _drop_comments(data, syntax) if has_marks else data


def _substitute(data: Array, old: int, new: int) -> None:
    data ^= (data == old).view(np.uint8) * np.uint8(old ^ new)


def _drop(data: Array, is_dropped: Array) -> Array:
    if not is_dropped.any():
        return data
    bits = pa.py_buffer(np.packbits(~is_dropped, bitorder="little"))
    kept = pa.Array.from_buffers(pa.bool_(), len(data), [None, bits])
    return to_numpy(from_numpy(data).filter(kept))


def _drop_spans(data: Array, starts: Array, stops: Array) -> Array:
    """The spans ascend and do not overlap."""
    if not len(starts):
        return data
    lengths = np.diff(np.column_stack([starts, stops]).ravel(), prepend=0, append=len(data))
    return _drop(data, np.repeat(np.arange(len(lengths)) % 2 == 1, lengths))


def _runs(is_member: Array) -> tuple[Array, Array]:
    """Where each run of True starts and stops. The first and the last entry are False."""
    changes = np.flatnonzero(is_member[1:] != is_member[:-1]) + 1
    return changes[0::2], changes[1::2]


def _drop_empty_rows(data: Array, delimiter: int) -> Array:
    is_filler = (data == SPACE) | (data == TAB) | (data == delimiter)
    if not (is_filler[1:] & (data[:-1] == LF)).any():
        return data
    starts, stops = _runs(is_filler)
    is_row = (data[starts - 1] == LF) & (data[stops] == LF)
    return _drop_spans(data, starts[is_row], stops[is_row])


def _drop_blanks_before_quotes(data: Array, delimiter: int) -> Array:
    if not ((data[:-1] == SPACE) & (data[1:] == QUOTE)).any():
        return data
    starts, stops = _runs(data == SPACE)
    opens = (data[stops] == QUOTE) & np.isin(data[starts - 1], (delimiter, LF))
    # After an odd number of quotes, this one is inside a field.
    opens &= np.searchsorted(np.flatnonzero(data == QUOTE), stops) % 2 == 0
    return _drop_spans(data, starts[opens], stops[opens])


def _drop_comments(data: Array, syntax: Syntax) -> Array:
    is_mark = np.zeros(len(data), bool)
    for mark in syntax.comments.encode() + b"{" * syntax.has_remarks:
        is_mark |= data == mark
    marks = np.flatnonzero(is_mark)
    before = marks - 1
    indented = np.flatnonzero(np.isin(data[before], (SPACE, TAB)))
    if len(indented):
        starts, stops = _runs((data == SPACE) | (data == TAB))
        before[indented] = starts[np.searchsorted(stops, marks[indented])] - 1
    is_comment = (data[before] == LF) & np.isin(data[marks], list(syntax.comments.encode()))
    if syntax.has_remarks:
        is_comment |= (before < marks - 1) & np.isin(data[marks], list(b"#{"))
    line_ends = np.flatnonzero(data == LF)
    starts = before[is_comment] + 1
    stops = line_ends[np.searchsorted(line_ends, starts)]
    is_first_in_line = np.diff(stops, prepend=-1) > 0
    return _drop_spans(data, starts[is_first_in_line], stops[is_first_in_line])


def _quotes_close(data: Array, syntax: Syntax, rows: int) -> bool:
    """An open quote swallows the lines after it, which leaves fewer rows than lines."""
    if rows != np.count_nonzero((data[1:] == LF) & (data[:-1] != LF)):
        return False
    try:
        syntax.split(
            data.tobytes().rstrip(b"\n").rpartition(b"\n")[2].decode("latin-1"), strict=True
        )
    except csv.Error:
        return False
    return True
