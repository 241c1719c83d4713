"""*Splits* are parts of an edge list that one task reads, chunk by chunk, in order."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from bucketing_kernels.ordering import Ids

from ..files.declarations import Declarations
from ..files.file_systems import FileSystem
from ..files.read_options import ReadOptions
from ..files.text.header import names_the_ends
from ..files.text.outline import Outline
from ..tables.arrow import to_numpy
from ..tables.columns import ColumnChoice, choose_ends, is_name
from ..tables.frames import ids_or_text

NEEDS_INTEGERS = (
    "a graph larger than memory needs integer ids: cast them if they are digits, or number the "
    "nodes first"
)

CHUNK_ROWS = 1 << 18

IdColumns: TypeAlias = tuple[Ids, ...]
"""`src`, `dst` and, if a column is named for them, the edge ids."""


class Split(NamedTuple):
    name: str
    read: Callable[..., Iterator[IdColumns]]
    arguments: tuple[object, ...] = ()
    """For `read`. A Dask partition among them arrives computed."""
    outline: Outline | None = None
    """Of its file, if that is text."""
    declared_edges: int = 0
    """What a comment in its file gives as the number of edges."""


class Columns(NamedTuple):
    header: list[str] | None
    width: int
    ends: tuple[int, int]
    outline: Outline | None = None
    """If they are those of text."""
    opening: bytes | None = None
    """All of that text before its first edge, unless that is long."""

    def ends_in(self, header: list[str], options: ReadOptions) -> tuple[int, int] | None:
        """The same two columns of another part, if its header shows which they are."""
        if self.header and all(header.count(self.header[end]) == 1 for end in self.ends):
            return header.index(self.header[self.ends[0]]), header.index(self.header[self.ends[1]])
        if len(header) == self.width and names_the_ends(header, options):
            return choose_ends(header, len(header), options.source, options.target)
        return None

    def chosen(self, edge_ids: ColumnChoice) -> tuple[int, ...]:
        """The positions of `IdColumns`."""
        return self.ends if edge_ids is None else (*self.ends, self.of_edge_ids(edge_ids))

    def of_edge_ids(self, edge_ids: ColumnChoice) -> int:
        try:
            return choose_ends(self.header, self.width, edge_ids, self.ends[0])[0]
        except ValueError:
            raise ValueError(
                f"`edge_ids={edge_ids!r}` must name a column besides the ends"
            ) from None


class Input(NamedTuple):
    splits: list[Split]
    declared: Declarations
    columns: Columns | None = None
    notes: tuple[str, ...] = ()


class Wanted(NamedTuple):
    """How to read one file."""

    options: ReadOptions
    edge_ids: ColumnChoice
    rows: int
    """The aim for a split."""
    first: Columns | None = None
    """Those of the first file, unless this is it."""

    def after(self, first: Columns | None) -> "Wanted":
        """For the later files, whose columns may be in another order."""
        edge_ids = self.edge_ids
        if first and first.header and edge_ids is not None:
            name = first.header[first.of_edge_ids(edge_ids)]
            edge_ids = name if name and is_name(name) else edge_ids
        return self._replace(first=first, edge_ids=edge_ids)


def integer_column(column: pa.ChunkedArray) -> Ids:
    column = ids_or_text(column)
    if not pa.types.is_integer(column.type):
        raise ValueError(f"it has a column of text, such as '{column[0]}', but {NEEDS_INTEGERS}")
    return to_numpy(column.combine_chunks())


def read_bytes(system: FileSystem, name: str, start: int, stop: int) -> bytes:
    """Unlike `cat_file`, this means the same on every store, and may reach past the end."""
    with system.open(name, "rb", cache_type="none") as file:
        file.seek(start)
        return file.read(stop - start)


@contextlib.contextmanager
def faults_of(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):  # Not the file's.
            raise
        raise ValueError(
            f"{name}: the data is truncated or damaged ({error}): download or write it again"
        ) from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
