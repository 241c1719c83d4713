"""Decide from a file's first lines where its rows begin, and which columns are the ends."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...tables.columns import choose_ends
from ..declarations import COMMENT_START, Declarations
from ..read_options import ReadOptions
from .header import Fields, find_start, names_the_ends
from .id_kinds import SAVETXT, WHOLE_WITH_POINT
from .syntax import BLANKS, COMMENT_MARKS, Syntax, find_syntax, starts_with_integers, usual_width

SAMPLE_ROWS = 200
SAMPLE_BYTES = 1 << 20
MAX_LEADING_LINES = 100_000
MAX_COLUMNS = 10_000
CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
WHOLE_FLOAT = re.compile(rf"{WHOLE_WITH_POINT}|{SAVETXT}")
PYTHON = re.compile(r"(def|class) \w+(\(|:$)|from [\w.]+ import ")
OTHER_FORMATS = re.compile(
    r"<[?!]|<(html|graphml|gexf)|[{\[]\s*(\"|\{|\[|$)|\*(vertices|network)"
    r"|(strict |di)?graph\b.*[{\[]$|version https://git-lfs",
    re.IGNORECASE,
)


class Line(NamedTuple):
    number: int
    text: str


@dataclass(frozen=True)
class Outline:
    syntax: Syntax
    skipped_lines: int
    """Comments, title and header: all that comes before the first edge."""
    width: int
    ends: tuple[int, int]
    header: Fields | None
    is_header_guessed: bool
    """Whether the only sign of a header is that it is text above numbers."""
    titles: list[Line]
    leading_comments: list[Line]
    declared: Declarations
    separator: str
    """What separates the fields of the first edge, and so probably of all."""
    has_float_ids: bool
    """Whether the first ids are all whole numbers written as floats."""

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"line {line.number} was taken for a title" for line in self.titles[:3]]
        if self.width > 2:
            source, target = (self.header[end] if self.header else end for end in self.ends)
            notes.append(f"edges go from column {source!r} to column {target!r}")
        return tuple(notes)


def find_outline(chunks: Iterable[bytes], options: ReadOptions) -> Outline:
    marks = COMMENT_MARKS if options.comments is None else "".join(options.comments.split())
    comments, lines = _sample(chunks, marks)
    syntax = find_syntax([line.text for line in lines], options.delimiter, marks)
    lines = [line for line in lines if syntax.is_row(line.text)] or lines
    rows = [syntax.split(line.text) for line in lines]
    if (width := usual_width(rows)) > MAX_COLUMNS:
        raise ValueError(
            f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}: is it a matrix?"
        )

    first, header, is_guessed = find_start(rows, width, options)
    edges, titles = rows[first:], lines[: first - (header is not None)]
    skipped = lines[first].number - 1 if edges else lines[-1].number
    comments = [comment for comment in comments if comment.number <= skipped]
    width = usual_width(edges) if edges else len(header or ())
    if header is not None:
        header = _fit_header(header, width, lines[first - 1].number, is_guessed)
    elif comments and options.header is None:  # SNAP names its columns in a comment.
        names = syntax.split(comments[-1].text.lstrip(marks + " \t"))
        if len(names) == width and names_the_ends(names, options):
            header, comments = names, comments[:-1]

    are_integers = 2 * sum(map(starts_with_integers, edges)) >= len(edges)
    ends = choose_ends(header, width, options.source, options.target, are_integers)
    uses_tabs = syntax.delimiter == BLANKS and bool(edges) and "\t" in lines[first].text
    has_float_ids = bool(edges) and all(
        len(fields) == width and WHOLE_FLOAT.fullmatch(fields[end])
        for fields in edges
        for end in ends
    )
    return Outline(
        syntax=syntax,
        skipped_lines=skipped,
        width=width,
        ends=ends,
        header=header,
        is_header_guessed=is_guessed,
        titles=titles,
        leading_comments=comments,
        declared=Declarations.from_comments([line.text for line in comments]).for_columns(ends),
        separator="\t" if uses_tabs else syntax.delimiter,
        has_float_ids=has_float_ids,
    )


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    for index, chunk in enumerate(chunks):
        is_ours = chunk.startswith(COMMENT_START.encode())  # Its names may have any character.
        if index == 0 and not is_ours and CONTROL_BYTES.search(chunk, 0, 4096):
            raise ValueError(
                "it is binary, and in no known format: unpack it if it is an archive, name it "
                "*.graph if it is a binary graph, or give `encoding='utf-16'` for such text"
            )
        for match in re.finditer(rb"([^\r\n]*)(?:\r\n?|\n)", chunk):
            yield match[1].decode(errors="replace")


def _sample(chunks: Iterable[bytes], marks: str) -> tuple[list[Line], list[Line]]:
    """The first comments, and the first other lines."""
    if not marks.isascii():
        raise ValueError(f"`comments` takes ASCII marks, got {marks!r}")
    comments, lines, size, syntax = [], [], 0, Syntax(",", marks)
    for number, text in enumerate(itertools.islice(_lines(chunks), MAX_LEADING_LINES), 1):
        if syntax.is_comment(text):
            comments.append(Line(number, text.strip()[:4096]))
        elif text.strip(" \t,;"):
            lines.append(Line(number, text))
            size += len(text)
            if len(lines) == SAMPLE_ROWS or size > SAMPLE_BYTES:
                break
    if not lines:
        raise ValueError(
            "it has no edges, only comments or blank lines: if ids begin with # or %, "
            "give `comments=''`"
        )
    if PYTHON.match(lines[0].text):
        raise ValueError(f"line {lines[0].number} is Python: give the source as a file named *.py")
    if OTHER_FORMATS.match(lines[0].text.strip()):
        raise ValueError(
            f"line {lines[0].number} begins {lines[0].text[:30]!r}, as a web page, XML, JSON or a "
            "graph language does: download the data itself, or export an edge list as CSV"
        )
    return comments, lines


def _fit_header(header: Fields, width: int, line: int, is_guessed: bool) -> Fields:
    while len(header) > width and not header[-1]:
        header = header[:-1]
    if len(header) != width and not is_guessed:
        raise ValueError(
            f"the header on line {line} has {len(header)} columns, but the rows have {width}: "
            "give every column a name"
        )
    return header
