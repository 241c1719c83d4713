"""An input as bytes that can be read more than once, whether compressed, zipped or piped."""

import contextlib
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa

from .numpy_files import damage_as

STANDARD_INPUT = "-"
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
COMPRESSIONS |= {b"BZh%d" % level: "bz2" for level in range(1, 10)}
ZIP_START = b"PK\x03\x04"
BESIDE_THE_FILE = re.compile(r"(?i)__MACOSX/.*|(.*/)?(\.DS_Store|(readme|licen[cs]e)(\.\w+)?)|.*/")
"""What else a zip archive of one file may hold."""
BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class InputFile:
    path: Path
    """A regular file."""
    compression: str | None
    member: zipfile.ZipInfo | None = None
    """If `path` is a zip archive. The compression is then that of the member's own content."""

    @property
    def is_plain(self) -> bool:
        return self.compression is None and self.member is None

    @property
    def size(self) -> int:
        """In bytes, unzipped but not decompressed."""
        return self.member.file_size if self.member else self.path.stat().st_size

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], Callable[[], int]]]:
        """The decompressed stream, and a function that says how much of `size` has been read."""
        with self.path.open("rb", buffering=0) as raw:
            if self.is_plain:
                yield raw, raw.tell
                return
            try:
                file = _open_member(raw, self.member) if self.member else raw
                is_compressed = self.compression is not None
                yield pa.input_stream(file, self.compression) if is_compressed else file, file.tell
            except (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
                raise ValueError(
                    f"the {self.compression or 'zip'} data is truncated or damaged ({error}): "
                    "download or copy the file again"
                ) from None

    def head(self, size: int) -> bytes:
        with self.open() as (stream, _):
            return bytes(stream.read(size))

    def read_all(self, limit: int, remedy: str) -> bytes:
        """Raises `ValueError` as soon as the decompressed content is known to pass the limit."""
        blocks, size = [], 0
        with self.open() as (stream, _):
            while max(size, self.size) <= limit and (block := stream.read(BLOCK_BYTES)):
                blocks.append(block)
                size += len(block)
        if max(size, self.size) > limit:
            raise ValueError(f"it is over the limit of {limit:,} bytes: {remedy}")
        return b"".join(blocks)

    @contextlib.contextmanager
    def plain_path(self) -> Iterator[Path]:
        """For readers that seek or map."""
        if self.is_plain:
            yield self.path
        else:
            with contextlib.ExitStack() as stack:
                with self.open() as (stream, _):
                    path = stack.enter_context(_spooled(stream))
                yield path


@contextlib.contextmanager
def open_input(name: str) -> Iterator[InputFile]:
    with contextlib.ExitStack() as stack:
        path = Path(name)
        if name == STANDARD_INPUT:
            path = stack.enter_context(_spooled(sys.stdin.buffer))
        elif not path.is_file():  # A pipe. For a folder or nothing, `open` says so.
            path = stack.enter_context(_spooled(stack.enter_context(path.open("rb"))))
        head, member = InputFile(path, None).head(4), None
        if head == ZIP_START and (member := _only_member(path)):
            head = InputFile(path, None, member).head(4)
        yield InputFile(path, compression_of(head), member)


def _only_member(path: Path) -> zipfile.ZipInfo | None:
    """Other archives, damaged ones included, are left to the reader of NumPy's."""
    with contextlib.suppress(ValueError), damage_as("", ""), zipfile.ZipFile(path) as archive:
        found = [
            each for each in archive.infolist() if not BESIDE_THE_FILE.fullmatch(each.filename)
        ]
        if len(found) == 1 and not found[0].filename.endswith(".npy"):
            return found[0]
    return None


def _open_member(file: IO[bytes], member: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return zipfile.ZipFile(file).open(member.filename)
    except RuntimeError as error:  # A password, or a method that Python lacks.
        raise ValueError(f"it cannot be unzipped here ({error}): unpack it first") from None


def compression_of(head: bytes) -> str | None:
    return next((kind for start, kind in COMPRESSIONS.items() if head.startswith(start)), None)


@contextlib.contextmanager
def _spooled(stream: IO[bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bucketing-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "input")
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy, BLOCK_BYTES)
        yield path
