"""The files of an edge list, each opened once for all that planning usually needs of it."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import IO, NamedTuple

import pyarrow as pa

from ..files.file_systems import FileSystem
from ..files.input_file import compression_of

HEAD_BYTES = 1 << 14


class Part(NamedTuple):
    system: FileSystem
    name: str
    size: int
    compression: str | None
    head: bytes
    """Up to `HEAD_BYTES`, after decompression."""

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed content."""
        if 0 < len(self.head) < HEAD_BYTES:
            yield io.BytesIO(self.head)
            return
        with self.system.open(self.name, "rb") as file:
            yield pa.input_stream(file, compression=self.compression)


def look_at(system: FileSystem, name: str) -> Part:
    with system.open(name, "rb", cache_type="none") as file:
        head = file.read(HEAD_BYTES)
        size = len(head) if len(head) < HEAD_BYTES else file.seek(0, os.SEEK_END)
        if compression := compression_of(head):
            file.seek(0)
            packed = io.BytesIO(head) if size == len(head) else file
            head = pa.input_stream(packed, compression=compression).read(HEAD_BYTES)
    return Part(system, name, size, compression, head)
