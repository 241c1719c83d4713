"""Decide from a file's first lines where its rows begin, and which columns are the ends."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...graph.columns import choose_ends, find_name, is_name, named_ends
from ..declarations import Declarations
from ..options import ReadOptions
from .ids import SAVETXT, WHOLE_WITH_POINT
from .syntax import (
    COMMENT_MARKS,
    INTEGER,
    NUMBER,
    Syntax,
    find_syntax,
    starts_with_integers,
    usual_width,
)

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 20
MAX_LEADING_LINES = 100_000
MAX_COLUMNS = 10_000
CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
WHOLE_FLOAT = re.compile(rf"{WHOLE_WITH_POINT}|{SAVETXT}")
OTHER_FORMATS = re.compile(
    r"<[?!]|<(html|graphml|gexf)|[{\[]\s*(\"|\{|\[|$)|\*(vertices|network)"
    r"|(strict |di)?graph\b.*[{\[]$|version https://git-lfs",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    syntax: Syntax
    skipped_lines: int
    """Comments, title and header: all that comes before the first edge."""
    width: int
    ends: tuple[int, int]
    header: list[str] | None
    is_header_guessed: bool
    """Whether the only sign of a header is that it is text above numbers."""
    titles: list[tuple[int, list[str]]]
    """The line number and the fields of each row above the header."""
    leading_comments: list[tuple[int, str]]
    declared: Declarations
    separator: str
    """What separates the fields of the first edge, and so probably of all."""
    has_float_ids: bool
    """Whether the first ids are all whole numbers written as floats."""


def find_layout(blocks: Iterable[bytes], options: ReadOptions) -> Layout:
    marks = COMMENT_MARKS if options.comments is None else options.comments
    if not marks.isascii():
        raise ValueError(f"--comments takes ASCII marks, got {marks!r}")
    comments, lines = _sample(blocks, Syntax(",", marks))
    if not lines:
        raise ValueError(
            "it has no edges, only comments or blank lines: if ids begin with # or %, "
            "give --comments ''"
        )
    if OTHER_FORMATS.match(lines[0][1].strip()):
        raise ValueError(
            f"line {lines[0][0]} begins {lines[0][1][:30]!r}, as a web page, XML, JSON or a graph "
            "language does: download the data itself, or export an edge list as CSV"
        )
    syntax = find_syntax([text for _, text in lines], options.delimiter, marks)
    lines = [line for line in lines if syntax.is_row(line[1])] or lines
    rows = [syntax.split(text) for _, text in lines]
    width = usual_width(rows)
    if width > MAX_COLUMNS:
        raise ValueError(
            f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}: is it a matrix?"
        )

    first, header, is_guessed = _find_first_edge(rows, width, options)
    skipped = lines[first][0] - 1 if first < len(lines) else lines[-1][0]
    comments = [comment for comment in comments if comment[0] <= skipped]
    titles = [(lines[row][0], rows[row]) for row in range(first - (header is not None))]
    edges = rows[first:]
    width = usual_width(edges) if edges else len(header or ())
    if header is not None:
        header = _fit_header(header, width, lines[first - 1][0], is_guessed)
    elif comments and options.header is None:  # SNAP names its columns in a comment.
        names = syntax.split(comments[-1][1].lstrip(marks + " \t"))
        if len(names) == width and _is_header(names, options, weak=False):
            header = names
            comments = [*comments[:-1], (comments[-1][0], "# ")]
    are_integers = 2 * sum(map(starts_with_integers, edges)) >= len(edges)
    ends = choose_ends(header, width, options.source, options.target, are_integers)
    declared = Declarations.from_comments([text for _, text in comments]).for_columns(ends)
    uses_tabs = syntax.delimiter == " " and "\t" in lines[min(first, len(lines) - 1)][1]
    separator = "\t" if uses_tabs else syntax.delimiter
    has_float_ids = bool(edges) and all(
        len(fields) == width and WHOLE_FLOAT.fullmatch(fields[end])
        for fields in edges
        for end in ends
    )
    return Layout(
        syntax,
        skipped,
        width,
        ends,
        header,
        is_guessed,
        titles,
        comments,
        declared,
        separator,
        has_float_ids,
    )


def _lines(blocks: Iterable[bytes]) -> Iterator[str]:
    for index, block in enumerate(blocks):
        if index == 0 and CONTROL_BYTES.search(block, 0, 4096):
            raise ValueError(
                "it is binary, and in no known format: unpack it if it is an archive, name it "
                "*.graph if it is a binary graph, or give --encoding utf-16 if it is such text"
            )
        for match in re.finditer(rb"([^\r\n]*)(?:\r\n?|\n)", block):
            yield match[1].decode(errors="replace")


def _sample(blocks: Iterable[bytes], syntax: Syntax) -> tuple[list[tuple[int, str]], ...]:
    """The first comments and the first other lines, each with its number."""
    comments: list[tuple[int, str]] = []
    lines: list[tuple[int, str]] = []
    size = 0
    for number, text in enumerate(itertools.islice(_lines(blocks), MAX_LEADING_LINES), 1):
        if syntax.is_comment(text):
            comments.append((number, text.strip()[:4096]))
        elif text.strip(" \t,;"):
            lines.append((number, text))
            size += len(text)
            if len(lines) == SAMPLE_ROWS or size > 1 << 20:
                break
    return comments, lines


def _is_header(fields: list[str], options: ReadOptions, weak: bool) -> bool:
    if chosen := [str(name) for name in (options.source, options.target) if is_name(name)]:
        return all(find_name(name, fields) is not None for name in chosen)
    return named_ends(fields, weak) is not None


def _find_first_edge(
    rows: list[list[str]], width: int, options: ReadOptions
) -> tuple[int, list[str] | None, bool]:
    """The first edge's row, the header above it if there is one, and whether that is a guess."""
    if options.header is False:
        return 0, None, False
    positions = [
        int(end) for end in (options.source, options.target) if end is not None and not is_name(end)
    ]

    def has_numbers(fields: list[str]) -> bool:
        if len(fields) != width:
            return False
        ends = [fields[at] for at in positions if at < width] if positions else fields
        is_padded = len(fields) > 2 and sum(map(bool, fields)) == 1
        return any(map(NUMBER.fullmatch, ends)) and not is_padded

    def is_edge_of_numbers(fields: list[str]) -> bool:
        ends = positions if len(positions) == 2 else (0, 1)
        return all(0 <= at < len(fields) and NUMBER.fullmatch(fields[at]) for at in ends)

    def is_full(fields: list[str]) -> bool:
        return len(fields) == width and sum(map(bool, fields)) > 1

    # Rows above a header must not be edges: in a list of words, "from to" may well be one.
    full_rows = 0
    for row, fields in enumerate(rows[:MAX_TITLE_ROWS]):
        if is_full(fields) and is_edge_of_numbers(fields):
            break
        if _is_header(fields, options, weak=False) and len(fields) >= min(width, 2):
            return row + 1, fields, False
        full_rows += is_full(fields)
        if full_rows > 1:
            break

    first_full = next((row for row, fields in enumerate(rows) if is_full(fields)), 0)
    if options.header or _is_weak_header(rows, first_full, options):
        return first_full + 1, rows[first_full], False

    numeric = [
        row for row, fields in enumerate(rows) if is_full(fields) and is_edge_of_numbers(fields)
    ]
    if numeric and numeric[0] <= MAX_TITLE_ROWS and len(numeric) >= 0.6 * (len(rows) - numeric[0]):
        first = next((row for row, fields in enumerate(rows) if has_numbers(fields)), 0)
        if first and is_full(rows[first - 1]):
            return first, rows[first - 1], True
        return first, None, any(map(is_full, rows[:first]))
    first = next((row for row, fields in enumerate(rows) if len(fields) == width), 0)
    return first if first <= MAX_TITLE_ROWS else 0, None, False


def _is_weak_header(rows: list[list[str]], row: int, options: ReadOptions) -> bool:
    """A row such as node1,node2 is a header unless the ids below look like it."""
    if not _is_header(rows[row], options, weak=True):
        return False
    ends = named_ends(rows[row]) or ()

    def form(field: str) -> str:
        return (
            "letter"
            if len(field) == 1 and field.isalpha()
            else INTEGER.sub("", field)[:-1] or field
        )

    below = {form(fields[end]) for fields in rows[row + 1 :] for end in ends if end < len(fields)}
    return not any(form(rows[row][end]) in below for end in ends)


def _fit_header(header: list[str], width: int, line: int, is_guessed: bool) -> list[str]:
    while len(header) > width and not header[-1]:
        header = header[:-1]
    if len(header) != width and not is_guessed:
        raise ValueError(
            f"the header on line {line} has {len(header)} columns, but the rows have {width}: "
            "give every column a name"
        )
    return header
