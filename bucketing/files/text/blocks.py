"""A text file as UTF-8 blocks of whole lines."""

import codecs
import re
from collections.abc import Iterator

import pyarrow as pa

from ..options import ReadOptions
from ..source import Source

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 20
LINE_END = re.compile(rb"\r\n?|\n")


class LongLineError(ValueError):
    """The line after the last block has no end in sight."""


def read_blocks(source: Source, options: ReadOptions) -> Iterator[bytes]:
    """Each block ends with a line's end, and none splits a CRLF."""
    size = source.path.stat().st_size
    with source.open() as (stream, position):
        try:
            if options.encoding:
                stream = pa.transcoding_input_stream(
                    pa.input_stream(stream), options.encoding, "utf-8"
                )
            rest, is_first = b"", True
            while data := stream.read(BLOCK_BYTES):
                if is_first:
                    data, is_first = data.removeprefix(codecs.BOM_UTF8), False
                end = data.rfind(b"\n") + 1
                end = data.rfind(b"\r", end, -1) + 1 or end
                if end:
                    yield rest + memoryview(data)[:end]
                    rest = data[end:]
                elif len(rest := rest + data) > MAX_LINE_BYTES:
                    raise LongLineError
                if options.progress:
                    options.progress(position(), size)
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"it cannot be read as {options.encoding} ({error}): correct --encoding"
            ) from None
    if rest:
        yield rest + b"\n"


def count_lines(block: bytes) -> int:
    return block.count(b"\n") + block.count(b"\r") - block.count(b"\r\n")
