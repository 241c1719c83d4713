"""Delimited text: find the layout, parse blocks on threads, then decide what the ids are."""

import contextlib
import csv
import dataclasses
import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from bucketing_kernels.ordering import Array
from bucketing_kernels.threads import get_num_threads, run_tasks

from ...backends import numba_repays
from ...graph.arrow import from_numpy, to_objects
from ...graph.names import Numbering, RowError, interleave
from ..options import Reading, ReadOptions
from ..source import Source
from . import doubts
from .blocks import MAX_LINE_BYTES, LongLineError, count_lines, read_blocks, skip_lines
from .ids import integer_values
from .layout import Layout, find_layout
from .parsing import MalformedBlockError, Parsed, parse_block, scan_block

BLOCKS_PER_THREAD = 3
SECONDS_SAVED_PER_BYTE = 4e-9  # With what the bucketing that follows gains.
USUAL_COMPRESSION = 3


def read_text(source: Source, options: ReadOptions) -> Reading:
    quiet = dataclasses.replace(options, progress=None)
    try:
        return _Reader(source, options, find_layout(read_blocks(source, quiet), options)).read()
    except LongLineError:
        lines = 0
        with contextlib.suppress(LongLineError):
            for block in read_blocks(source, quiet):
                lines += count_lines(block)
        raise ValueError(
            f"line {lines + 1} is longer than the limit of {MAX_LINE_BYTES:,} bytes, so this is "
            "binary or not an edge list: put each edge on a line of its own"
        ) from None


class _Reader:
    def __init__(self, source: Source, options: ReadOptions, layout: Layout) -> None:
        self.source, self.options, self.layout = source, options, layout
        self.wants_text = options.text_ids or layout.declared.text_ids
        self.has_text = self.wants_text
        self.block_rows: list[int] = []
        self.doubtful_blocks: set[int] = set()

    def read(self) -> Reading:
        layout, options = self.layout, self.options
        notes = [f"line {line} was taken for a title" for line, _ in layout.titles[:3]]
        try:
            src, dst, names = self.read_ids()
            doubts.check_titles(layout, src, dst, names)
            if names is not None:
                self.check_text(src, dst, names)
        except RowError as error:
            raise ValueError(f"line {self.line_of(error.row)} {error.message}") from None
        may_have_counts = names is None and layout.header is None and options.header is None
        if may_have_counts and doubts.starts_with_counts(src, dst):
            src, dst = src[1:], dst[1:]
            notes.append(
                f"line {layout.skipped_lines + 1} holds counts (--no-header reads an edge)"
            )
        if layout.width > 2:
            chosen = [layout.header[end] if layout.header else end for end in layout.ends]
            notes.append(f"edges go from column {chosen[0]!r} to column {chosen[1]!r}")
        reading = layout.declared.reading(src, dst, names, options)
        return reading._replace(notes=(*notes, *reading.notes), has_unread_values=layout.width > 2)

    def read_ids(self) -> tuple[Array, Array, Array | None]:
        integers: deque[tuple[Array, Array]] = deque()
        numbering = Numbering()
        for parsed in self.parse():
            if parsed.texts is not None and self.layout.has_float_ids and not self.wants_text:
                # Floats cannot be printed back as the file had them, so start again with text.
                self.layout = dataclasses.replace(self.layout, has_float_ids=False)
                self.block_rows = []
                return self.read_ids()
            if parsed.has_tight_comment:
                self.doubtful_blocks.add(len(self.block_rows))
            self.block_rows.append(parsed.rows)
            if parsed.integers:
                integers.append(parsed.integers)
            self.has_text = self.has_text or parsed.texts is not None
            while self.has_text and integers:  # They print exactly as the file had them.
                numbering.add(interleave(*map(from_numpy, integers.popleft())))
            if parsed.texts is not None:
                numbering.add(parsed.texts)
        if not self.has_text:
            empty = np.empty(0, np.int64)
            src, dst = run_tasks(
                lambda end: np.concatenate([empty, *(ends[end] for ends in integers)]), (0, 1)
            )
            return src, dst, None
        src, dst, names = numbering.finish()
        values = None if self.wants_text else integer_values(src, dst, names)
        if values is None:
            return src, dst, to_objects(names)
        return values.take(src, out=src), values.take(dst, out=dst), None

    def check_text(self, src: Array, dst: Array, names: Array) -> None:
        if not self.layout.declared.text_ids:  # Then we wrote it, and there is nothing to doubt.
            doubts.check_text_header(self.layout, src, dst, names, self.options)
        if self.options.comments is None:
            doubts.check_comments(self.layout.leading_comments, self.layout)
            doubts.check_comments(self.lines_of(self.doubtful_blocks), self.layout)

    def blocks(self, options: ReadOptions) -> Iterator[bytes]:
        """From the first edge on."""
        return skip_lines(read_blocks(self.source, options), self.layout.skipped_lines)

    def parse(self) -> Iterator[Parsed]:
        """In order, while threads work a few blocks ahead."""
        threads = get_num_threads()
        size = self.source.path.stat().st_size
        size *= USUAL_COMPRESSION if self.source.compression else 1
        parse = scan_block if numba_repays(size * SECONDS_SAVED_PER_BYTE) else parse_block
        running: deque[Future[Parsed]] = deque()
        try:
            with ThreadPoolExecutor(threads) as pool:
                for block in self.blocks(self.options):
                    running.append(pool.submit(parse, block, self.layout, self.has_text))
                    if len(running) > BLOCKS_PER_THREAD * threads:
                        yield running.popleft().result()
                while running:
                    yield running.popleft().result()
        except MalformedBlockError:
            raise self.malformed(len(self.block_rows)) from None

    def lines_of(self, wanted: set[int]) -> Iterator[tuple[int, str]]:
        """Some blocks' lines with their numbers, by reading the file again."""
        blocks = self.blocks(dataclasses.replace(self.options, progress=None))
        first = self.layout.skipped_lines + 1
        for index, block in enumerate(itertools.islice(blocks, max(wanted, default=-1) + 1)):
            if index in wanted:
                yield from enumerate(
                    (line.decode(errors="replace") for line in block.splitlines()), first
                )
            first += count_lines(block)

    def rows_of(self, index: int) -> Iterator[tuple[int, str]]:
        return (line for line in self.lines_of({index}) if self.layout.syntax.is_row(line[1]))

    def line_of(self, row: int) -> int:
        index = int(np.searchsorted(np.cumsum(self.block_rows), row, side="right"))
        return next(
            itertools.islice(self.rows_of(index), row - sum(self.block_rows[:index]), None)
        )[0]

    def malformed(self, index: int) -> ValueError:
        width, number = self.layout.width, 0
        for number, text in self.rows_of(index):
            try:
                count = len(self.layout.syntax.split(text, strict=True))
            except csv.Error:
                return ValueError(
                    f"line {number} opens a quote that it does not close: close it, and keep each "
                    "edge on one line"
                )
            if count != width:
                cause = (
                    "an id is missing or the file is truncated"
                    if count < width
                    else "it has a stray separator"
                )
                return ValueError(
                    f"line {number} has {count} column{'s' * (count != 1)} where the others have "
                    f"{width} ({text[:60]!r}), so {cause}: correct or remove the line"
                )
        return ValueError(f"the quotes on or before line {number} do not pair up: correct them")
