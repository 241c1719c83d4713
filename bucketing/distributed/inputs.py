"""Files, folders and Dask DataFrames as splits."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from pathlib import PurePath
from typing import Any, Protocol, runtime_checkable

from ..files.declarations import Declarations
from ..files.read_options import DECLARES_TWO_SIDES, ReadOptions
from ..files.registry import (
    COMPRESSION_SUFFIXES,
    HEAD_BYTES,
    find_format,
    format_named_by,
    load_function,
)
from ..files.text.chunks import on_threads
from ..tables.columns import named_ends
from ..tables.frames import frame_columns, from_pandas
from .listing import USE_A_PATTERN, Listing
from .parts import Part, look_at
from .splits import (
    CHUNK_ROWS,
    NEEDS_INTEGERS,
    Columns,
    IdColumns,
    Input,
    Split,
    Wanted,
    faults_of,
    integer_column,
)

OPEN_AT_ONCE = 32  # On a remote store, an open mostly waits.

Planner = Callable[[Part, Wanted], Input]


@runtime_checkable
class DaskFrame(Protocol):
    """A `dask.dataframe.DataFrame`."""

    @property
    def columns(self) -> Sized: ...
    @property
    def _meta(self) -> object: ...
    def to_delayed(self) -> Iterable[object]: ...


def file_input(listing: Listing, wanted: Wanted) -> Input:
    """The files are parts of one table, whose columns the first one shows."""
    names, first = iter(listing.files), None
    while first is None:
        first = _plan_file(listing, next(names), wanted, None)
    plan_later = partial(_plan_file, listing, wanted=wanted.after(first.columns), first=first)
    parts = [first, *filter(None, on_threads(plan_later, names, OPEN_AT_ONCE))]
    notes = first.notes
    if len(listing.files) > 1:
        start, end = (listing.files[at][len(listing.root) + 1 :] for at in (0, -1))
        notes = (f"{len(listing.files):,} files were read, from {start} to {end}", *notes)
    splits = [split for part in parts for split in part.splits]
    return Input(splits, first.declared, notes=notes)


def _plan_file(listing: Listing, name: str, wanted: Wanted, first: Input | None) -> Input | None:
    """None for an empty part, unless all are empty."""
    options = wanted.options
    with faults_of(name):
        file = look_at(listing.system, name)
        is_all_there_is = first is None and name == listing.files[-1]
        if not file.head and _may_be_empty(file) and not is_all_there_is:
            return None
        found = find_format(PurePath(name), file.head[:HEAD_BYTES], options)
        if found.planner is None:
            raise ValueError(f"{found.name} files cannot be read in parts: convert it to Parquet")
        if first is None:
            found.check_options(options)
        plan: Planner = load_function(found.planner)
        part = plan(file, wanted)
        if part.declared.text_ids:
            raise ValueError(f"it declares that its ids are text, but {NEEDS_INTEGERS}")
        if part.declared.two_mode and options.two_mode is False:
            raise ValueError(DECLARES_TWO_SIDES)
        _check_partition_keys(listing.partition_keys(name), part.columns, options)
        if first is not None:
            _check_same_graph(part.declared, first.declared)
    return part


def _may_be_empty(file: Part) -> bool:
    """Spark writes empty parts of text. Any other file without a byte was cut off."""
    path = PurePath(file.name)
    lacks_its_frame = path.suffix.lower() in COMPRESSION_SUFFIXES and not file.size
    return format_named_by(path) is None and not lacks_its_frame


def _check_partition_keys(keys: list[str], columns: Columns | None, options: ReadOptions) -> None:
    if keys and columns and None in (options.source, options.target):
        ends = named_ends([*(columns.header or ()), *keys])
        if ends is None or max(ends) >= len(columns.header or ()):
            raise ValueError(
                f"its column {keys[0]!r} is a folder's name: if that is an end of the edges, pass "
                "a Dask DataFrame of the folder, and otherwise give `source` and `target`"
            )


def _check_same_graph(declared: Declarations, first: Declarations) -> None:
    silent = [Declarations(edges=first.edges, two_mode=sides) for sides in {False, first.two_mode}]
    if dataclasses.replace(declared, edges=first.edges) not in (first, *silent):
        raise ValueError(f"it declares another graph than the first file: {USE_A_PATTERN}")


def frame_input(frame: DaskFrame, wanted: Wanted) -> Input:
    header, ends = frame_columns(frame._meta, wanted.options.source, wanted.options.target)
    chosen = Columns(header, len(frame.columns), ends).chosen(wanted.edge_ids)

    def read(partition: Any) -> Iterator[IdColumns]:
        for start in range(0, len(partition), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            yield tuple(integer_column(from_pandas(partition.iloc[rows, at])) for at in chosen)

    partitions = enumerate(frame.to_delayed())
    declared = Declarations().with_sides(wanted.options, header, ends)
    return Input(
        [Split(f"partition {at}", read, (partition,)) for at, partition in partitions], declared
    )
