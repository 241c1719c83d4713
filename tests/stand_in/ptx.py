"""Split the text of a PTX module into functions, declarations and statements."""

import math
import re
from typing import NamedTuple

COMMENTS_AND_LINE_NUMBERS = re.compile(r"//.*|^[ \t]*\.(?:loc|file)\s.*", re.MULTILINE)
FUNCTION = re.compile(
    r"\.(?:entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*"
    r"(?:\((?P<parameters>[^)]*)\))?(?P<directives>[^{;]*)(?P<opening>[{;])"
)
MODULE_VARIABLE = re.compile(r"^(?:\.\w+\s+)*?(\.(?:global|const|shared)\s[^;]*);", re.MULTILINE)
VARIABLE = re.compile(
    r"\.(?P<space>\w+)\s+(?:\.align\s+\d+\s+)?\.[bsuf](?P<bits>\d+)\s+"
    r"(?:\.ptr\s*(?:\.global\s*)?\.align\s+\d+\s+)?(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?"
    r"\s*(?:=\s*\{?(?P<values>[^}]*)\}?)?"
)
STATEMENT = re.compile(r"\s*([{}]|[\w$]+:|[^;]+;)")
OPERAND = re.compile(r"[{(\[][^})\]]*[})\]]|[^\s,]+")


class PtxError(Exception):
    """The text holds something that the stand-in does not know."""


class Variable(NamedTuple):
    name: str
    space: str
    size: int
    """It is 0 for dynamic shared memory."""
    initial: bytes


class Function(NamedTuple):
    results: list[Variable]
    parameters: list[Variable]
    max_threads: int
    body: str

    def statements(self):
        """Braces, labels with their colon, and the rest with their semicolon."""
        return STATEMENT.findall(self.body)


class Module:
    def __init__(self, text):
        text = COMMENTS_AND_LINE_NUMBERS.sub("", text)
        self.functions, outside, position = {}, [], 0
        while header := FUNCTION.search(text, position):
            outside.append(text[position : header.start()])
            position = header.end()
            if header["opening"] == "{":
                position = _end_of_block(text, position)
                self.functions[header["name"]] = _function(header, text[header.end() : position])
        declarations = MODULE_VARIABLE.findall("\n".join([*outside, text[position:]]))
        self.variables = {variable.name: variable for variable in map(parse_variable, declarations)}


def _end_of_block(text, start):
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise PtxError("a function has no end")


def _function(header, body):
    results, parameters = (
        [parse_variable(text) for text in (header[name] or "").split(",") if text.strip()]
        for name in ("results", "parameters")
    )
    limit = re.search(r"\.maxntid\s+([\d, ]+)", header["directives"])
    max_threads = math.prod(map(int, limit[1].split(","))) if limit else 1024
    return Function(results, parameters, max_threads, body)


def parse_variable(text):
    found = VARIABLE.fullmatch(text.strip())
    if not found:
        raise PtxError(f"unknown declaration {text.strip()}")
    width = int(found["bits"]) // 8
    values = found["values"].split(",") if found["values"] else []
    initial = b"".join(parse_number(value).to_bytes(8, "little")[:width] for value in values)
    count = 1 if found["count"] is None else int(found["count"] or 0)
    return Variable(found["name"], found["space"], width * count, initial)


def parse_number(text):
    """Its 64 bits. PTX writes a float as 0f or 0d, and then its bits."""
    text = text.strip()
    try:
        return int(text[2:], 16) if text[:2] in ("0f", "0d") else int(text.rstrip("U"), 0) % 2**64
    except ValueError:
        raise PtxError(f"unknown operand {text}") from None


def split_operands(text):
    """A vector, an address or a list in parentheses stays whole."""
    return OPERAND.findall(text)
