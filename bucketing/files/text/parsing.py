"""Turn one chunk of lines into two columns. Arrow converts the fields.

A chunk is first read as plain integers, as it is. Only if that fails is it tidied, and only if
it fails again are its ids read as text. In a large file, a kernel has the first try.
"""

import contextlib
import csv
import dataclasses
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bucketing_kernels.ordering import Ids

from ...tables.arrow import offsets_and_text, to_numpy
from ...tables.numbering import RowError, interleave, whole_numbers
from .outline import Outline
from .syntax import BLANKS, Syntax
from .tidying import CR, LF, SPACE, Bytes, is_among, tidy

ZERO, DOT = b"0."
LINE_WITH_ATTRIBUTES = re.compile(rb"(?<![^\r\n])[^\r\n#{]*[ \t]\{(?!\})")


class Parsed(NamedTuple):
    integers: tuple[Ids, Ids] | None
    texts: "pa.Array | None"
    """Interleaved, if the ids are not all integers as Python would print them."""
    rows: int
    has_tight_comment: bool = False
    """Whether a comment has no blank after its mark, and so might be a name such as #python."""
    has_attributes: bool = False
    """Whether a row ends in NetworkX's `{attributes}`, other than the empty `{}`."""


class MalformedChunkError(ValueError):
    """Some line has the wrong number of fields, or an open quote."""


def scan_chunk(chunk: bytes, outline: Outline, as_text: bool) -> Parsed:
    """The same as `parse_chunk`, but faster once Numba is loaded. Small ids come as int32."""
    from bucketing_kernels.text.scanning import Rules, scan_integers

    chunk, outline = _with_one_byte(chunk, outline)
    syntax = outline.syntax
    rules = Rules(
        delimiter=syntax.delimiter,
        comment_marks=syntax.comments,
        remark_marks=syntax.remarks,
        has_quotes=syntax.has_quotes,
        has_points=outline.has_float_ids,
        width=outline.width,
        ends=outline.ends,
    )
    if as_text or (scanned := scan_integers(chunk, rules)) is None:
        return parse_chunk(chunk, outline, as_text)
    src, dst = scanned.ids
    return Parsed((src, dst), None, len(src), scanned.has_tight_comment, scanned.has_attributes)


def parse_chunk(chunk: bytes, outline: Outline, as_text: bool) -> Parsed:
    """Raises `MalformedChunkError` unless every row has the outline's width."""
    chunk, outline = _with_one_byte(chunk, outline)
    try:
        return _parse(chunk, outline, as_text)
    except MalformedChunkError:
        if (
            outline.syntax.delimiter == "\t" and not as_text
        ):  # Among integers, people mix in blanks.
            spaced = dataclasses.replace(outline, syntax=outline.syntax._replace(delimiter=BLANKS))
            with contextlib.suppress(MalformedChunkError):
                if (parsed := _parse(chunk, spaced, as_text)).integers:
                    return parsed
        raise


def _with_one_byte(chunk: bytes, outline: Outline) -> tuple[bytes, Outline]:
    chunk, syntax = outline.syntax.with_one_byte(chunk)
    if syntax != outline.syntax:
        outline = dataclasses.replace(outline, syntax=syntax, separator=syntax.delimiter)
    return chunk, outline


def _parse(chunk: bytes, outline: Outline, as_text: bool) -> Parsed:
    syntax, data = outline.syntax, np.frombuffer(chunk, np.uint8)
    has_quotes = syntax.has_quotes and b'"' in chunk
    marks = bytes(filter(chunk.__contains__, (syntax.comments + syntax.remarks).encode()))
    kinds = [pa.string()]  # The types to try, in order.
    if not as_text and outline.has_float_ids and b"E" not in chunk:  # Spreadsheets round to 1E+11.
        kinds.insert(0, pa.float64())
    elif not as_text and not outline.has_float_ids and not _has_padded_number(data, outline):
        kinds.insert(0, pa.int64())

    if not marks and not has_quotes and not _has_stray_blanks(chunk, data, outline):
        parsed = _convert(data, outline, outline.separator, kinds[0])
        if parsed is not None and (parsed.integers or not _has_empty_id(parsed.texts)):
            return parsed

    has_tight_comment = False
    if marks and len(at := np.flatnonzero(is_among(data, marks.replace(b"{", b"")))):
        has_tight_comment = bool(((data[at - 1] <= SPACE) & (data[at + 1] >= ZERO)).any())
    data = tidy(data, syntax, marks, has_quotes)
    for kind in kinds:
        if parsed := _convert(data, outline, syntax.delimiter, kind):
            if has_quotes and not _quotes_close(data, syntax, parsed.rows):
                break
            return parsed._replace(
                has_tight_comment=has_tight_comment, has_attributes=_has_attributes(chunk, syntax)
            )
    raise MalformedChunkError


