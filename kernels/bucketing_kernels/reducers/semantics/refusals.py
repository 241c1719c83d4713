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
SHIFTS = (
    operator.lshift,
    operator.rshift,
    operator.ilshift,
    operator.irshift,
    np.left_shift,
    np.right_shift,
)


class TypedOperation(NamedTuple):
    function: object
    operands: list[NumbaType]
    result: NumbaType
    parameters: tuple[NumbaType, ...]
    """What the operands are converted to."""
    is_in_place: bool
    is_replaced: bool
    line: int


def refuse_wrong_values(functions: Iterable[Any]) -> None:
    """Raises `CompileError` for an operation in these compiled functions that could be wrong."""
    all_functions = list(functions)
    for function in all_functions:
        for compiled in function.overloads.values():
            if function.py_func.__code__ not in function.py_func.__globals__[REWRITTEN]:
                raise CompileError("this version of Numba skips our checks: install an older one")
            annotation = compiled.type_annotation
            for operation in _operations(annotation):
                if (reason := _why_refused(operation)) is not None:
                    raise CompileError(f"in line {operation.line}, {reason}")
            all_functions += set(_inner_functions(annotation)).difference(all_functions)


def _inner_functions(annotation: Any) -> Iterator[Any]:
    """Numba compiles a lambda apart if it is passed on."""
    for kind in annotation.typemap.values():
        if isinstance(kind, types.Dispatcher) and REWRITTEN in kind.dispatcher.py_func.__globals__:
            yield kind.dispatcher


def _operations(annotation: Any) -> Iterator[TypedOperation]:
    kinds = annotation.typemap
    for node, signature in annotation.calltypes.items():
        form = node.op if type(node).__name__ == "Expr" else type(node).__name__
        if form == "call":
            function = getattr(kinds[node.func.name], "typing_key", None)
            variables = [*node.args, *dict(node.kws).values()]
        elif form in ("binop", "inplace_binop"):
            function, variables = node.fn, [node.lhs, node.rhs]
        elif form in ("SetItem", "StaticSetItem"):
            index = node.index if form == "SetItem" else node.index_var or node.target
            function, variables = operator.setitem, [node.target, index, node.value]
        else:
            continue
        is_replaced = False
        if isinstance(function, Stub):
            function, is_replaced = function.original, True
        has_output = isinstance(function, np.ufunc) and len(variables) > function.nin
        yield TypedOperation(
            function,
            [kinds[variable.name] for variable in variables],
            signature.return_type,
            () if form == "call" and node.kws else signature.args,
            form == "inplace_binop" or has_output or function in IN_PLACE.values(),
            is_replaced,
            node.loc.line,
        )


def _cuts_a_float(operation: TypedOperation) -> bool:
    """As `range` or a list of whole numbers does in Numba. An array does so in NumPy too."""
    if operation.function is operator.setitem and isinstance(operation.operands[0], types.Array):
        return False
    return any(
        isinstance(operand, types.Float) and isinstance(parameter, WHOLE)
        for operand, parameter in zip(operation.operands, operation.parameters, strict=False)
    )


def _why_refused(operation: TypedOperation) -> str | None:
    function, operands = operation.function, operation.operands
    arrays = sum(isinstance(operand, types.Array) for operand in operands)
    known = [getattr(operand, "literal_value", None) for operand in operands]
    is_whole = isinstance(getattr(operation.result, "dtype", operation.result), WHOLE)
    called, count = function, len(operands)
    if function is map:
        called, count = getattr(operands[0], "typing_key", None), count - 1
    if (called, count) in REPLACEMENTS and not operation.is_replaced:
        return "a function such as pow or int is called through a variable: call it by its name"
    # In Numba, 2 ** i is 0 for a negative i and overflows from 63 on, so only hubs would show it.
    if function in POWERS and is_whole and known[0] not in (-1, 1) and known[1] not in range(64):
        return (
            "a power of whole numbers could overflow or be cut to 0: make its base a float, as in "
            "2.0 ** i"
        )
    if function in SHIFTS and (arrays or not operation.is_replaced) and known[1] not in range(64):
        return "a shift in NumPy could pass 64 bits: use a power of 2.0"
    if operation.is_in_place and arrays > 1:
        return "arrays that are changed in place could overlap: write a[:] = a + b for a += b"
    if _cuts_a_float(operation):
        return "a float would be cut to a whole number: begin a list with 0.0, or write int(...)"
    return None
