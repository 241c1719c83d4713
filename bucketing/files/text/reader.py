"""Delimited text: find the outline, parse chunks on threads, then decide what the ids are."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.jit.threads import get_num_threads, run_tasks
from bucketing_kernels.ordering import Ids

from ...backends import numba_repays
from ...tables.arrow import from_numpy, to_objects
from ...tables.numbering import Numbering, RowError, interleave
from ..input_file import InputFile
from ..read_options import Reading, ReadOptions
from . import doubts, faults
from .chunks import MAX_LINE_BYTES, LongLineError, count_lines, read_chunks, skip_lines
from .id_kinds import integer_values
from .outline import Line, Outline, find_outline
from .parsing import MalformedChunkError, Parsed, parse_chunk, scan_chunk

CHUNKS_PER_THREAD = 3
SECONDS_SAVED_PER_BYTE = 4e-9  # With what the bucketing that follows gains.
USUAL_COMPRESSION = 3
LEAST_COMPRESSION = 2
SAMPLE_BYTES = 1 << 20


def read_text(file: InputFile, options: ReadOptions) -> Reading:
    quiet = dataclasses.replace(options, progress=None)
    try:
        return _TextReader(file, options, find_outline(read_chunks(file, quiet), options)).read()
    except LongLineError:
        lines = 0
        with contextlib.suppress(LongLineError):
            for chunk in read_chunks(file, quiet):
                lines += count_lines(chunk)
        raise ValueError(
            f"line {lines + 1} is longer than the limit of {MAX_LINE_BYTES:,} bytes, so this is "
            "binary or not an edge list: put each edge on a line of its own"
        ) from None


def estimate_text_edges(file: InputFile) -> int:
    sample = file.head(SAMPLE_BYTES)
    size = file.path.stat().st_size * (LEAST_COMPRESSION if file.compression else 1)
    return size * sample.count(b"\n") // len(sample)


class _TextReader:
    def __init__(self, file: InputFile, options: ReadOptions, outline: Outline) -> None:
        self.file, self.options, self.outline = file, options, outline
        self.wants_text = options.text_ids or outline.declared.text_ids
        self.has_text = self.wants_text
        self.chunk_rows: list[int] = []
        self.doubtful_chunks: set[int] = set()
        self.has_unread_values = outline.width > 2

    def read(self) -> Reading:
        outline, options = self.outline, self.options
        notes = list(outline.notes)
        try:
            src, dst, names = self.read_ids()
            doubts.check_titles(outline, src, dst, names)
            if names is not None:
                self.check_text(src, dst, names)
                notes += doubts.spelling_notes(names)
        except RowError as error:
            chunk = int(np.searchsorted(np.cumsum(self.chunk_rows), error.row, side="right"))
            in_chunk = RowError(error.row - sum(self.chunk_rows[:chunk]), error.message)
            raise self.fault(in_chunk, chunk) from None
        may_have_counts = names is None and outline.header is None and options.header is None
        if may_have_counts and doubts.starts_with_counts(src, dst):
            src, dst = src[1:], dst[1:]
            notes.append(
                f"line {outline.skipped_lines + 1} holds counts (`header=False` reads an edge)"
            )
        reading = outline.declared.reading(src, dst, names, options)
        return reading._replace(
            notes=(*notes, *reading.notes), has_unread_values=self.has_unread_values
        )

    def read_ids(self) -> tuple[Ids, Ids, NDArray[np.object_] | None]:
        integers: deque[tuple[Ids, Ids]] = deque()
        numbering = Numbering()
        for parsed in self.parse():
            if parsed.texts is not None and self.outline.has_float_ids and not self.wants_text:
                # Floats cannot be printed back as the file had them, so start again with text.
                self.outline = dataclasses.replace(self.outline, has_float_ids=False)
                self.chunk_rows = []
                return self.read_ids()
            if parsed.has_tight_comment:
                self.doubtful_chunks.add(len(self.chunk_rows))
            self.has_unread_values |= parsed.has_attributes
            self.chunk_rows.append(parsed.rows)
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

    def check_text(self, src: Ids, dst: Ids, names: NDArray[np.object_]) -> None:
        if not self.outline.declared.text_ids:  # Then we wrote it, and there is nothing to doubt.
            doubts.check_text_header(self.outline, src, dst, names, self.options)
        if self.options.comments is None:
            doubts.check_comments(self.outline.leading_comments, self.outline)
            doubts.check_comments(self.lines_of(self.doubtful_chunks), self.outline)

    def chunks(self, options: ReadOptions) -> Iterator[bytes]:
        """From the first edge on."""
        return skip_lines(read_chunks(self.file, options), self.outline.skipped_lines)

    def parse(self) -> Iterator[Parsed]:
        """In order, while threads work a few chunks ahead."""
        threads = get_num_threads()
        size = self.file.path.stat().st_size
        size *= USUAL_COMPRESSION if self.file.compression else 1
        parse = scan_chunk if numba_repays(size * SECONDS_SAVED_PER_BYTE) else parse_chunk
        running: deque[Future[Parsed]] = deque()
        try:
            with ThreadPoolExecutor(threads) as pool:
                for chunk in self.chunks(self.options):
                    running.append(pool.submit(parse, chunk, self.outline, self.has_text))
                    if len(running) > CHUNKS_PER_THREAD * threads:
                        yield running.popleft().result()
                while running:
                    yield running.popleft().result()
        except MalformedChunkError as error:
            raise self.fault(error, len(self.chunk_rows)) from None

    def lines_of(self, wanted: set[int]) -> Iterator[Line]:
        """Some chunks' lines, by reading the file again."""
        chunks = self.chunks(dataclasses.replace(self.options, progress=None))
        return faults.numbered(chunks, self.outline.skipped_lines + 1, wanted)

    def fault(self, error: MalformedChunkError | RowError, chunk: int) -> ValueError:
        return ValueError(faults.describe(error, self.lines_of({chunk}), self.outline))
