"""An input as bytes that can be read more than once, whether compressed or piped."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa

STANDARD_INPUT = "-"
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
COMPRESSIONS |= {b"BZh%d" % level: "bz2" for level in range(1, 10)}


@dataclass(frozen=True)
class InputFile:
    path: Path
    """A regular file."""
    compression: str | None

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], Callable[[], int]]]:
        """The decompressed stream, and a function that says how much of the file has been read."""
        with self.path.open("rb", buffering=0) as file:
            if self.compression is None:
                yield file, file.tell
                return
            try:
                yield pa.input_stream(file, compression=self.compression), file.tell
            except OSError as error:
                raise ValueError(
                    f"the {self.compression} data is truncated or damaged ({error}): "
                    "download or copy the file again"
                ) from None

    def head(self, size: int) -> bytes:
        with self.open() as (stream, _):
            return bytes(stream.read(size))

    @contextlib.contextmanager
    def plain_path(self) -> Iterator[Path]:
        """For readers that seek or map."""
        if self.compression is None:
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
        yield InputFile(path, compression_of(InputFile(path, None).head(4)))


def compression_of(head: bytes) -> str | None:
    return next((kind for start, kind in COMPRESSIONS.items() if head.startswith(start)), None)


@contextlib.contextmanager
def _spooled(stream: IO[bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bucketing-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "input")
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy, 1 << 20)
        yield path
