"""Text files as splits."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

import numpy as np

from ..files.file_systems import FileSystem
from ..files.text import faults
from ..files.text.chunks import (
    CHUNK_BYTES,
    LINE_END,
    MAX_LINE_BYTES,
    count_lines,
    cut_into_chunks,
    skip_lines,
)
from ..files.text.doubts import title_words
from ..files.text.id_kinds import integer_values
from ..files.text.outline import Outline, find_outline
from ..files.text.parsing import MalformedChunkError, scan_chunk
from ..files.text.syntax import NUMBER
from ..tables.numbering import Numbering, RowError
from .listing import USE_A_PATTERN
from .splits import (
    NEEDS_INTEGERS,
    Columns,
    IdColumns,
    Input,
    Split,
    Wanted,
    compression,
    open_stream,
    read_bytes,
)

TEXT_BYTES_PER_EDGE = 16

Chunks = Callable[[int, int | None], Iterator[bytes]]
"""One file's chunks, from one byte up to another."""


def plan_text(system: FileSystem, name: str, wanted: Wanted) -> Input:
    options = wanted.options
    chunks: Chunks = partial(_chunks, system, name, options.encoding)
    if wanted.first is None:
        outline = find_outline(chunks(0, None), options)
    else:
        outline = _outline_of_later_part(chunks, wanted, wanted.first)
    for line, text in outline.titles:
        if all(map(NUMBER.fullmatch, title_words(text)[:2])):
            raise ValueError(
                f"line {line} may be counts or a damaged edge: put # before it, or correct it"
            )
    header = outline.header or (wanted.first.header if wanted.first else None)
    outlines, columns = (
        [outline],
        Columns(header, outline.width, outline.ends, bool(outline.titles)),
    )
    if wanted.edge_ids is not None:
        ends = (columns.of_edge_ids(wanted.edge_ids), outline.ends[0])
        outlines.append(dataclasses.replace(outline, ends=ends, has_float_ids=False))

    cuts, size, step = [0], system.size(name), wanted.rows * TEXT_BYTES_PER_EDGE
    # Only plain UTF-8 can be entered in the middle. The first split holds all that is skipped.
    if size > step and not options.encoding and not compression(system, name):
        head = read_bytes(system, name, 0, 16 * CHUNK_BYTES)
        line_ends = itertools.islice(LINE_END.finditer(head), outline.skipped_lines, None)
        if first_edge := next(line_ends, None):
            cuts += range(first_edge.end() + step, size, step)
    may_have_counts = header is None and options.header is None
    splits = [
        Split(
            name,
            partial(_read_text, chunks, outlines, start, stop),
            may_start_with_counts=may_have_counts,
            declared_edges=outline.declared.edges,
        )
        for start, stop in zip(cuts, [*cuts[1:], None], strict=True)
    ]
    return Input(splits, outline.declared, columns, outline.notes)


def _outline_of_later_part(chunks: Chunks, wanted: Wanted, first: Columns) -> Outline:
    """It has a header that shows the ends, or else goes on where the part before left off."""

    def read_as(has_header: bool | None, ends: tuple[int, int] = first.ends) -> Outline:
        options = dataclasses.replace(
            wanted.options, header=has_header, source=ends[0], target=ends[1]
        )
        return find_outline(chunks(0, None), options)

    if first.header and all(NUMBER.fullmatch(first.header[end]) for end in first.ends):
        if (own := read_as(True)).header != first.header:
            raise ValueError(
                "the first file's header is numbers, so this one's first row may be a header or "
                "an edge: put # before every header, and leave `header` out"
            )
        return own
    for has_header in () if wanted.options.header is False else (None, True):
        with contextlib.suppress(ValueError):
            own = read_as(has_header, (0, 1))
            if own.header and (ends := first.ends_in(own.header, wanted.options)):
                return dataclasses.replace(own, ends=ends)
    own = read_as(False)
    if first.has_title and not (titled := read_as(None)).header:
        own = titled
    if own.width != first.width:
        raise ValueError(
            f"it has {own.width} columns, the first file {first.width}: {USE_A_PATTERN}"
        )
    return own


def _chunks(
    system: FileSystem, name: str, encoding: str | None, start: int, stop: int | None
) -> Iterator[bytes]:
    is_whole = not start and stop is None
    with open_stream(system, name) if is_whole else system.open(name, "rb") as file:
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
    chunks: Chunks, outlines: list[Outline], start: int, stop: int | None
) -> Iterator[IdColumns]:
    skipped = 0 if start else outlines[0].skipped_lines
    for index, chunk in enumerate(skip_lines(chunks(start, stop), skipped)):
        try:
            ends, *ids = [_integers(chunk, outline) for outline in outlines]
        except (MalformedChunkError, RowError) as error:
            # Only a fault is worth counting the lines before this split.
            before = sum(map(count_lines, chunks(0, start))) if start else skipped
            lines = faults.numbered(skip_lines(chunks(start, stop), skipped), before + 1, {index})
            raise ValueError(faults.describe(error, lines, outlines[0])) from None
        yield ends + tuple(own[0] for own in ids)


def _integers(chunk: bytes, outline: Outline) -> IdColumns:
    parsed = scan_chunk(chunk, outline, False)
    if parsed.integers:
        return tuple(ids.astype(np.int64, copy=False) for ids in parsed.integers)
    numbering = Numbering()
    numbering.add(parsed.texts)
    src, dst, names = numbering.finish()
    values = integer_values(src, dst, names, no_text=NEEDS_INTEGERS)
    assert values is not None, "with no_text, text is an error"
    return values[src], values[dst]
