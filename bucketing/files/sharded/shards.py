"""One field's shards. Each *page* of a shard has a checksum, so a slice is checked on its own."""

import bisect
import contextlib
import os
import zlib
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from ..file_systems import FileSystem
from ..numpy_files import damage_as, read_header

PAGE_ROWS = 1 << 15
PAGE = np.dtype([("shard", "<i8"), ("first", "<i8"), ("rows", "<u4"), ("crc32", "<u4")])

Records: TypeAlias = NDArray[np.void]


def shard_path(data: str, shard: int, field: str) -> str:
    return f"{data}/{shard:06}.{field}.npy"


def pages_name(field: str) -> str:
    """The file in the data folder with a field's `PAGE` records."""
    return f"{field}.pages.npy"


def list_pages(shard: int, ids: Ids) -> Records:
    """The `PAGE` records of one shard."""
    pages = []
    for first in range(0, len(ids), PAGE_ROWS):
        page = np.ascontiguousarray(ids[first : first + PAGE_ROWS])
        pages.append((shard, first, len(page), zlib.crc32(page.data)))
    return np.array(pages, PAGE)


def naming_damage(path: str) -> contextlib.AbstractContextManager[None]:
    fault = f"{path} is missing, truncated or damaged"
    return damage_as(fault, "copy or compute the schedule again")


def read_rows(system: FileSystem, path: str, start: int, stop: int) -> Ids:
    """Part of a one-dimensional `.npy` file of ids."""
    with naming_damage(path), system.open(path, "rb", cache_type="none") as file:
        (length,), dtype = read_header(file)
        first_byte = file.tell()
        if dtype.kind != "i" or file.seek(0, os.SEEK_END) != first_byte + length * dtype.itemsize:
            raise ValueError("its header does not fit its size")
        file.seek(first_byte + start * dtype.itemsize)
        data = file.read((stop - start) * dtype.itemsize)
        return np.frombuffer(data, dtype.str, stop - start)


class Shards(NamedTuple):
    system: FileSystem
    data: str
    field: str
    dtype: np.dtype[np.signedinteger]
    pages: Records | None
    """In the order of shards and rows. A folder of version 1 has none."""

    def read(self, shard: int, start: int, stop: int) -> Ids:
        """Some rows of one shard, checked."""
        path = shard_path(self.data, shard, self.field)
        pages = self._pages_of(shard, start, stop)
        first, end = (pages[0][0], pages[-1][1]) if pages else (start, stop)
        rows = read_rows(self.system, path, first, end)
        with naming_damage(path):
            if rows.dtype != self.dtype:
                raise ValueError(f"it holds {rows.dtype}, not {self.dtype}")
            for page_start, page_stop, checksum in pages:
                if zlib.crc32(rows[page_start - first : page_stop - first].data) != checksum:
                    raise ValueError(f"the checksum of the rows from {page_start:,} differs")
        return rows[start - first : stop - first]

    def _pages_of(self, shard: int, start: int, stop: int) -> list[tuple[int, int, int]]:
        """The start, stop and checksum of each page that has any of those rows."""
        if self.pages is None:
            return []
        low = bisect.bisect_left(self.pages["shard"], shard)
        high = bisect.bisect_right(self.pages["shard"], shard)
        return [
            (first, first + rows, checksum)
            for _, first, rows, checksum in self.pages[low:high].tolist()
            if first < stop and start < first + rows
        ]
