"""Text files as splits."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

import numpy as np

from ..files.declarations import Declarations
from ..files.read_options import ReadOptions
from ..files.text import doubts, faults
from ..files.text.chunks import (
    CHUNK_BYTES,
    LINE_END,
    MAX_LINE_BYTES,
    count_lines,
    cut_into_chunks,
    skip_lines,
)
from ..files.text.id_kinds import integer_values
from ..files.text.outline import Outline, find_outline
from ..files.text.parsing import MalformedChunkError, Parsed, scan_chunk
from ..files.text.syntax import NUMBER, Line
from ..tables.numbering import Numbering, RowError
from .listing import USE_A_PATTERN
from .parts import Part
from .splits import NEEDS_INTEGERS, Columns, IdColumns, Input, Split, Wanted, read_bytes

TEXT_BYTES_PER_EDGE = 16

Chunks = Callable[[int, int | None], Iterator[bytes]]
"""One file's chunks, from one byte up to another."""


def plan_text(part: Part, wanted: Wanted) -> Input:
    options, first = wanted.options, wanted.first
    chunks: Chunks = partial(_chunks, part, options.encoding)
    if first is None:
        outline = find_outline(chunks(0, None), options)
    else:
        outline = _outline_like_first(part, first) or _outline_of_later_part(chunks, wanted, first)
    for line in outline.leading_comments:
        doubts.check_comment(line, outline, options, has_names=False)
    header = outline.header or (first.header if first else None)
    opening = None if options.encoding else _opening(part.head, outline.skipped_lines)
    outlines, columns = [outline], Columns(header, outline.width, outline.ends, outline, opening)
    if wanted.edge_ids is not None:
        ends = (columns.of_edge_ids(wanted.edge_ids), outline.ends[0])
        outlines.append(dataclasses.replace(outline, ends=ends, has_float_ids=False))

    cuts, step = [0], wanted.rows * TEXT_BYTES_PER_EDGE
    # Only plain UTF-8 can be entered in the middle. The first split holds all that is skipped.
    if part.size > step and not options.encoding and not part.compression:
        if opening is None:
            head = read_bytes(part.system, part.name, 0, 16 * CHUNK_BYTES)
            opening = _opening(head, outline.skipped_lines)
        if opening is not None:
            cuts += range(len(opening) + step, part.size, step)
    # The head would travel to the workers with each task.
    read = partial(_read_text, partial(_chunks, part._replace(head=b""), options.encoding), options)
    splits = [
        Split(
            part.name,
            partial(read, outlines, start, stop),
            outline=outline if outline.header or not header else None,
            declared_edges=outline.declared.edges,
        )
        for start, stop in zip(cuts, [*cuts[1:], None], strict=True)
    ]
    return Input(splits, outline.declared, columns, outline.notes)


def _opening(head: bytes, lines: int) -> bytes | None:
    """The first `lines` lines, if another ends within `head`."""
    ends = [0, *(end.end() for end in itertools.islice(LINE_END.finditer(head), lines + 1))]
    return head[: ends[lines]] if len(ends) > lines + 1 else None


def _outline_like_first(part: Part, first: Columns) -> Outline | None:
    """Most parts open exactly as the first does, or with an edge. Those need no second study."""
    outline, opening = first.outline, first.opening
    if outline is None or opening is None:
        return None
    if not part.head.startswith(opening):
        if first.header and all(NUMBER.fullmatch(first.header[end]) for end in first.ends):
            return None
        opening = b""
        outline = dataclasses.replace(
            outline,
            skipped_lines=0,
            header=None,
            titles=[],
            leading_comments=[],
            declared=Declarations(),
        )
    end = LINE_END.search(part.head, len(opening))
    text = part.head[len(opening) : end.start()].decode(errors="replace") if end else ""
    fields = outline.syntax.split(text)
    if len(fields) != outline.width or not all(fields[at].isdecimal() for at in outline.ends):
        return None
    first_lines = [Line(outline.skipped_lines + 1, text)]
    return dataclasses.replace(outline, first_lines=first_lines, has_float_ids=False)


