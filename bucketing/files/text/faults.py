"""Find the line of a fault that parsing met somewhere in a chunk."""

import csv
import itertools
from collections.abc import Collection, Iterable, Iterator

from ...tables.numbering import RowError
from .chunks import count_lines
from .outline import Line, Outline
from .parsing import MalformedChunkError


def numbered(chunks: Iterable[bytes], first: int, wanted: Collection[int]) -> Iterator[Line]:
    """The lines of the wanted chunks, where chunk 0 begins on line `first`."""
    for index, chunk in enumerate(itertools.islice(chunks, max(wanted, default=-1) + 1)):
        if index in wanted:
            for number, text in enumerate(chunk.splitlines(), first):
                yield Line(number, text.decode(errors="replace"))
        first += count_lines(chunk)


def describe(error: MalformedChunkError | RowError, lines: Iterable[Line], outline: Outline) -> str:
    """A `RowError` counts its row from the first of `lines`."""
    rows = [line for line in lines if outline.syntax.is_row(line.text)]
    if isinstance(error, RowError):
        return f"line {rows[error.row].number} {error.message}"
    for number, text in rows:
        try:
            count = len(outline.syntax.split(text, strict=True))
        except csv.Error:
            return (
                f"line {number} opens a quote that it does not close: close it, and keep each "
                "edge on one line"
            )
        if count != outline.width:
            cause = (
                "an id is missing or the file is truncated"
                if count < outline.width
                else "it has a stray separator"
            )
            columns = "1 column" if count == 1 else f"{count} columns"
            return (
                f"line {number} has {columns} where the others have "
                f"{outline.width} ({text[:60]!r}), so {cause}: correct or remove the line"
            )
    last = rows[-1].number if rows else 0
    return f"the quotes on or before line {last} do not pair up: correct them"
