"""Delimited text: find the outline, parse chunks on threads, then decide what the ids are."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.jit.threads import run_tasks
from bucketing_kernels.ordering import Ids

from ...backends import numba_repays
from ...tables.arrow import from_numpy, to_objects
from ...tables.features import feature_rows
from ...tables.numbering import Numbering, RowError, interleave
from ..input_file import InputFile
from ..questions import AS_ADJACENCY, AS_EDGE_INDEX, AS_MATRIX, question
from ..read_options import Reading, ReadOptions
from . import doubts, faults
from .chunks import MAX_LINE_BYTES, LongLineError, count_lines, on_threads, read_chunks, skip_lines
from .feature_columns import choose_features, read_columns
from .id_kinds import integer_values
from .outline import Outline, find_outline
from .parsing import MalformedChunkError, Parsed, parse_chunk, scan_chunk
from .syntax import Line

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
        raise question(
            f"line {lines + 1} is longer than the limit of {MAX_LINE_BYTES:,} bytes, so this is "
            "binary, or its rows are not edges",
            [],
            AS_EDGE_INDEX | AS_ADJACENCY | AS_MATRIX,
        ) from None


def estimate_text_edges(file: InputFile) -> int:
    sample = file.head(SAMPLE_BYTES)
    size = file.size * (LEAST_COMPRESSION if file.compression else 1)
    return size * sample.count(b"\n") // len(sample)


class _TextReader:
    def __init__(self, file: InputFile, options: ReadOptions, outline: Outline) -> None:
        self.file, self.options, self.outline = file, options, outline
        self.wants_text = options.text_ids or outline.declared.text_ids
        self.has_text = self.wants_text
        self.chunk_rows: list[int] = []
        self.doubtful_chunks: set[int] = set()
        self.has_unread_values = outline.width > 2 + outline.declared.features

    def read(self) -> Reading:
        outline, options = self.outline, self.options
        notes = list(outline.notes)
        positions, features = choose_features(outline, options), None
        try:
            src, dst, names = self.read_ids()
            self.check_comments(has_names=names is not None)
            if names is None:
                doubts.check_integer_rows(outline, options, doubts.tally_of(src, dst))
            else:
                if not outline.declared.text_ids:  # Then we wrote it, and nothing is in doubt.
                    doubts.check_text_rows(outline, src, dst, names, options)
                notes += doubts.spelling_notes(names)
            if positions:
                columns = read_columns(self.chunks_again(), outline, positions, len(src))
                features = feature_rows(columns)
        except RowError as error:
            chunk = int(np.searchsorted(np.cumsum(self.chunk_rows), error.row, side="right"))
            in_chunk = RowError(error.row - sum(self.chunk_rows[:chunk]), error.message)
            raise self.fault(in_chunk, chunk) from None
        reading = outline.declared.reading(src, dst, names, options, features)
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

    def check_comments(self, has_names: bool) -> None:
        for line in self.outline.leading_comments:
            doubts.check_comment(line, self.outline, self.options, has_names)
        first_line = self.outline.skipped_lines + 1
        for first, chunk in faults.numbered_chunks(
            self.chunks_again(), first_line, self.doubtful_chunks
        ):
            for number, text in doubts.tight_comments(chunk, self.outline.syntax):
                line = Line(first + number, text)
                doubts.check_comment(line, self.outline, self.options, has_names)

    def chunks_again(self) -> Iterator[bytes]:
        return self.chunks(dataclasses.replace(self.options, progress=None))

    def chunks(self, options: ReadOptions) -> Iterator[bytes]:
        """From the first edge on."""
        return skip_lines(read_chunks(self.file, options), self.outline.skipped_lines)

    def parse(self) -> Iterator[Parsed]:
        size = self.file.size * (USUAL_COMPRESSION if self.file.compression else 1)
        parse = scan_chunk if numba_repays(size * SECONDS_SAVED_PER_BYTE) else parse_chunk
        # Each chunk is paired with what is known of the ids when its turn comes.
        chunks = ((chunk, self.has_text) for chunk in self.chunks(self.options))
        try:
            yield from on_threads(lambda task: parse(task[0], self.outline, task[1]), chunks)
        except MalformedChunkError as error:
            raise self.fault(error, len(self.chunk_rows)) from None

    def fault(self, error: MalformedChunkError | RowError, chunk: int) -> ValueError:
        lines = faults.numbered(self.chunks_again(), self.outline.skipped_lines + 1, chunk)
        return ValueError(faults.describe(error, lines, self.outline))
