"""Find the line of a fault that parsing met somewhere in a block."""

import csv
import itertools
from collections.abc import Collection, Iterable, Iterator

from ...graph.names import RowError
from .blocks import count_lines
from .layout import Layout, Line
from .parsing import MalformedBlockError


def numbered(blocks: Iterable[bytes], first: int, wanted: Collection[int]) -> Iterator[Line]:
    """The lines of the wanted blocks, where block 0 begins on line `first`."""
    for index, block in enumerate(itertools.islice(blocks, max(wanted, default=-1) + 1)):
        if index in wanted:
            for number, text in enumerate(block.splitlines(), first):
                yield Line(number, text.decode(errors="replace"))
        first += count_lines(block)


def describe(error: MalformedBlockError | RowError, lines: Iterable[Line], layout: Layout) -> str:
    """A `RowError` counts its row from the first of `lines`."""
    rows = [line for line in lines if layout.syntax.is_row(line.text)]
    if isinstance(error, RowError):
        return f"line {rows[error.row].number} {error.message}"
    for number, text in rows:
        try:
            count = len(layout.syntax.split(text, strict=True))
        except csv.Error:
            return (
                f"line {number} opens a quote that it does not close: close it, and keep each "
                "edge on one line"
            )
        if count != layout.width:
            cause = (
                "an id is missing or the file is truncated"
                if count < layout.width
                else "it has a stray separator"
            )
            return (
                f"line {number} has {count} column{'s' * (count != 1)} where the others have "
                f"{layout.width} ({text[:60]!r}), so {cause}: correct or remove the line"
            )
    last = rows[-1].number if rows else 0
    return f"the quotes on or before line {last} do not pair up: correct them"
