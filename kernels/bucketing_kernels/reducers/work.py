"""What a reducer kernel is given, and how a Python function becomes part of one."""

import pickle
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ordering import Array


class Rows(NamedTuple):
    """Consecutive rows of a schedule, and the slots that their mailboxes cover."""

    first: int
    stop: int
    first_slot: int
    stop_slot: int
    widest: int


class Work(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[float, ...]
    is_trusted: bool
    """Whether the function is known never to raise or to index out of range."""
    batches: Callable[[int], Sequence[Rows]]
    """Cuts all rows into batches of at most that many slots, or of one row."""
    values: Array
    """Contiguous, with shape `(rows, features)`."""
    gather: Array | None
    nodes: Array
    edges: Array
    starts: Array
    lengths: Array
    upstream: Array | None
    """The gradient of the result, if `function` is a reducer's gradient."""
    out: Array
    """A row for each node or, with `upstream`, for each edge."""


class FaultError(Exception):
    """The function raised, or indexed out of range, on one row and feature."""

    def __init__(self, row: int, feature: int) -> None:
        super().__init__(row, feature)
        self.row, self.feature = row, feature


class CompileError(Exception):
    pass


def _is_helper(value: Any, function: Any) -> bool:
    is_plain = isinstance(value, types.FunctionType) and value.__module__ == function.__module__
    return is_plain or hasattr(value, "py_func")


def _names(code: types.CodeType) -> list[str]:
    """The globals and attributes that it may read, in its inner functions too."""
    inner = (_names(item) for item in code.co_consts if isinstance(item, types.CodeType))
    return sorted(set(code.co_names).union(*inner))


def captured_values(function: Any) -> tuple[Any, ...]:
    """What the function and its helpers read from outside. Numba freezes it into the kernel, so a
    kernel is reused only while this stays the same."""
    functions, found = [function], []
    for own in functions:
        names, modules = _names(own.__code__), set()
        values = [cell.cell_contents for cell in own.__closure__ or ()]
        values += [own.__globals__[name] for name in names if name in own.__globals__]
        for value in values:
            if isinstance(value, types.ModuleType) and value not in modules:  # As in config.RATE.
                modules.add(value)
                values += [vars(value)[name] for name in names if name in vars(value)]
            elif _is_helper(value, function):
                value = getattr(value, "py_func", value)
                functions += [value] * (value not in functions)
                found.append(value)
            elif isinstance(value, np.ndarray):
                found.append((value.shape, value.dtype, value.tobytes()))
            elif isinstance(value, int | float | tuple | np.generic):
                found.append(pickle.dumps(value))
    return tuple(found)


def compile_with_helpers(function: Any, jit: Callable[[Any], Any]) -> Any:
    """Compile `function`, and the plain Python functions of its own module that it calls."""
    compiled: dict[Any, Any] = {}

    def visit(value: Any) -> Any:
        value = getattr(value, "py_func", value)  # Compiled already, perhaps for another target.
        if value not in compiled:
            scope, cells = (
                dict(value.__globals__),
                [types.CellType() for _ in value.__closure__ or ()],
            )
            copy = types.FunctionType(
                value.__code__, scope, value.__name__, value.__defaults__, tuple(cells)
            )
            compiled[value] = jit(copy)
            for name in scope.keys() & _names(value.__code__):
                scope[name] = convert(scope[name])
            for cell, original in zip(cells, value.__closure__ or (), strict=True):
                cell.cell_contents = convert(original.cell_contents)
        return compiled[value]

    def convert(value: Any) -> Any:
        return visit(value) if _is_helper(value, function) else value

    return visit(function)
