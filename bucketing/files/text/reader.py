"""Delimited text: find the layout, parse blocks on threads, then decide what the ids are."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from bucketing_kernels.jit.threads import get_num_threads, run_tasks
from bucketing_kernels.ordering import Array

from ...backends import numba_repays
from ...graph.arrow import from_numpy, to_objects
from ...graph.names import Numbering, RowError, interleave
from ..options import Reading, ReadOptions
from ..source import Source
from . import doubts, faults
from .blocks import MAX_LINE_BYTES, LongLineError, count_lines, read_blocks, skip_lines
from .ids import integer_values
from .layout import Layout, Line, find_layout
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
        notes = list(layout.notes)
        try:
            src, dst, names = self.read_ids()
            doubts.check_titles(layout, src, dst, names)
            if names is not None:
                self.check_text(src, dst, names)
                notes += doubts.spelling_notes(names)
        except RowError as error:
            block = int(np.searchsorted(np.cumsum(self.block_rows), error.row, side="right"))
            in_block = RowError(error.row - sum(self.block_rows[:block]), error.message)
            raise self.fault(in_block, block) from None
        may_have_counts = names is None and layout.header is None and options.header is None
        if may_have_counts and doubts.starts_with_counts(src, dst):
            src, dst = src[1:], dst[1:]
            notes.append(
                f"line {layout.skipped_lines + 1} holds counts (--no-header reads an edge)"
            )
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
        except MalformedBlockError as error:
            raise self.fault(error, len(self.block_rows)) from None

    def lines_of(self, wanted: set[int]) -> Iterator[Line]:
        """Some blocks' lines, by reading the file again."""
        blocks = self.blocks(dataclasses.replace(self.options, progress=None))
        return faults.numbered(blocks, self.layout.skipped_lines + 1, wanted)

    def fault(self, error: MalformedBlockError | RowError, block: int) -> ValueError:
        return ValueError(faults.describe(error, self.lines_of({block}), self.layout))
