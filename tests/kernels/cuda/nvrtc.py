"""Compile a program as CuPy would, which needs no GPU."""

import io
import re
from typing import NamedTuple


class Resources(NamedTuple):
    stack_bytes: int
    spill_bytes: int
    registers: int
    shared_bytes: int


def compile_report(program, architecture):
    """What each kernel uses."""
    from cuda.core import Program, ProgramOptions

    options = ProgramOptions(
        arch=architecture,
        std="c++17",
        device_int128=True,
        ftz=True,
        define_macro=[(name, str(value)) for name, value in program.macros],
        ptxas_options="-v",
        no_cache=True,
    )
    log = io.StringIO()
    Program(program.source(), "c++", options).compile("cubin", logs=log)
    assert "warning" not in log.getvalue(), log.getvalue()
    pattern = (
        r"entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
        r".*?Used (\d+) registers(?:[^\n]*?(\d+) bytes smem)?"
    )
    found = re.findall(pattern, log.getvalue(), re.DOTALL)
    return {name: Resources(*(int(text or 0) for text in numbers)) for name, *numbers in found}
