"""A text file as rows of any lengths, for the layouts in which a row is not an edge."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from ...tables.arrow import from_numpy, to_objects
from ...tables.numbering import Numbering, RowError, interleave
from ..input_file import InputFile
from ..read_options import ReadOptions
from .chunks import CHUNK_BYTES, count_lines, on_threads, read_chunks, skip_lines
from .doubts import comment_question
from .fields import FieldRows, plain_integers, split_fields
from .header import MAX_TITLE_ROWS
from .id_kinds import integer_values
from .outline import sample_lines
from .syntax import (
    BLANKS,
    DOUBLE_COLON,
    NUMBER,
    Line,
    Syntax,
    chosen_delimiter,
    comment_marks,
    words_of,
)

MAX_ROW_BYTES = 1 << 28
SAMPLE_CHARACTERS = 1 << 16
CHARACTERS_COMPARED = 200
DELIMITERS = ("\t", ";", ",", "|")

Result = TypeVar("Result")


class RowStream:
    """Comments, empty rows and titles are passed over, and with `header=True` the first row too.

    With `may_have_labels`, a last row of words above the numbers is no title if it is as wide.
    """

    def __init__(
        self, file: InputFile, options: ReadOptions, may_have_labels: bool = False
    ) -> None:
        self.file, self.options = file, options
        marks = comment_marks(options.comments)
        quiet = dataclasses.replace(options, progress=None)
        lines = sample_lines(read_chunks(file, quiet, MAX_ROW_BYTES), marks)[1]
        titles = _count_titles(lines, options, may_have_labels)
        self.notes = tuple(
            f"line {line.number} was taken for a title" for line in lines[:titles][:3]
        )
        self._skipped_lines = lines[titles - 1].number if titles else 0
        lines = lines[titles:]
        self.syntax = Syntax(_find_delimiter(lines, options.delimiter), marks)
        self.first_lines = lines
        """A sample of the lines that are rows."""
        self.skips_first_row = bool(options.header)

    def map(
        self,
        work: Callable[[FieldRows], Result],
        shortcut: Callable[[bytes], Result | None] = lambda chunk: None,
        may_cut_rows: bool = False,
    ) -> Iterator[Result]:
        """`work` on each chunk's rows, in order.

        Args:
            work: may raise a `RowError`, whose row is a place among the fields.
            shortcut: has the first try at a chunk below the first row, as it is.
            may_cut_rows: lets a long row come as several, which share its line number.
        """

        def split(numbered: tuple[int, bytes]) -> Result:
            first_line, chunk = numbered
            if first_line > self.first_lines[0].number and (result := shortcut(chunk)) is not None:
                return result
            rows = split_fields(chunk, self.syntax, first_line)
            self._check_comments(rows.comments)
            if self.skips_first_row and self.first_lines[0].number in rows.lines[:1]:
                rows = rows.without_first_row()
            try:
                return work(rows)
            except RowError as error:
                raise rows.fault(error) from None

        return on_threads(split, self._numbered_chunks(may_cut_rows))

    def _numbered_chunks(self, may_cut_rows: bool) -> Iterator[tuple[int, bytes]]:
        line, chunks = self._skipped_lines + 1, read_chunks(self.file, self.options, MAX_ROW_BYTES)
        for chunk in filter(None, skip_lines(chunks, self._skipped_lines)):
            for text in self._cut(chunk) if may_cut_rows else [chunk]:
                yield line, text if text.endswith((b"\n", b"\r")) else text + b"\n"
                line += count_lines(text)

    def _cut(self, chunk: bytes) -> Iterator[bytes]:
        """At delimiters between digits, so that threads share a long row, in little memory."""
        is_spaced = self.syntax.delimiter == BLANKS
        delimiter = rb"[ \t]" if is_spaced else re.escape(self.syntax.delimiter.encode())
        between_ids = re.compile(rb"(?<=\d)%s(?= ?\d)" % delimiter)
        start = 0
        is_long = len(chunk) > 3 * CHUNK_BYTES
        if is_long and not any(mark in chunk for mark in f'"{self.syntax.comments}'.encode()):
            while cut := between_ids.search(chunk, start + CHUNK_BYTES):
                yield chunk[start : cut.start()]
                start = cut.end()
        yield chunk[start:]

    def _check_comments(self, comments: list[Line]) -> None:
        """A row may have any length, so any comment among them could be one, such as `#tag a b`."""
        for line in comments if self.options.comments is None else ():
            is_among_rows = line.number > self.first_lines[0].number
            if is_among_rows and re.match(r"\s*(#\w|%\w{2,}\b.*\d)", line.text):
                raise comment_question(line, self.syntax)


def _count_titles(lines: list[Line], options: ReadOptions, may_have_labels: bool) -> int:
    """The first rows are titles if they hold no number, and two or more below them are numbers."""
    words = [words_of(line.text[:CHARACTERS_COMPARED]) for line in lines]
    have_numbers = [any(map(NUMBER.match, row)) for row in words]
    titles = have_numbers.index(True) if any(have_numbers) else 0
    if options.text_ids or options.header is False or not 0 < titles <= MAX_TITLE_ROWS:
        return 0
    if may_have_labels:
        are_numbers = all(have_numbers[titles:])
    else:
        are_numbers = all(NUMBER.match(word) for row in words[titles:] for word in row[:2])
    if not are_numbers or len(lines) - titles < 2:
        return 0
    is_header = options.header or (
        may_have_labels and _are_labels(lines[titles - 1], lines[titles])
    )
    return titles - 1 if is_header else titles


def _are_labels(words: Line, numbers: Line) -> bool:
    """The numbers may follow a label of their own."""
    syntax = Syntax(_find_delimiter([numbers], None))
    labels, cells = (list(filter(None, syntax.split(line.text))) for line in (words, numbers))
    return len(labels) >= max(len(cells) - 1, 2)


def _find_delimiter(lines: list[Line], chosen: str | None) -> str:
    if chosen is not None:
        return chosen_delimiter(chosen)
    text = "\n".join(line.text[:SAMPLE_CHARACTERS] for line in lines)
    unquoted = re.sub(r'"[^"\n]*"', "", text)
    if not re.search(r"[^\d\s.+eE-]", text):  # Among numbers, people mix tabs and spaces.
        return "\t" if re.search(r"(?m)^\t|\t\t+\S", text) else BLANKS
    if re.match(rf"\d+{DOUBLE_COLON}\d", text):
        return DOUBLE_COLON
    return next((mark for mark in DELIMITERS if mark in unquoted), BLANKS)


class RowsOfIds(NamedTuple):
    ids: Ids
    """Row after row."""
    lengths: Ids
    lines: Ids
    names: NDArray[np.object_] | None
    """What the ids index, if they are text."""
    comment_lines: Ids


def read_rows_of_ids(
    stream: RowStream,
    no_text: str = "",
    prepare: Callable[[FieldRows], FieldRows] = FieldRows.without_empty_fields,
) -> RowsOfIds:
    """Every field is an id. `no_text` is a reason why ids cannot be text, if there is one."""
    as_text = stream.options.text_ids

    def convert(rows: FieldRows) -> tuple[Ids | pa.Array, FieldRows]:
        rows = prepare(rows)
        integers = None if as_text else plain_integers(rows.fields)
        return rows.fields if integers is None else integers, rows._replace(fields=None)

    parts, outlines = zip(*stream.map(convert, may_cut_rows=True), strict=True)
    lengths = np.concatenate([rows.lengths for rows in outlines])
    lines = np.concatenate([rows.lines for rows in outlines])
    row_starts = np.flatnonzero(np.diff(lines, prepend=0))
    lengths, lines = np.add.reduceat(lengths, row_starts), lines[row_starts]
    comments = itertools.chain.from_iterable(rows.comments for rows in outlines)
    comment_lines = np.array([line.number for line in comments], np.int64)
    if all(isinstance(part, np.ndarray) for part in parts):
        return RowsOfIds(np.concatenate(parts), lengths, lines, None, comment_lines)

    numbering = Numbering()
    for part in parts:
        texts = from_numpy(part) if isinstance(part, np.ndarray) else part
        numbering.add(interleave(texts, texts))  # It numbers pairs.
    try:
        ids, _, names = numbering.finish()
        values = None if as_text else integer_values(ids, ids, names, no_text)
    except RowError as error:
        raise FieldRows(None, lengths, lines, []).fault(error) from None
    if values is None:
        return RowsOfIds(ids, lengths, lines, to_objects(names), comment_lines)
    return RowsOfIds(values[ids], lengths, lines, None, comment_lines)
