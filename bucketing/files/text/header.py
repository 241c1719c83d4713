"""Tell a file's title and header from its first edge."""

from collections.abc import Callable
from typing import NamedTuple

from ...tables.columns import find_name, is_name, named_ends, usual_ends
from ..read_options import ReadOptions
from .syntax import INTEGER, NUMBER

MAX_TITLE_ROWS = 20
MOSTLY = 0.6

Fields = list[str]


class Start(NamedTuple):
    first_edge: int
    """Its place among the rows. Those above it, the header apart, are titles."""
    header: Fields | None = None
    is_guessed: bool = False
    """Whether the only sign that a row is no edge is that it is text above numbers."""


def names_the_ends(fields: Fields, options: ReadOptions, weak: bool = False) -> bool:
    if chosen := [str(name) for name in (options.source, options.target) if is_name(name)]:
        return all(find_name(name, fields) is not None for name in chosen)
    return named_ends(fields, weak) is not None


def find_start(rows: list[Fields], width: int, options: ReadOptions) -> Start:
    """`width` is the usual number of fields. The surest sign is tried first."""
    if options.header is False:
        return Start(0)
    sample = _Sample(rows, width, options)
    return (
        sample.after_named_header()
        or sample.after_first_full_row()
        or sample.at_numbers()
        or sample.at_usual_width()
    )


class _Sample:
    def __init__(self, rows: list[Fields], width: int, options: ReadOptions) -> None:
        self.rows, self.width, self.options = rows, width, options
        chosen = (options.source, options.target)
        self.positions = [int(end) for end in chosen if end is not None and not is_name(end)]

    def after_named_header(self) -> Start | None:
        """Rows above it must not be edges: in a list of words, "from to" may well be one."""
        full_rows = 0
        for row, fields in enumerate(self.rows[:MAX_TITLE_ROWS]):
            if full_rows > 1 or self.is_edge_of_numbers(fields):
                break
            is_above_numbers = any(map(self.is_edge_of_numbers, self.rows[row + 1 : row + 2]))
            if names_the_ends(fields, self.options, weak=is_above_numbers) and len(fields) > 1:
                return Start(row + 1, fields)
            if self.names_columns_of_numbers(row):
                return Start(row + 1, fields)
            full_rows += self.is_full(fields)
        return None

    def names_columns_of_numbers(self, row: int) -> bool:
        """As `date|Forum.id|Tag.id` does."""
        ends, below = usual_ends(self.rows[row]), self.rows[row + 1 : row + 2]
        if ends is None or not below or len(below[0]) != len(self.rows[row]):
            return False
        return all(NUMBER.fullmatch(below[0][end]) for end in ends)

    def after_first_full_row(self) -> Start | None:
        row = self.first(self.is_full)
        if self.options.header or self.is_weak_header(row):
            return Start(row + 1, self.rows[row])
        return None

    def at_numbers(self) -> Start | None:
        rows = self.rows
        numeric = [row for row, fields in enumerate(rows) if self.is_edge_of_numbers(fields)]
        if not numeric or numeric[0] > MAX_TITLE_ROWS:
            return None
        if len(numeric) < MOSTLY * (len(rows) - numeric[0]):
            return None
        first = self.first(self.has_a_number)  # Perhaps an edge with a typo.
        header = rows[first - 1] if first and self.is_full(rows[first - 1]) else None
        return Start(first, header, is_guessed=any(map(self.is_full, rows[:first])))

    def at_usual_width(self) -> Start:
        first = self.first(lambda fields: len(fields) == self.width)
        return Start(first if first <= MAX_TITLE_ROWS else 0)

    def first(self, condition: Callable[[Fields], bool]) -> int:
        return next((row for row, fields in enumerate(self.rows) if condition(fields)), 0)

    def is_full(self, fields: Fields) -> bool:
        """A spreadsheet pads a title to the usual width, but with empty fields."""
        return len(fields) == self.width and sum(map(bool, fields)) > 1

    def is_edge_of_numbers(self, fields: Fields) -> bool:
        ends = self.positions if len(self.positions) == 2 else (0, 1)
        return self.is_full(fields) and all(
            0 <= at < self.width and NUMBER.fullmatch(fields[at]) for at in ends
        )

    def has_a_number(self, fields: Fields) -> bool:
        if not (self.is_full(fields) or len(fields) == self.width == 2):
            return False
        columns = [at for at in self.positions or range(self.width) if 0 <= at < self.width]
        return any(NUMBER.fullmatch(fields[at]) for at in columns)

    def is_weak_header(self, row: int) -> bool:
        """A row such as node1,node2 is a header unless the ids below look like it."""
        header = self.rows[row]
        if not names_the_ends(header, self.options, weak=True):
            return False
        ends, below = named_ends(header) or (), self.rows[row + 1 :]
        stems = {_stem(fields[end]) for fields in below for end in ends if end < len(fields)}
        return not any(_stem(header[end]) in stems for end in ends)


def _stem(field: str) -> str:
    """What a series of ids has in common, such as user1, user2 or nodeA, nodeB or a, b."""
    if len(field) == 1 and field.isalpha():
        return "letter"
    return INTEGER.sub("", field)[:-1] or field