def _outline_of_later_part(chunks: Chunks, wanted: Wanted, first: Columns) -> Outline:
    """It has a header that shows the ends, or else goes on where the part before left off."""

    def read_as(has_header: bool | None, ends: tuple[int, int] = first.ends) -> Outline:
        options = dataclasses.replace(
            wanted.options, header=has_header, source=ends[0], target=ends[1]
        )
        return find_outline(chunks(0, None), options)

    if first.header and all(NUMBER.fullmatch(first.header[end]) for end in first.ends):
        if (outline := read_as(True)).header != first.header:
            raise ValueError(
                "the first file's header is numbers, so this one's first row may be a header or "
                "an edge: put # before every header, and leave `header` out"
            )
        return outline
    for has_header in () if wanted.options.header is False else (None, True):
        with contextlib.suppress(ValueError):
            outline = read_as(has_header, (0, 1))
            if outline.header and (ends := first.ends_in(outline.header, wanted.options)):
                return dataclasses.replace(outline, ends=ends)
    outline = read_as(False)
    if first.outline and first.outline.titles and not (titled := read_as(None)).header:
        outline = titled
    if outline.width != first.width:
        raise ValueError(
            f"it has {outline.width} columns, the first file {first.width}: {USE_A_PATTERN}"
        )
    return outline


def _chunks(part: Part, encoding: str | None, start: int, stop: int | None) -> Iterator[bytes]:
    is_whole = not start and stop is None
    with part.open() if is_whole else part.system.open(part.name, "rb") as file:
        yield from cut_into_chunks(file if is_whole else _Lines(file, start, stop), encoding)


class _Lines:
    """The lines that begin after byte `start` and up to byte `stop`, as a stream."""

    def __init__(self, file: IO[bytes], start: int, stop: int | None) -> None:
        self.file = file
        self.stop = None if stop is None else self._next_line(stop)
        file.seek(start and self._next_line(start))

    def _next_line(self, position: int) -> int:
        self.file.seek(position)
        data = self.file.read(MAX_LINE_BYTES)
        end = LINE_END.search(data)
        if end is None and len(data) == MAX_LINE_BYTES:
            raise ValueError(f"the line at byte {position:,} is over {MAX_LINE_BYTES:,} bytes long")
        return position + (end.end() if end else len(data))

    def read(self, size: int) -> bytes:
        return self.file.read(
            size if self.stop is None else min(size, self.stop - self.file.tell())
        )


def _read_text(
    chunks: Chunks, options: ReadOptions, outlines: list[Outline], start: int, stop: int | None
) -> Iterator[IdColumns]:
    outline, skipped = outlines[0], 0 if start else outlines[0].skipped_lines

    def lines_of(index: int) -> Iterator[Line]:
        """Only a fault is worth counting the lines before this split."""
        before = sum(map(count_lines, chunks(0, start))) if start else skipped
        return faults.numbered(skip_lines(chunks(start, stop), skipped), before + 1, index)

    def check(line: Line) -> None:
        doubts.check_comment(line, outline, options, has_names=False)

    for index, chunk in enumerate(skip_lines(chunks(start, stop), skipped)):
        try:
            parsed = [scan_chunk(chunk, each, False) for each in outlines]
            ends, *ids = map(_integers, parsed)
        except (MalformedChunkError, RowError) as error:
            raise ValueError(faults.describe(error, lines_of(index), outline)) from None
        comments = (
            doubts.tight_comments(chunk, outline.syntax) if parsed[0].has_tight_comment else ()
        )
        for number, text in comments:
            try:
                check(Line(outline.skipped_lines + 1, text))
            except ValueError:  # Again, with the line's true number.
                check(Line(next(lines_of(index)).number + number, text))
                raise
        yield ends + tuple(pair[0] for pair in ids)


def _integers(parsed: Parsed) -> IdColumns:
    if parsed.integers:
        return tuple(ids.astype(np.int64, copy=False) for ids in parsed.integers)
    numbering = Numbering()
    numbering.add(parsed.texts)
    src, dst, names = numbering.finish()
    values = integer_values(src, dst, names, no_text=NEEDS_INTEGERS)
    assert values is not None, "with no_text, text is an error"
    return values[src], values[dst]
