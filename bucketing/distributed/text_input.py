"""Text files as splits."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..files.text import faults
from ..files.text.blocks import (
    BLOCK_BYTES,
    LINE_END,
    MAX_LINE_BYTES,
    count_lines,
    cut_into_blocks,
    skip_lines,
)
from ..files.text.doubts import title_words
from ..files.text.ids import integer_values
from ..files.text.layout import Layout, find_layout
from ..files.text.parsing import MalformedBlockError, scan_block
from ..files.text.syntax import NUMBER
from ..graph.names import Numbering, RowError
from .listing import USE_A_PATTERN
from .splits import (
    NEEDS_INTEGERS,
    Batch,
    Columns,
    Input,
    Split,
    Wanted,
    compression,
    open_stream,
    read_bytes,
)

TEXT_BYTES_PER_EDGE = 16

Blocks = Callable[[int, int | None], Iterator[bytes]]
"""One file's blocks, from one byte up to another."""


def plan_text(system: Any, name: str, wanted: Wanted) -> Input:
    options = wanted.options
    blocks: Blocks = partial(_blocks, system, name, options.encoding)
    if wanted.first is None:
        layout = find_layout(blocks(0, None), options)
    else:
        layout = _layout_of_later_part(blocks, wanted, wanted.first)
    for line, text in layout.titles:
        if all(map(NUMBER.fullmatch, title_words(text)[:2])):
            raise ValueError(
                f"line {line} may be counts or a damaged edge: put # before it, or correct it"
            )
    header = layout.header or (wanted.first.header if wanted.first else None)
    layouts, columns = [layout], Columns(header, layout.width, layout.ends, bool(layout.titles))
    if wanted.edge_ids is not None:
        ends = (columns.of_edge_ids(wanted.edge_ids), layout.ends[0])
        layouts.append(dataclasses.replace(layout, ends=ends, has_float_ids=False))

    cuts, size, step = [0], system.size(name), wanted.rows * TEXT_BYTES_PER_EDGE
    # Only plain UTF-8 can be entered in the middle. The first split holds all that is skipped.
    if size > step and not options.encoding and not compression(system, name):
        head = read_bytes(system, name, 0, 16 * BLOCK_BYTES)
        line_ends = itertools.islice(LINE_END.finditer(head), layout.skipped_lines, None)
        if first_edge := next(line_ends, None):
            cuts += range(first_edge.end() + step, size, step)
    may_have_counts = header is None and options.header is None
    splits = [
        Split(name, partial(_read_text, blocks, layouts, start, stop), (), may_have_counts)
        for start, stop in zip(cuts, [*cuts[1:], None], strict=True)
    ]
    return Input(splits, layout.declared, columns, layout.notes)


def _layout_of_later_part(blocks: Blocks, wanted: Wanted, first: Columns) -> Layout:
    """It has a header that shows the ends, or else goes on where the part before left off."""

    def read_as(has_header: bool | None, ends: tuple[int, int] = first.ends) -> Layout:
        changes: dict[str, Any] = {"header": has_header, "source": ends[0], "target": ends[1]}
        return find_layout(blocks(0, None), dataclasses.replace(wanted.options, **changes))

    if first.header and all(NUMBER.fullmatch(first.header[end]) for end in first.ends):
        if (own := read_as(True)).header != first.header:
            raise ValueError(
                "the first file's header is numbers, so this one's first row may be a header or "
                "an edge: put # before every header, and leave --header out"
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


def _blocks(
    system: Any, name: str, encoding: str | None, start: int, stop: int | None
) -> Iterator[bytes]:
    is_whole = not start and stop is None
    with open_stream(system, name) if is_whole else system.open(name, "rb") as file:
        yield from cut_into_blocks(file if is_whole else _Lines(file, start, stop), encoding)


class _Lines:
    """The lines that begin after byte `start` and up to byte `stop`, as a stream."""

    def __init__(self, file: Any, start: int, stop: int | None) -> None:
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

    def read(self, size: int) -> Any:
        return self.file.read(
            size if self.stop is None else min(size, self.stop - self.file.tell())
        )


def _read_text(
    blocks: Blocks, layouts: list[Layout], start: int, stop: int | None
) -> Iterator[Batch]:
    skipped = 0 if start else layouts[0].skipped_lines
    for index, block in enumerate(skip_lines(blocks(start, stop), skipped)):
        try:
            ends, *ids = [_integers(block, layout) for layout in layouts]
        except (MalformedBlockError, RowError) as error:
            # Only a fault is worth counting the lines before this split.
            before = sum(map(count_lines, blocks(0, start))) if start else skipped
            lines = faults.numbered(skip_lines(blocks(start, stop), skipped), before + 1, {index})
            raise ValueError(faults.describe(error, lines, layouts[0])) from None
        yield ends + tuple(own[0] for own in ids)


def _integers(block: bytes, layout: Layout) -> Batch:
    parsed = scan_block(block, layout, False)
    if parsed.integers:
        return tuple(ids.astype(np.int64, copy=False) for ids in parsed.integers)
    numbering = Numbering()
    numbering.add(parsed.texts)
    src, dst, names = numbering.finish()
    values: Any = integer_values(src, dst, names, no_text=NEEDS_INTEGERS)
    return values[src], values[dst]
