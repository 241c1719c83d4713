"""Second looks at what `outline` decided from the first lines, once the edges are known.

Reading in memory and reading with Dask both apply these rules.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from ...tables.numbering import RowError, first_row
from ..questions import AS_METIS, header_or_not, question
from ..read_options import ReadOptions
from .chunks import count_lines
from .outline import Outline
from .syntax import INTEGER, NUMBER, SPREADSHEET_ERRORS, TIGHT_COMMENT, Line, Syntax, words_of

MAX_NAMES_TO_COMPARE = 10_000


class Tally(NamedTuple):
    """What the rules need to know of all rows of integers. The functions may take a pass."""

    rows: int
    highest: Callable[[bool], tuple[int, int]]
    """The highest source and the highest destination, with the first row or without it."""
    zeros_and_ones: Callable[[], int]
    """How many ids are 0 or 1. Counting may stop once it is above 2."""


def tally_of(src: Ids, dst: Ids) -> Tally:
    def zeros_and_ones() -> int:
        in_first_rows = count_zeros_and_ones(src[:10_000], dst[:10_000])
        return in_first_rows if in_first_rows > 2 else count_zeros_and_ones(src, dst)

    def highest(with_first_row: bool) -> tuple[int, int]:
        start = 0 if with_first_row else 1
        return int(src[start:].max()), int(dst[start:].max())

    return Tally(len(src), highest, zeros_and_ones)


def count_zeros_and_ones(src: Ids, dst: Ids) -> int:
    return sum(int(np.count_nonzero(ids >> 1 == 0)) for ids in (src, dst))


def _integers(words: list[str]) -> list[int] | None:
    are_integers = all(INTEGER.fullmatch(word) and len(word) < 20 for word in words)
    return [int(word.strip('"')) for word in words] if are_integers else None


def _are_counts(numbers: list[int], tally: Tally, is_title: bool) -> bool:
    """Whether a title's or the first row's numbers fit the rows below it."""
    rows = tally.rows if is_title else tally.rows - 1

    def counts_nodes(count: int) -> bool:
        return count - max(tally.highest(is_title)) in (0, 1)

    def counts_edges(count: int) -> bool:
        """An undirected edge may be listed in both directions. A row or two fit by chance."""
        return rows > 2 and rows in (count, 2 * count)

    match numbers:
        case [count]:
            return count == rows or counts_nodes(count)
        case [first, second]:
            return (
                (first > 1 and second == rows)
                or (counts_edges(second) and counts_nodes(first))
                or (counts_edges(first) and counts_nodes(second))
            )
        case [height, width, entries] if entries == rows:
            highest_src, highest_dst = tally.highest(is_title)
            return height >= highest_src and width >= highest_dst
    return False


def check_integer_rows(outline: Outline, options: ReadOptions, tally: Tally) -> None:
    """Among integer ids: a title must not be an edge, and the first edge must not be a header."""
    if outline.header is not None or not tally.rows:
        return
    for line in outline.titles:
        words = words_of(line.text)
        numbers = _integers(words)
        is_counts = numbers is not None and _are_counts(numbers, tally, is_title=True)
        if not is_counts and all(map(NUMBER.fullmatch, words[:2])):
            raise _title_fault(line, outline, options)
    is_declared = outline.declared.is_konect or outline.declared.edges == tally.rows
    if options.header is not None or tally.rows < 2 or is_declared:
        return
    line = outline.first_lines[0]
    numbers = _integers([field for field in outline.syntax.split(line.text) if field]) or []
    shown = [row.text for row in outline.first_lines]
    if len(numbers) > 1 and any(
        _are_counts(counts, tally, is_title=False) for counts in (numbers, numbers[:2])
    ):
        readings = header_or_not("holds counts")
        counts_from_one = not any("0" in words_of(text) for text in shown[1:])
        lists_each_edge_twice = 2 * numbers[1] == outline.width * numbers[0]
        has_a_row_each = numbers[0] == tally.rows - 1 and (lists_each_edge_twice or numbers[2:])
        if has_a_row_each and counts_from_one and options.format is None:
            readings |= AS_METIS
        raise question(f"line {line.number} may hold counts or an edge", shown, readings)
    is_numbered = numbers == list(range(outline.width)) and min(outline.ends) < 2
    if is_numbered and tally.zeros_and_ones() == sum(end < 2 for end in outline.ends):
        cause = f"line {line.number} may number the columns, as its ids occur nowhere else"
        raise question(cause, shown, header_or_not("is a header"))


def _title_fault(line: Line, outline: Outline, options: ReadOptions) -> ValueError:
    may_be_other = options.format is None and not options.has_both_ends
    return question(
        f"line {line.number} has other columns or separators than the rest, but looks like an "
        "edge: correct it or, if it is a title, put # before it",
        (row.text for row in (*outline.titles, *outline.first_lines) if row.number >= line.number),
        outline.other_readings if may_be_other else {},
    )


def check_text_rows(
    outline: Outline, src: Ids, dst: Ids, names: NDArray[np.object_], options: ReadOptions
) -> None:
    """Among text ids, a first row is an edge if one of its fields is a number or occurs again."""
    shown = [row.text for row in outline.first_lines]
    if options.comments == "" and not options.text_ids:
        is_prose = np.array([re.match(r"[#%]( |$)", name) is not None for name in names], bool)
        if is_prose.any():
            raise RowError(
                first_row(src, dst, is_prose),
                "looks like a comment, though comments are off: remove it or, if it is an edge, "
                "give `text_ids=True`",
            )
    if outline.is_header_guessed:
        header = [" ".join(outline.header)] if outline.header else []
        cause = f"line {outline.skipped_lines} may be a header or an edge"
        raise question(cause, header + shown, header_or_not("is a header"))
    if outline.header is not None:
        for_src, for_dst = (names == outline.header[end] for end in outline.ends)
        if for_src.any() and for_dst.any() and (again := for_src[src] & for_dst[dst]).any():
            raise RowError(int(again.argmax()), "repeats the header: remove that line")
        return
    for line in outline.titles:
        words = words_of(line.text)
        is_count = words[-1:] == [str(len(src))] and _integers(words) is not None
        if not is_count and any((names == word).any() for word in words[:2]):
            raise _title_fault(line, outline, options)
    if options.header is not None or len(src) < 2 or outline.is_first_row_like_others:
        return
    if not any((ends[1:] == end).any() for ends in (src, dst) for end in (src[0], dst[0])):
        readings = header_or_not("is a header")
        if any(all(map(INTEGER.fullmatch, names[ends[1:100]])) for ends in (src, dst)):
            del readings["that row is an edge"]
        raise question(
            f"line {outline.first_lines[0].number} has names that occur nowhere else, so it may "
            "be a header or an edge",
            shown,
            readings,
        )


def spelling_notes(names: NDArray[np.object_]) -> list[str]:
    """Ids are compared exactly, which a typed file may not have meant."""
    spellings: dict[str, str] = {}
    for name in names if len(names) <= MAX_NAMES_TO_COMPARE else ():
        other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        if other != name:
            return [f"{other!a} and {name!a} are spelled differently, and so are two nodes"]
    return []


def tight_comments(chunk: bytes, syntax: Syntax) -> Iterator[Line]:
    """Those with no blank after their mark, numbered from 0."""
    if not syntax.comments:
        return
    number, counted = 0, 0
    for match in re.finditer(rf"[{re.escape(syntax.comments)}][^\0-/][^\r\n]*".encode(), chunk):
        start = match.start()
        while start and chunk[start - 1] in b" \t":
            start -= 1
        if not start or chunk[start - 1] in b"\r\n":
            number, counted = number + count_lines(chunk[counted:start]), start
            yield Line(number, match[0].decode(errors="replace"))


def check_comment(line: Line, outline: Outline, options: ReadOptions, has_names: bool) -> None:
    """A comment must not be shaped like a row."""
    fields = outline.syntax.split(line.text)
    if fields[0] in SPREADSHEET_ERRORS and len(fields) > 1:
        raise ValueError(
            f"line {line.number} has a missing id, {fields[0]!r}, and is no comment: fill it in, "
            "or remove the edge"
        )
    is_row = len(fields) == outline.width and all(fields[end] for end in outline.ends)
    if not is_row or not TIGHT_COMMENT.match(line.text):
        return
    if outline.is_mostly_comments and (options.comments is None or not outline.first_lines):
        raise ValueError(
            f"most rows begin like comments, as line {line.number} does with {fields[0][:60]!r}: "
            "give `comments=''` to read them"
        )
    # Among integers it takes a number, and "#nodes 5" above the rows is still a comment.
    is_prose = line.number <= outline.skipped_lines and any(map(str.islower, fields[0]))
    has_a_number = any(NUMBER.fullmatch(field.lstrip("#%")) for field in fields)
    if options.comments is None and (has_names or (has_a_number and not is_prose)):
        raise comment_question(line, outline.syntax, has_names or 0 not in outline.ends)


def comment_question(line: Line, syntax: Syntax, may_be_text: bool = True) -> ValueError:
    """`may_be_text` says whether the first column could hold the line's first field."""
    first = syntax.split(line.text)[0][:60]
    as_row = "give `comments=''`" if may_be_text else "correct it"
    return ValueError(
        f"line {line.number} may be a comment or an edge from {first!r}: {as_row} if it is an "
        "edge, or give `comments='#%'` if it is a comment"
    )
