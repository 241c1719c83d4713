"""The library's errors and notes, for the command's users.

The library names an option as a Python caller writes it, between backticks: `source`, or
`header=False`. Here those become --source and --no-header.
"""

import ast
import dataclasses
import errno
import re
import shlex
import sys

from ..files.read_options import ReadOptions

OPTIONS = [field.name for field in dataclasses.fields(ReadOptions)]
OPTIONS += ["drop", "edge_ids", "memory", "out", "scheduler"]
KEYWORD = re.compile(rf"`({'|'.join(OPTIONS)})(?:=([^`]+))?`")

CHECK_THE_PATH = ": check the path"
REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: ": free some space, or write to another disk",
    errno.ENOENT: CHECK_THE_PATH,
    errno.EISDIR: CHECK_THE_PATH,
    errno.ENOTDIR: CHECK_THE_PATH,
}


def with_flags(message: str) -> str:
    return KEYWORD.sub(_flag, message)


def _flag(keyword: re.Match[str]) -> str:
    name, literal = keyword[1].replace("_", "-"), keyword[2]
    if literal is None or literal == "True":
        return f"--{name}"
    if literal == "False":
        return f"--no-{name}"
    try:
        return f"--{name} {shlex.quote(str(ast.literal_eval(literal)))}"
    except (SyntaxError, ValueError):  # It is quoted from the user's file.
        return keyword[0]


def print_notes(notes: tuple[str, ...]) -> None:
    for note in notes:
        print(f"Note: {with_flags(note)}", file=sys.stderr)


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror or error}{REMEDIES.get(error.errno, '')}"
    message = with_flags(str(error))
    if isinstance(error, MemoryError):
        return f"out of memory ({message}): schedule and group can work in parts, with --memory"
    return message
