"""Find the line of a fault that parsing met somewhere in a chunk."""

import csv
import itertools
from collections.abc import Collection, Iterable, Iterator

from ...tables.numbering import RowError
from .chunks import count_lines
from .fitting import as_adjacency
from .outline import Outline
from .parsing import MalformedChunkError
from .syntax import Line, count_columns

OFFER_ADJACENCY = "give `format='adjacency'` if each row is a node and those that it points to"


def numbered_chunks(
    chunks: Iterable[bytes], first: int, wanted: Collection[int]
) -> Iterator[tuple[int, bytes]]:
    """The wanted chunks, each after the number of its first line. Chunk 0 begins on `first`."""
    for index, chunk in enumerate(itertools.islice(chunks, max(wanted, default=-1) + 1)):
        if index in wanted:
            yield first, chunk
        first += count_lines(chunk)


def numbered(chunks: Iterable[bytes], first: int, wanted: int) -> Iterator[Line]:
    """The lines of one chunk, where chunk 0 begins on line `first`."""
    for start, chunk in numbered_chunks(chunks, first, {wanted}):
        for number, text in enumerate(chunk.splitlines(), start):
            yield Line(number, text.decode(errors="replace"))


def describe(error: MalformedChunkError | RowError, lines: Iterable[Line], outline: Outline) -> str:
    """A `RowError` counts its row from the first of `lines`."""
    rows = [line for line in lines if outline.syntax.is_row(line.text)]
    if isinstance(error, RowError):
        return (
            _as_comment(rows[error.row], outline)
            or f"line {rows[error.row].number} {error.message}"
        )
    for number, text in rows:
        try:
            count = len(outline.syntax.split(text, strict=True))
        except csv.Error:
            return (
                f"line {number} opens a quote that it does not close: close it, and keep each "
                "edge on one line"
            )
        if count != outline.width:
            if advice := _as_comment(Line(number, text), outline):
                return advice
            cause = (
                "an id is missing or the file is truncated"
                if count < outline.width
                else "it has a stray separator"
            )
            may_be_list = outline.header is None and count > outline.width == 2
            at_hand = dict(
                [*outline.first_lines, *(x for x in rows if abs(x.number - number) < 99)]
            )
            near = [outline.syntax.split(row) for row in at_hand.values()]
            offer = f", or {OFFER_ADJACENCY}" if may_be_list and as_adjacency(near) else ""
            return (
                f"line {number} has {count_columns(count)} where the others have "
                f"{outline.width} ({text[:60]!r}), so {cause}: correct or remove the line{offer}"
            )
    last = rows[-1].number if rows else 0
    return f"the quotes on or before line {last} do not pair up: correct them"


def _as_comment(line: Line, outline: Outline) -> str | None:
    """The advice for a line at fault, if it is among marked lines above the numbers."""
    marks = outline.leading_marks
    if not line.text.lstrip().startswith(tuple(marks)):
        return None
    marks += "".join(dict.fromkeys(comment.text[0] for comment in outline.leading_comments))
    return (
        f"line {line.number} is no edge ({line.text.strip()[:60]!r}): give `comments={marks!r}` to "
        "skip the lines that begin with those marks"
    )
