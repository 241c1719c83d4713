"""Text files as splits."""

import dataclasses
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..files.options import ReadOptions
from ..files.text.blocks import BLOCK_BYTES, LINE_END, MAX_LINE_BYTES, cut_into_blocks, skip_lines
from ..files.text.doubts import title_words
from ..files.text.ids import integer_values
from ..files.text.layout import Layout, find_layout
from ..files.text.parsing import MalformedBlockError, scan_block
from ..files.text.syntax import NUMBER
from ..graph.columns import ColumnChoice
from ..graph.names import Numbering, RowError
from .splits import NEEDS_INTEGERS, Batch, Input, Split, compression, id_column, open_stream

TEXT_BYTES_PER_EDGE = 16


def plan_text(
    system: Any, name: str, options: ReadOptions, edge_ids: ColumnChoice, rows: int
) -> Input:
    with open_stream(system, name) as stream:
        layout = find_layout(cut_into_blocks(stream, options.encoding), options)
    for line, text in layout.titles:
        if all(map(NUMBER.fullmatch, title_words(text)[:2])):
            raise ValueError(
                f"line {line} may be counts or a damaged edge: put # before it, or correct it"
            )
    layouts = [layout]
    if edge_ids is not None:
        column = id_column(layout.header, layout.width, layout.ends, edge_ids)
        layouts.append(
            dataclasses.replace(layout, ends=(column, layout.ends[0]), has_float_ids=False)
        )
    size = system.size(name)
    # Only plain UTF-8 can be entered in the middle. The first split holds all that is skipped.
    is_whole = bool(options.encoding or compression(system, name))
    with system.open(name, "rb") as file:
        cuts = [0]
        step = max(rows * TEXT_BYTES_PER_EDGE, 1)
        head = b"" if is_whole else file.read(16 * BLOCK_BYTES)
        skipped = list(itertools.islice(LINE_END.finditer(head), layout.skipped_lines + 1))
        if len(skipped) > layout.skipped_lines:
            cuts += range(skipped[-1].end() + step, size, step)
    read = partial(_read_text, system, name, layouts, options.encoding)
    splits = [
        Split(name, partial(read, start, stop)) for start, stop in itertools.pairwise([*cuts, None])
    ]
    return Input(splits, layout.declared, layout.header is None and options.header is None)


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
    system: Any,
    name: str,
    layouts: list[Layout],
    encoding: str | None,
    start: int | None,
    stop: int | None,
) -> Iterator[Batch]:
    is_whole, left = not start and stop is None, 0 if start else layouts[0].skipped_lines
    with open_stream(system, name) if is_whole else system.open(name, "rb") as file:
        stream = file if is_whole else _Lines(file, start or 0, stop)
        for block in skip_lines(cut_into_blocks(stream, encoding), left):
            ends, *ids = (_parse_integers(block, layout) for layout in layouts)
            yield ends + tuple(own[0] for own in ids)


def _parse_integers(block: bytes, layout: Layout) -> Batch:
    """A worker does not know its lines' numbers, so a fault is shown by its text."""

    def rows() -> Iterator[str]:
        return filter(layout.syntax.is_row, block.decode(errors="replace").splitlines())

    try:
        parsed = scan_block(block, layout, False)
        if parsed.integers:
            return tuple(ids.astype(np.int64, copy=False) for ids in parsed.integers)
        numbering = Numbering()
        numbering.add(parsed.texts)
        src, dst, names = numbering.finish()
        values = integer_values(src, dst, names)
    except MalformedBlockError:
        line = next((row for row in rows() if len(layout.syntax.split(row)) != layout.width), "")
        raise ValueError(
            f"the line {line[:60]!r} does not have {layout.width} columns: correct it"
        ) from None
    except RowError as error:
        line = next(itertools.islice(rows(), error.row, None))
        raise ValueError(
            f"the line {line[:60]!r} {error.message.partition(', or read')[0]}"
        ) from None
    if values is None:
        raise ValueError(f"it has text ids, but {NEEDS_INTEGERS}")
    return values[src], values[dst]
