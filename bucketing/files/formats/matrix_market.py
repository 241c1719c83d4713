"""Matrix Market, through SciPy. Its parser trusts its input, so it is shielded here."""

import io
import os
import re
from types import SimpleNamespace
from typing import IO, Any

import scipy.io
import scipy.sparse

from ..input_file import InputFile
from ..numeric_arrays import sparse_reading
from ..read_options import Reading, ReadOptions

MIN_ENTRY_BYTES = 2
BUFFER_BYTES = 1 << 16
TAIL_BYTES = 1024  # The longest line that the format allows.
NUMBER = re.compile(rb"(?i)[-+]?((\d+\.?\d*|\.\d+)([ed][-+]?\d+)?|inf(inity)?|nan)")
VALUES_OF_FIELD = {"pattern": 0, "complex": 2}


def read_matrix_market(file: InputFile, options: ReadOptions) -> Reading:
    with file.plain_path() as path, path.open("rb") as stream:
        _check_size_line(stream)
        try:
            # Given a path, SciPy would go by its suffix.
            rows, columns, entries, storage, field, symmetry = scipy.io.mminfo(_shielded(stream))
            is_dense = storage == "array"
            if is_dense:
                entries = _dense_entries(rows, columns, symmetry)
            size = path.stat().st_size
            if entries * MIN_ENTRY_BYTES > size:
                raise ValueError(f"it declares more entries than its {size:,} bytes can hold")
            if is_dense:
                _check_dense_length(stream, entries)
            if entries:
                indices = 0 if is_dense else 2
                _check_last_entry(stream, indices + VALUES_OF_FIELD.get(field, 1))
            if is_dense and not entries:  # SciPy would divide by the number of rows.
                matrix = scipy.sparse.coo_array((rows, columns))
            else:
                matrix = scipy.io.mmread(_shielded(stream), spmatrix=False)
        except (ValueError, OverflowError) as error:
            raise ValueError(
                f"the Matrix Market data is truncated or damaged ({str(error).rstrip('.')}): "
                "correct it, or download it again"
            ) from None
    if field == "pattern" and options.wants_values():
        raise ValueError("it is a pattern, whose entries have no values: leave `features` out")
    reading = sparse_reading(scipy.sparse.coo_array(matrix), options)
    is_symmetric = symmetry != "general" and not options.two_mode
    return reading._replace(has_unread_values=field != "pattern", is_symmetric=is_symmetric)


def _check_size_line(stream: IO[bytes]) -> None:
    """Without it, SciPy would take the first entry for the sizes, or fail with no clear cause."""
    is_sparse = b"coordinate" in stream.readline(TAIL_BYTES).lower()
    for number, line in enumerate(iter(lambda: stream.readline(BUFFER_BYTES), b""), 2):
        if (fields := line.split()) and not fields[0].startswith(b"%"):
            is_entry = len(fields) != 3 or not fields[2].isdigit()
            if is_sparse and is_entry and all(map(NUMBER.fullmatch, fields)):
                raise ValueError(
                    f"the size line is missing or truncated, as line {number} is not three "
                    "integers: begin with the numbers of rows, columns and entries"
                )
            return


def _dense_entries(rows: int, columns: int, symmetry: str) -> int:
    """A matrix with a symmetry stores one triangle."""
    if symmetry == "general":
        return rows * columns
    if rows != columns:
        raise ValueError(f"a {symmetry} matrix must be square, but it is {rows} by {columns}")
    return rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2


def _check_dense_length(stream: IO[bytes], entries: int) -> None:
    """SciPy would fill a short triangle with zeros."""
    stream.seek(0)
    lines = sum(1 for line in stream if line.lstrip()[:1] not in (b"", b"%"))
    if lines - 1 != entries:  # The first line holds the shape.
        raise ValueError(f"it has {lines - 1:,} entries, where its shape needs {entries:,}")


def _check_last_entry(stream: IO[bytes], numbers: int) -> None:
    """SciPy reads as much of a number as makes sense, and so would accept a cut such as `1e-`."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(size - TAIL_BYTES, 0))
    last_line = stream.read().rpartition(b"\n")[2]
    fields = last_line.split()
    is_whole = len(fields) >= numbers and all(map(NUMBER.fullmatch, fields[:numbers]))
    if fields and not is_whole:
        raise ValueError(f"its last line, {last_line[:60].decode('latin-1')!r}, is not an entry")


def _shielded(stream: IO[bytes]) -> SimpleNamespace:
    """The file from its start, as SciPy's parser can take it without crashing the process.

    It has only `read`, since a `seek` would fail in the parser's destructor. The parser asks for
    a kilobyte at a time, hence the buffer.
    """
    stream.seek(0)
    return SimpleNamespace(read=io.BufferedReader(_WholeLines(stream), BUFFER_BYTES).read)


class _WholeLines(io.RawIOBase):
    """SciPy looks for a line's end as in a C string: the last must end, and none hold a NUL."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._ending = b"\n"

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        if not data:
            data, self._ending = self._ending, b""
        elif b"\0" in data:
            place = self._stream.tell() - len(data) + data.index(b"\0")
            raise ValueError(f"byte {place:,} is a NUL")
        buffer[: len(data)] = data
        return len(data)
