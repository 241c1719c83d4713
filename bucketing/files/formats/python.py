"""A Python file as its syntax tree."""

from ...computation.syntax_trees import ast_graph
from ..input_file import InputFile
from ..read_options import Reading, ReadOptions

MAX_SOURCE_BYTES = 1 << 25  # Parsing takes hundreds of times as much memory.


def read_python(file: InputFile, options: ReadOptions) -> Reading:
    code = file.read_all(MAX_SOURCE_BYTES, "cut the source into modules")
    try:
        return Reading(ast_graph(code, identifiers=options.identifiers))
    except SyntaxError as error:
        place = f"line {error.lineno}" if error.lineno else "it"
        raise ValueError(f"{place} is not valid Python ({error.msg}): correct it") from None
