"""Decide from a file's first lines where its rows begin, and which columns are the ends."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...tables.columns import choose_ends, is_name, named_ends
from ..declarations import COMMENT_START, Declarations
from ..questions import AS_EDGE_INDEX, AS_MATRIX, ROWS_SHOWN, question
from ..read_options import ReadOptions
from .chunks import skip_lines
from .fitting import as_adjacency, as_delimited, as_metis, leading_marks
from .header import Fields, find_start, names_the_ends
from .id_kinds import SAVETXT, WHOLE_WITH_POINT
from .syntax import (
    BLANKS,
    INTEGER,
    NUMBER,
    TIGHT_COMMENT,
    Line,
    Syntax,
    comment_marks,
    find_syntax,
    starts_with_integers,
    usual_width,
)
from .table_shape import TableStart, check_shape

SAMPLE_ROWS = 200
SAMPLE_BYTES = 1 << 20
MAX_LEADING_LINES = 100_000
MAX_COLUMNS = 10_000
CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
WHOLE_FLOAT = re.compile(rf"{WHOLE_WITH_POINT}|{SAVETXT}")
PYTHON = re.compile(r"(def|class) \w+(\(|:$)|from [\w.]+ import ")
OTHER_FORMATS = re.compile(
    r"<[?!]|<(html|graphml|gexf)|nodedef>|[{\[]\s*(\"|\{|\[|$)|\*(vertices|network)"
    r"|(strict |di)?graph\b.*[{\[]$",
    re.IGNORECASE,
)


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
    is_first_row_like_others: bool
    """Whether one of its fields is a number, or occurs again in the first rows."""
    first_lines: list[Line]
    """From the first edge on, to show in a question."""
    titles: list[Line]
    leading_comments: list[Line]
    declared: Declarations
    separator: str
    """What separates the fields of the first edge, and so probably of all."""
    has_float_ids: bool
    """Whether the first ids are all whole numbers written as floats."""
    other_readings: dict[str, str]
    """Those that fit the first rows if their titles are none."""
    leading_marks: str
    """What begins the lines above the numbers, if those could be comments."""
    is_mostly_comments: bool
    """Whether comments that are shaped like edges go on among the rows, and outnumber them."""

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"line {line.number} was taken for a title" for line in self.titles[:3]]
        if self.width > 2:
            source, target = (self.header[end] if self.header else end for end in self.ends)
            notes.append(f"edges go from column {source!r} to column {target!r}")
        return tuple(notes)


def find_outline(chunks: Iterable[bytes], options: ReadOptions) -> Outline:
    """Raises `ValueError` if the first lines are damaged, or have several readings."""
    marks = comment_marks(options.comments)
    chunks, again = itertools.tee(chunks)
    comments, lines = sample_lines(chunks, marks)
    is_whole = len(lines) < SAMPLE_ROWS and sum(len(line.text) for line in lines) <= SAMPLE_BYTES
    syntax = find_syntax([line.text for line in lines], options.delimiter, marks)
    lines = [line for line in lines if syntax.is_row(line.text)] or lines
    rows = [syntax.split(line.text) for line in lines]
    if (width := usual_width(rows)) > MAX_COLUMNS:
        raise question(
            f"it has {width:,} columns, and the limit for rows that are edges is {MAX_COLUMNS:,}",
            (line.text for line in lines),
            AS_MATRIX | AS_EDGE_INDEX | as_adjacency(rows),
        )

    if width < 2:
        cause = "there is only one column, but an edge needs two ids"
        raise question(cause, (line.text for line in lines), as_delimited(lines))

    first, header, is_guessed = find_start(rows, width, options)
    edges, titles = rows[first:], lines[: first - (header is not None)]
    if titles and not edges:
        cause = f"it has no edge below line {lines[-1].number}, which was taken for the header"
        raise question(cause, (line.text for line in lines), {})
    skipped = lines[first].number - 1 if edges else lines[-1].number
    width = usual_width(edges) if edges else len(header or ())
    tight = [line for line in comments if TIGHT_COMMENT.match(line.text)]
    hidden = [line.number for line in tight if len(syntax.split(line.text)) == width]
    comments = [comment for comment in comments if comment.number <= skipped]
    if header is None and comments and options.header is None:  # SNAP names its columns so.
        names = syntax.split(comments[-1].text.lstrip(marks + " \t"))
        if len(names) == width and names_the_ends(names, options, weak=True):
            header, comments = names, comments[:-1]
    declared = Declarations.from_comments([line.text for line in comments])
    if not declared.is_konect:
        text = _first_bytes(skip_lines(again, skipped)) if width > 2 else b""
        check_shape(TableStart(lines, edges, header, width, is_whole, syntax, text), options)
    if header is not None and len(header) != width:
        header = _fit_header(header, edges, lines[first - 1].number, is_guessed, options)

    are_integers = 2 * sum(map(starts_with_integers, edges)) >= len(edges)
    has_names = header is not None and not all(map(INTEGER.fullmatch, header))
    named = header if has_names else None
    ends = choose_ends(named, width, options.source, options.target, are_integers)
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
        is_first_row_like_others=_is_like_the_others(edges),
        first_lines=[Line(line.number, line.text[:4096]) for line in lines[first:][:ROWS_SHOWN]],
        titles=titles,
        leading_comments=comments,
        declared=declared.for_columns(ends).with_sides(options, header, ends),
        separator="\t" if uses_tabs else syntax.delimiter,
        has_float_ids=has_float_ids,
        other_readings=as_adjacency(rows, is_whole) | as_metis(rows, is_whole) if titles else {},
        leading_marks=leading_marks(lines),
        is_mostly_comments=len(hidden) > len(edges) and hidden[-1] > lines[0].number,
    )


def _first_bytes(chunks: Iterator[bytes]) -> bytes:
    """Whole lines, up to about `SAMPLE_BYTES`."""
    text = bytearray()
    for chunk in chunks:
        text += chunk
        if 2 * len(text) > SAMPLE_BYTES:
            break
    return bytes(text)


def _is_like_the_others(edges: list[Fields]) -> bool:
    below = {field for fields in edges[1:] for field in fields if field}
    return any(NUMBER.fullmatch(field) or field in below for field in (edges[0] if edges else ()))


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    for index, chunk in enumerate(chunks):
        is_ours = chunk.startswith(COMMENT_START.encode())  # Its names may have any character.
        if index == 0 and not is_ours and CONTROL_BYTES.search(chunk, 0, 4096):
            raise ValueError(
                "it is binary, and in no known format: unpack it if it is an archive, name it "
                "*.graph if it is a binary graph, or give `encoding='utf-16'` for such text"
            )
        for line in io.TextIOWrapper(io.BytesIO(chunk), "utf-8", "replace"):
            yield line.removesuffix("\n")


def sample_lines(chunks: Iterable[bytes], marks: str) -> tuple[list[Line], list[Line]]:
    """The first comments, and the first other lines."""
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


def _fit_header(
    header: Fields, edges: list[Fields], line: int, is_guessed: bool, options: ReadOptions
) -> Fields:
    """A header with a name for each column, if only an empty one."""
    width = usual_width(edges)
    while len(header) > width and not header[-1]:
        header = header[:-1]
    if len(header) > width and not is_guessed:
        raise ValueError(
            f"the header on line {line} has {len(header)} columns, but the rows have {width}: "
            "remove the names that have no column"
        )
    ends = named_ends(header)
    if len(header) == width - 1 and _may_number_its_rows(edges, ends):
        if options.has_both_ends and not any(map(is_name, (options.source, options.target))):
            return [str(at) for at in range(width)]  # The names may belong to other columns.
        first, second = ends or (0, 1)
        raise question(
            f"the header on line {line} has {len(header)} columns, but the rows have {width}",
            (" ".join(fields) for fields in (header, *edges)),
            {
                "the last column has no name": f"`source={first}` and `target={second}`",
                "the first has none, as in R": f"`source={first + 1}` and `target={second + 1}`",
            },
        )
    return header + [""] * (width - len(header))


def _may_number_its_rows(edges: list[Fields], ends: tuple[int, int] | None) -> bool:
    """Not if the first column repeats, or if the ends would move from integers onto decimals."""
    rows = [fields for fields in edges if len(fields) == len(edges[0])]
    if len({fields[0] for fields in rows}) < len(rows) or not any(fields[-1] for fields in rows):
        return False
    if ends is None or max(ends) + 1 >= len(rows[0]):
        return True
    are_integers = all(INTEGER.fullmatch(fields[end]) for fields in rows for end in ends)
    moved = [fields[end + 1] for fields in rows for end in ends]
    return not (are_integers and any(NUMBER.fullmatch(field) and "." in field for field in moved))
