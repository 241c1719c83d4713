"""A Python file as its syntax tree."""

from ...computation.syntax_trees import ast_graph
from ..input_file import InputFile
from ..read_options import Reading, ReadOptions

MAX_SOURCE_BYTES = 1 << 25  # Parsing takes hundreds of times as much memory.


def read_python(file: InputFile, options: ReadOptions) -> Reading:
    with file.plain_path() as path:
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise ValueError(
                f"it is over the limit of {MAX_SOURCE_BYTES:,} bytes of source: cut it into modules"
            )
        code = path.read_bytes()
    try:
        return Reading(ast_graph(code, identifiers=options.identifiers))
    except SyntaxError as error:
        place = f"line {error.lineno}" if error.lineno else "it"
        raise ValueError(f"{place} is not valid Python ({error.msg}): correct it") from None
