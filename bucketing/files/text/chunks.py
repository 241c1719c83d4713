"""A text file as UTF-8 chunks of whole lines."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa

from ..input_file import InputFile
from ..read_options import ReadOptions

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 20
LINE_END = re.compile(rb"\r\n?|\n")


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class LongLineError(ValueError):
    """The line after the last chunk has no end in sight."""


def read_chunks(file: InputFile, options: ReadOptions) -> Iterator[bytes]:
    size = file.path.stat().st_size
    with file.open() as (stream, position):
        for chunk in cut_into_chunks(stream, options.encoding):
            yield chunk
            if options.progress:
                options.progress(position(), size)


def cut_into_chunks(stream: Readable, encoding: str | None) -> Iterator[bytes]:
    """Each chunk ends with a line's end, and none splits a CRLF."""
    rest, is_first = b"", True
    try:
        if encoding:
            stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        while data := stream.read(CHUNK_BYTES):
            if is_first:
                data, is_first = data.removeprefix(codecs.BOM_UTF8), False
            end = data.rfind(b"\n") + 1
            end = data.rfind(b"\r", end, -1) + 1 or end
            if end:
                yield rest + memoryview(data)[:end]
                rest = data[end:]
            elif len(rest := rest + data) > MAX_LINE_BYTES:
                raise LongLineError(f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"it cannot be read as {encoding} ({error}): correct `encoding`") from None
    if rest:
        yield rest + b"\n"


def skip_lines(chunks: Iterator[bytes], count: int) -> Iterator[bytes]:
    for chunk in chunks:
        start = 0
        for match in itertools.islice(LINE_END.finditer(chunk), count):
            start, count = match.end(), count - 1
        yield chunk[start:]


def count_lines(chunk: bytes) -> int:
    return chunk.count(b"\n") + chunk.count(b"\r") - chunk.count(b"\r\n")
