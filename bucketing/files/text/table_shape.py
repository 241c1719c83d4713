"""Whether the rows can only be edges, from column 0 to column 1. Otherwise the user is asked."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bucketing_kernels.ordering import Ids

from ...graph.nodes import distinct_ids
from ...tables.columns import usual_ends
from ..questions import (
    AS_CHOSEN_COLUMNS,
    AS_EDGE_INDEX,
    AS_MATRIX,
    question,
)
from ..read_options import ReadOptions
from .fields import plain_integers, split_fields
from .fitting import as_adjacency, as_metis
from .header import Fields
from .id_kinds import SAVETXT, WHOLE_WITH_POINT
from .syntax import INTEGER, NUMBER, Line, Syntax, count_columns, starts_with_integers

MAX_COLUMNS_COMPARED = 32
WHOLE_NUMBER = re.compile(rf"{INTEGER.pattern}|{WHOLE_WITH_POINT}|{SAVETXT}")
FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*")
IF_TWO_SIDES = "Add `two_mode=True` if the two ends are numbered apart, as users and items are."


class TableStart(NamedTuple):
    lines: Sequence[Line]
    """The first lines that are rows, titles and header included."""
    rows: Sequence[Fields]
    """Those of them that would be edges."""
    header: Fields | None
    width: int
    is_whole: bool
    """Whether the file has no further rows."""
    syntax: Syntax
    text: bytes
    """A larger sample, from the first edge on."""


def check_shape(table: TableStart, options: ReadOptions) -> None:
    """Raise a question unless the file has one reading, or the options choose one."""
    if options.has_both_ends or not table.rows or (table.header and usual_ends(table.header)):
        return
    may_be_other = options.format is None
    if may_be_other and table.header is None:
        _check_ragged(table)
    if table.width < 3:
        return
    layouts = _other_layouts(table) if may_be_other else {}
    if table.header and not all(map(INTEGER.fullmatch, table.header)):
        readings = AS_CHOSEN_COLUMNS | layouts if layouts else {}  # `choose_ends` lists the names.
    elif 2 * sum(map(starts_with_integers, table.rows)) < len(table.rows):
        readings = AS_CHOSEN_COLUMNS | layouts
    else:
        must_ask = _must_ask(table, layouts)
        rival = None if must_ask else _rival_ends(table)
        if not must_ask and rival is None:
            return
        has_weights = any(FRACTION.fullmatch(field) for row in table.rows for field in row[:2])
        readings = {} if has_weights and layouts else _as_ends(0, 1)
        readings |= (_as_ends(*rival) if rival else {}) | layouts
        if may_be_other and _are_integers(table.rows):
            readings |= as_adjacency(table.rows)
    if readings:
        cause = f"it is unclear which of the {table.width:,} columns are the ends of an edge"
        asked = question(cause, (line.text for line in table.lines), readings)
        raise ValueError(f"{asked}\n{IF_TWO_SIDES}")


def _as_ends(source: int, target: int) -> dict[str, str]:
    meaning = f"each row is an edge from column {source} to column {target}"
    return {meaning: f"`source={source}` and `target={target}`"}


def _are_integers(rows: Sequence[Fields]) -> bool:
    return all(INTEGER.fullmatch(field) for fields in rows for field in fields if field)


def _check_ragged(table: TableStart) -> None:
    """Rows of several lengths are an adjacency list, or edges of which one is damaged. A
    spreadsheet gives all rows one length, with empty cells."""
    is_padded = len({len(fields) for fields in table.rows}) == 1
    lengths = [sum(map(bool, fields)) if is_padded else len(fields) for fields in table.rows]
    are_integers = _are_integers(table.rows)
    is_ragged = len(set(lengths)) > (1 if are_integers else 2)
    if not is_ragged or max(lengths) < 3 or any("" in fields[:2] for fields in table.rows):
        return
    every_row = [table.syntax.split(line.text) for line in table.lines]
    readings = as_adjacency(every_row, table.is_whole) | as_metis(every_row, table.is_whole)
    shown = (line.text for line in table.lines)
    if is_padded:
        nodes = {fields[0] for fields in table.rows}
        if readings and (are_integers or any(nodes & set(fields[1:]) for fields in table.rows)):
            cause = "some rows end in empty cells, so they may be edges or lists of neighbours"
            raise question(cause, shown, readings | _as_ends(0, 1))
        return
    usual = Counter(lengths).most_common(1)[0][0]
    row = next(row for row, length in enumerate(lengths) if length != usual)
    line = table.lines[len(table.lines) - len(table.rows) + row]
    raise question(
        f"line {line.number} has {count_columns(lengths[row])} where others have {usual}: if each "
        "row is an edge, correct that line",
        shown,
        readings,
    )


def _other_layouts(table: TableStart) -> dict[str, str]:
    """A matrix may have labels in its first row and column."""
    rows = table.rows
    layouts: dict[str, str] = {}
    cells = [field for fields in rows[table.header is None :] for field in fields[1:] if field]
    is_about_square = abs(len(rows) - table.width) <= 1 or _may_go_on_to_a_square(table)
    if not cells or not all(map(NUMBER.fullmatch, cells)):
        return layouts
    zeros = sum(not field.strip("0.e+") for field in cells)
    if is_about_square or _are_bits(cells) or 2 * zeros > len(cells):
        layouts |= AS_MATRIX
    is_numbered = [field for field in rows[0] if field][:4] == ["0", "1", "2", "3"]
    has_two_rows = len(rows) == 2 or (len(rows) == 3 and is_numbered)
    if has_two_rows and table.is_whole and all(map(WHOLE_NUMBER.fullmatch, cells)):
        layouts |= AS_EDGE_INDEX
    return layouts


def _must_ask(table: TableStart, layouts: dict[str, str]) -> bool:
    """Some shapes are worth a question even where columns 0 and 1 look like the ends."""
    if AS_EDGE_INDEX.items() <= layouts.items() and _are_integers(table.rows):
        return True
    if not layouts:
        return False
    rows = table.rows
    is_numbered = list(rows[0]) == [str(at) for at in range(table.width)]
    filled = sum(map(bool, rows[0]))
    is_square = filled > 2 and len(rows) - is_numbered <= filled <= len(rows)
    cells = [field for fields in rows for field in fields if field]
    is_all_numbers = all(map(NUMBER.fullmatch, cells))
    return is_all_numbers and (
        is_square or _may_go_on_to_a_square(table) or (filled > 2 and _are_bits(cells))
    )


def _may_go_on_to_a_square(table: TableStart) -> bool:
    return not table.is_whole and table.width >= len(table.rows)


def _are_bits(cells: Sequence[str]) -> bool:
    return set(cells) <= {"0", "1"}


def _rival_ends(table: TableStart) -> tuple[int, int] | None:
    """Other columns of integers that overlap at least as much as columns 0 and 1, if any do."""
    distinct = _distinct_integers(table)

    def overlap(pair: tuple[int, int]) -> float:
        first, second = (distinct[column] for column in pair)
        either = len(distinct_ids((first, second)))
        return (len(first) + len(second) - either) / either

    others = [pair for pair in itertools.combinations(distinct, 2) if pair != (0, 1)]
    rival = max(others, key=overlap, default=None)
    usual = overlap((0, 1)) if 0 in distinct and 1 in distinct else 0
    return rival if rival and overlap(rival) > 0 and overlap(rival) >= usual else None


def _distinct_integers(table: TableStart) -> dict[int, Ids]:
    """For each column of integers. A typo is reported later, and must not hide its column."""
    columns, found = range(min(table.width, MAX_COLUMNS_COMPARED)), {}
    with contextlib.suppress(ValueError):
        rows = split_fields(table.text, table.syntax)
        starts = rows.starts[rows.lengths == table.width]
        for column in columns if len(starts) else ():
            if INTEGER.fullmatch(table.rows[0][column] if column < len(table.rows[0]) else ""):
                found[column] = plain_integers(rows.take(starts + column))
    distinct = {}
    for column in columns:
        if (ids := found.get(column)) is None:
            fields = [row[column] for row in table.rows if len(row) == table.width]
            integers = [field for field in fields if INTEGER.fullmatch(field) and len(field) < 19]
            if 2 * len(integers) <= len(fields):
                continue
            ids = np.array([int(field.strip('"')) for field in integers])
        distinct[column] = distinct_ids((ids,))
    return distinct
