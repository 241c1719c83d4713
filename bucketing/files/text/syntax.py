"""How one file separates its fields and marks its comments, line by line.

This reads the first lines and finds an error's line. `parsing` applies the same rules to whole
chunks at once.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...tables.columns import named_ends

BLANKS = " "
DELIMITERS = ("\t", ";", ",", "|", BLANKS)  # On a tie the earlier wins: "1;2;0,5" has three fields.
DOUBLE_COLON = "::"  # Only between integers, since names such as IPv6 addresses hold it too.
UNIT_SEPARATOR = "\x1f"
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": BLANKS, "comma": ",", "semicolon": ";"}
COMMENT_MARKS = "#%"
INTEGER = re.compile(r'"?[-+]?[0-9]+"?')
NUMBER = re.compile(r'"?[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?"?')
SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!")
TIGHT_COMMENT = re.compile(r"\s*[#%][\w¡¿]")
"""One without a blank after its mark, which may be a name."""
REMARK_MARKS = "#{"
REMARK = re.compile(rf"[ \t][{REMARK_MARKS}].*")


class Line(NamedTuple):
    number: int
    text: str


class Syntax(NamedTuple):
    delimiter: str
    """`BLANKS` stands for any run of spaces and tabs."""
    comments: str = COMMENT_MARKS
    remarks: str = ""
    """`REMARK_MARKS` if a row may end in a `# comment`, or in NetworkX's `{attributes}`."""

    @property
    def has_quotes(self) -> bool:
        return self.delimiter in (",", ";")

    def with_one_byte(self, chunk: bytes) -> tuple[bytes, "Syntax"]:
        """Parsers split at single bytes, so a longer delimiter is first replaced by one."""
        delimiter = self.delimiter.encode()
        if len(delimiter) == 1:
            return chunk, self
        chunk = chunk.replace(delimiter, UNIT_SEPARATOR.encode())
        return chunk, self._replace(delimiter=UNIT_SEPARATOR)

    def is_comment(self, line: str) -> bool:
        return line.lstrip(" \t").startswith(tuple(self.comments))

    def is_row(self, line: str) -> bool:
        return bool(line.strip(" \t" + self.delimiter)) and not self.is_comment(line)

    def split(self, line: str, strict: bool = False) -> list[str]:
        """With `strict`, a quote that is left open raises `csv.Error`."""
        if self.delimiter == BLANKS:
            line = line.strip(" \t")
            return re.split("[ \t]+", REMARK.sub("", line).rstrip(" \t") if self.remarks else line)
        fields = line.split(self.delimiter)
        if self.has_quotes and '"' in line and len(line) <= csv.field_size_limit():
            fields = next(
                csv.reader([line + "\n"], delimiter=self.delimiter, skipinitialspace=True)
            )
            if strict and fields[-1].endswith("\n"):
                raise csv.Error
        return [field.strip() for field in fields]


def words_of(line: str) -> list[str]:
    """For a line that may have any separator, such as a title or a damaged edge."""
    return re.findall(r'[^\s,;|"]+', line)


def count_columns(count: int) -> str:
    return "1 column" if count == 1 else f"{count} columns"


def starts_with_integers(fields: Sequence[str]) -> bool:
    return len(fields) >= 2 and all(INTEGER.fullmatch(field) for field in fields[:2])


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The most frequent number of fields. On a tie, one that can hold an edge, and the later."""
    widths = Counter(len(fields) for fields in reversed(rows))
    return max(widths, key=lambda width: (width > 1, widths[width]))


def comment_marks(comments: str | None) -> str:
    """From the option `comments`."""
    marks = COMMENT_MARKS if comments is None else "".join(comments.split())
    if not marks.isascii():
        raise ValueError(f"`comments` takes ASCII marks, got {marks!r}")
    return marks


def chosen_delimiter(delimiter: str) -> str:
    """From the option `delimiter`. Blanks around a field never count, so ", " is a comma."""
    chosen = DELIMITER_NAMES.get(delimiter.lower(), delimiter)
    if len(chosen) > 1:
        chosen = chosen.strip(" \t") or BLANKS
    if not chosen or re.search(r'[^\W_]|["\r\n]', chosen):
        raise ValueError(
            f"`delimiter` must be marks such as ';' or '::', 'tab' or 'space', got {delimiter!r}"
        )
    return chosen


def find_syntax(lines: Sequence[str], delimiter: str | None, comments: str) -> Syntax:
    """`lines` are neither comments nor blank."""
    if delimiter is not None:
        return Syntax(chosen_delimiter(delimiter), comments)
    if 2 * sum(starts_with_integers(line.split(DOUBLE_COLON, 2)) for line in lines) >= len(lines):
        return Syntax(DOUBLE_COLON, comments)

    def evidence(syntax: Syntax) -> tuple[bool, bool, bool, bool, float]:
        rows = [syntax.split(line) for line in lines if syntax.is_row(line)] or [[]]
        width = usual_width(rows)
        return (
            len(rows[0]) == width and named_ends(rows[0], weak=False) is not None,
            2 * sum(map(starts_with_integers, rows)) >= len(rows),
            2 * sum(len(fields) > 1 for fields in rows) >= len(rows),
            syntax.delimiter != BLANKS,  # Names have spaces in them more often than commas.
            round(sum(len(fields) == width for fields in rows) / len(rows), 1),
        )

    text = "".join(lines)
    occurring = "\t" + text  # The tab also stands for a single column.
    if "\t" in text:
        occurring += BLANKS
    best = max((Syntax(mark, comments) for mark in DELIMITERS if mark in occurring), key=evidence)
    if best.delimiter in ("\t", BLANKS):
        # Among numbers, tabs and spaces mean the same, and people mix them.
        numeric = Syntax(BLANKS, comments, REMARK_MARKS)
        rows = [numeric.split(line) for line in lines]
        numbers = [fields for fields in rows if all(map(NUMBER.fullmatch, fields))]
        is_tidy = best.delimiter == "\t" and all("\t" in line for line in lines[1:])
        is_tidy = is_tidy and len({len(best.split(line)) for line in lines[1:]}) <= 1
        if 2 * len(numbers) >= len(rows) and not is_tidy:
            return numeric
    return best
