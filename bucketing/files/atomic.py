"""Write a file so that it is either complete or as it was before."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeAlias

PathName: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathName) -> Iterator[IO[bytes]]:
    target = Path(path).resolve()  # Write through a link, not over it.
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file: name a file to write")
    partial = target.with_name(f".bucketing-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
        with partial.open("ab") as file:  # Some writers close the file that they are given.
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
