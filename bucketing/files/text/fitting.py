"""Whether a reading fits the rows at hand. An error offers only those that do."""

import itertools
import re
from collections.abc import Sequence

from ..questions import AS_ADJACENCY, AS_METIS
from .syntax import BLANKS, INTEGER, NUMBER, Line, Syntax

Rows = Sequence[Sequence[str]]

COMMENT_LIKE = "<~/*!;@="
SEPARATOR = re.compile(r'[^\w\s."]+|\s')


def as_adjacency(rows: Rows, is_whole: bool = False) -> dict[str, str]:
    """`is_whole` says whether the file has no further rows."""
    rows = [filled for fields in rows if (filled := list(filter(None, fields)))]
    if rows and is_whole and as_metis(rows, is_whole):
        return {}
    seen, repeats = set(), 0
    for node, *neighbours in rows:
        repeats += node in seen or len(set(neighbours)) < len(neighbours)
        seen.add(node)
    below_titles = list(itertools.dropwhile(lambda row: not any(map(NUMBER.match, row)), rows))
    nodes = [row[0] for row in below_titles]
    neighbours = [field for row in below_titles for field in row[1:]]
    has_prose = _has_strays(nodes) or _has_strays(neighbours)
    return {} if has_prose or 2 * repeats > len(rows) else AS_ADJACENCY


def _has_strays(fields: list[str]) -> bool:
    """Whether words or weights stand among integers."""
    integers = sum(bool(INTEGER.fullmatch(field)) for field in fields)
    return integers < len(fields) < 2 * integers


def as_metis(rows: Rows, is_whole: bool) -> dict[str, str]:
    counts, *below = [list(filter(None, fields)) for fields in rows]
    if not 2 <= len(counts) <= 4 or not all(x.isdecimal() and len(x) < 19 for x in counts):
        return {}
    nodes, edges, listed = int(counts[0]), int(counts[1]), sum(map(len, below))
    has_weights = len(counts) > 2 and counts[2].strip("0")
    has_enough = listed >= 2 * edges or not is_whole
    return (
        AS_METIS
        if nodes >= len(below) and has_enough and (has_weights or listed <= 2 * edges)
        else {}
    )


def as_delimited(lines: Sequence[Line]) -> dict[str, str]:
    """The separator of rows that were taken for a single column, if most have it."""
    for mark in dict.fromkeys(SEPARATOR.findall(lines[-1].text.strip()[:200])):
        syntax = Syntax(BLANKS if mark.isspace() else mark)
        pairs = [line for line in lines if len(list(filter(None, syntax.split(line.text)))) > 1]
        if 2 * len(pairs) > len(lines):
            name = "space" if mark.isspace() else mark
            return {f"{name!r} separates the ids": f"`delimiter={name!r}`"}
    return {}


def leading_marks(lines: Sequence[Line]) -> str:
    """Those that begin the lines above rows of numbers, and so may mark comments."""
    starts = (line.text.lstrip()[:1] for line in lines)
    marks = list(itertools.takewhile(COMMENT_LIKE.__contains__, starts))
    rest = lines[len(marks) :] if marks else []
    are_numbers = rest and all(line.text.lstrip()[:1].isdecimal() for line in rest)
    return "".join(dict.fromkeys(marks)) if are_numbers else ""