def _has_attributes(chunk: bytes, syntax: Syntax) -> bool:
    if not syntax.remarks or b"{" not in chunk:
        return False
    data = np.frombuffer(chunk, np.uint8)
    if not ((data[:-1] == ord("{")) & (data[1:] != ord("}"))).any():
        return False
    lines = (match[0].decode("latin-1") for match in LINE_WITH_ATTRIBUTES.finditer(chunk))
    return not all(map(syntax.is_comment, lines))


def _has_stray_blanks(chunk: bytes, data: Bytes, outline: Outline) -> bool:
    """Among blanks that separate, a stray one could shift the columns and leave their number."""
    if outline.syntax.delimiter != BLANKS or not chunk:
        return False
    if (b" " if outline.separator == "\t" else b"\t") in chunk or data[0] <= SPACE:
        return True
    is_blank = data <= SPACE
    return bool((is_blank[1:] & is_blank[:-1] & ((data[:-1] != CR) | (data[1:] != LF))).any())


def _has_empty_id(texts: pa.Array) -> bool:
    return bool((to_numpy(pc.binary_length(texts)) == 0).any())


def _has_padded_number(data: Bytes, outline: Outline) -> bool:
    """Whether a field may begin like 007 or 0x10, which Arrow would take for 7 and 16."""
    delimiter = ord(outline.syntax.delimiter)
    begins, goes_on = data[:-2] < DOT, data[2:] >= ZERO
    if delimiter >= DOT:
        begins |= data[:-2] == delimiter
        goes_on &= data[2:] != delimiter
    begins &= goes_on
    begins &= data[1:-1] == ZERO
    at_start = len(data) > 1 and data[0] == ZERO and data[1] >= ZERO and data[1] != delimiter
    return bool(at_start or begins.any())


def _convert(data: Bytes, outline: Outline, delimiter: str, kind: pa.DataType) -> Parsed | None:
    if not len(data):
        return Parsed((np.empty(0, np.int64), np.empty(0, np.int64)), None, 0)
    names = [str(column) for column in range(outline.width)]
    ends = [names[end] for end in outline.ends]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, quote_char='"' if outline.syntax.has_quotes else False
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
    if kind == pa.float64():
        try:
            return Parsed(
                (whole_numbers(to_numpy(src)), whole_numbers(to_numpy(dst))), None, len(table)
            )
        except RowError:
            return None
    if outline.width > 2 and not outline.declared.text_ids and (integers := _as_integers(src, dst)):
        return Parsed(integers, None, len(table))
    return Parsed(None, interleave(src, dst), len(table))


def _as_integers(src: pa.Array, dst: pa.Array) -> tuple[Ids, Ids] | None:
    """For when it was another column, such as a date, that had zero-padded numbers."""
    integers = []
    for column in (src, dst):
        try:
            column[:16].cast(pa.int64())  # Arrow goes through a whole column before it fails.
            integers.append(to_numpy(column.cast(pa.int64())))
        except pa.ArrowInvalid:
            return None
        if len(column):
            offsets, text = offsets_and_text(column)
            if ((text[offsets[:-1]] <= ZERO) & (np.diff(offsets) > 1)).any():
                return None
    return integers[0], integers[1]


def _quotes_close(data: Bytes, syntax: Syntax, rows: int) -> bool:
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
