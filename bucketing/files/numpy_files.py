"""Read NumPy's `.npy` and `.npz` so that damage is always noticed, and always a `ValueError`."""

import contextlib
import errno
import math
import os
import zipfile
from collections.abc import Iterator
from typing import IO

import numpy as np

# How many times its own size an archive can hold.
MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


@contextlib.contextmanager
def damage_as(fault: str, remedy: str) -> Iterator[None]:
    """Turn whatever a parser makes of damaged bytes into a `ValueError`.

    NumPy's headers are Python literals, and zip has a dozen features that one changed bit turns
    on, so that can be nearly any exception. Those of the machine pass as they are.
    """
    try:
        yield
    except Exception as error:
        # Seeking to a damaged offset is an invalid argument.
        is_of_disk = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
        is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
        if isinstance(error, MemoryError) or (is_of_disk and not is_missing):
            raise
        raise ValueError(f"{fault} ({error}): {remedy}") from None


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
    """The shape and type of a `.npy` file. It leaves `stream` at the first entry."""
    major, _ = np.lib.format.read_magic(stream)
    if major == 1:
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    return shape, dtype


def check_archive(stream: IO[bytes]) -> dict[str, tuple[int, ...]]:
    """Check that each array of an `.npz` file fills its member of the archive exactly.

    zip verifies a member's checksum only when it is read to its end, and NumPy reads only as much
    as the array's header says.

    Returns each array's shape. Pickled ones, which are never loaded, are left out.
    """
    shapes = {}
    size = stream.seek(0, os.SEEK_END)
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            if member.comment:  # A damaged length has swallowed the members after it.
                raise ValueError(f"the entry of {member.filename!r} is too long")
            with archive.open(member) as content:
                shape, dtype = read_header(content)
                expected = content.tell() + math.prod(shape) * dtype.itemsize
            if dtype.hasobject:
                continue
            most = MOST_GROWTH.get(member.compress_type, math.inf) * size
            if expected != member.file_size or expected > most:
                raise ValueError(f"{member.filename!r} does not have the size of its array")
            shapes[member.filename.removesuffix(".npy")] = shape
    return shapes
