"""What is refused once a user's function has its types.

It reads Numba's IR without defaults, so that a change in Numba fails here and lets nothing through.
"""

import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..contract import CompileError
from .replacements import REPLACEMENTS, WHOLE, NumbaType
from .rewriting import IN_PLACE, REWRITTEN, Stub

POWERS = (operator.pow, operator.ipow, pow, np.power)
SHIFTS = (operator.lshift, operator.rshift, operator.ilshift, operator.irshift)


class TypedOperation(NamedTuple):
    function: object
    operands: list[NumbaType]
    result: NumbaType
    is_in_place: bool
    is_replaced: bool
    line: int


def refuse_wrong_values(functions: Iterable[Any]) -> None:
    """Raises `CompileError` for an operation in these compiled functions that could be wrong."""
    for function in functions:
        for compiled in function.overloads.values():
            if function.py_func.__code__ not in function.py_func.__globals__[REWRITTEN]:
                raise CompileError("this version of Numba skips our checks: install an older one")
            for operation in _operations(compiled.type_annotation):
                if (reason := _why_refused(operation)) is not None:
                    raise CompileError(f"in line {operation.line}, {reason}")


def _operations(annotation: Any) -> Iterator[TypedOperation]:
    kinds = annotation.typemap
    for node, signature in annotation.calltypes.items():
        form = node.op if type(node).__name__ == "Expr" else None
        if form == "call" and isinstance(kinds[node.func.name], types.Function | types.NumberClass):
            function = getattr(kinds[node.func.name], "typing_key", None)
            variables = [*node.args, *dict(node.kws).values()]
        elif form in ("binop", "inplace_binop"):
            function, variables = node.fn, [node.lhs, node.rhs]
        else:
            continue
        is_replaced = False
        if isinstance(function, Stub):
            function, is_replaced = function.original, True
        has_output = isinstance(function, np.ufunc) and len(variables) > function.nin
        is_in_place = form == "inplace_binop" or has_output or function in IN_PLACE.values()
        operands = [kinds[variable.name] for variable in variables]
        result = signature.return_type
        yield TypedOperation(function, operands, result, is_in_place, is_replaced, node.loc.line)


def _why_refused(operation: TypedOperation) -> str | None:
    function, operands = operation.function, operation.operands
    arrays = sum(isinstance(operand, types.Array) for operand in operands)
    known = [getattr(operand, "literal_value", None) for operand in operands]
    is_whole = isinstance(getattr(operation.result, "dtype", operation.result), WHOLE)
    if (function, len(operands)) in REPLACEMENTS and not operation.is_replaced:
        return "a function such as pow or int is called through a variable: call it by its name"
    # In Numba, 2 ** i is 0 for a negative i and overflows from 63 on, so only hubs would show it.
    if function in POWERS and is_whole and known[0] not in (-1, 1) and known[1] not in range(64):
        return (
            "a power of whole numbers could overflow or be cut to 0: make its base a float, as in "
            "2.0 ** i"
        )
    if function in SHIFTS and arrays and known[1] not in range(64):
        return "a shift of arrays could pass 64 bits: use a power of 2.0"
    if operation.is_in_place and arrays > 1:
        return "arrays that are changed in place could overlap: write a[:] = a + b for a += b"
    return None
