"""A text file as UTF-8 chunks of whole lines."""

import codecs
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from bucketing_kernels.jit.threads import get_num_threads

from ..input_file import InputFile
from ..read_options import ReadOptions

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 20
LINE_END = re.compile(rb"\r\n?|\n")
CHUNKS_PER_THREAD = 3

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class LongLineError(ValueError):
    """The line after the last chunk has no end in sight."""


def read_chunks(
    file: InputFile, options: ReadOptions, max_line: int | None = None
) -> Iterator[bytes]:
    size = file.size
    with file.open() as (stream, position):
        for chunk in cut_into_chunks(stream, options.encoding, max_line):
            yield chunk
            if options.progress:
                options.progress(position(), size)


def cut_into_chunks(
    stream: Readable, encoding: str | None, max_line: int | None = None
) -> Iterator[bytes]:
    """Each chunk ends with a line's end, and none splits a CRLF.

    Raises `LongLineError` for a line beyond `max_line` bytes, which is `MAX_LINE_BYTES` by default.
    """
    max_line = max_line or MAX_LINE_BYTES
    rest, is_first = bytearray(), True
    try:
        if encoding:
            stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        while data := stream.read(CHUNK_BYTES):
            if is_first:
                data, is_first = data.removeprefix(codecs.BOM_UTF8), False
            end = data.rfind(b"\n") + 1
            end = data.rfind(b"\r", end, -1) + 1 or end
            if end:
                yield b"".join([rest, memoryview(data)[:end]])
                rest = bytearray(data[end:])
                continue
            rest += data
            if len(rest) > max_line:
                raise LongLineError(f"a line is longer than the limit of {max_line:,} bytes")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"it cannot be read as {encoding} ({error}): correct `encoding`") from None
    if rest:
        yield bytes(rest) + b"\n"


def on_threads(
    work: Callable[[Chunk], Result], chunks: Iterable[Chunk], threads: int | None = None
) -> Iterator[Result]:
    """The results in order, while threads work a few chunks ahead."""
    threads = threads or get_num_threads()
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for chunk in chunks:
            running.append(pool.submit(work, chunk))
            if len(running) > CHUNKS_PER_THREAD * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def skip_lines(chunks: Iterator[bytes], count: int) -> Iterator[bytes]:
    for chunk in chunks:
        start = 0
        for match in itertools.islice(LINE_END.finditer(chunk), count):
            start, count = match.end(), count - 1
        yield chunk[start:]


def count_lines(chunk: bytes) -> int:
    feeds = int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
    return feeds + chunk.count(b"\r") - chunk.count(b"\r\n") if b"\r" in chunk else feeds
