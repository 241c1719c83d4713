"""How a user's function becomes part of a kernel, with all that it reads from outside."""

import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeAlias, cast

import numpy as np

Function: TypeAlias = Callable[..., Any]


class Same:
    """Equal only for the very same object, which it keeps alive so that its id is not reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def captured_values(function: Function) -> tuple[Hashable, ...]:
    """What the function and its helpers read from outside. Numba freezes it into the kernel, so a
    kernel is reused only while this stays the same."""
    return tuple(map(_snapshot, outer_values(function)))


def outer_values(function: Function) -> Iterator[object]:
    """The code of the function and of its helpers, and every other value that they name."""
    functions = [function]
    for called in functions:
        names = names_in(called.__code__)
        modules: set[types.ModuleType] = set()
        values = [called.__code__, called.__defaults__]
        values += [cell.cell_contents for cell in called.__closure__ or ()]
        values += [called.__globals__[name] for name in names if name in called.__globals__]
        for value in values:
            if isinstance(value, types.ModuleType):
                if value not in modules:  # As in config.RATE.
                    modules.add(value)
                    values += [vars(value)[name] for name in names if name in vars(value)]
            elif not _is_helper(value, function):
                yield value
            elif _plain(value) not in functions:
                functions.append(_plain(value))
            else:
                yield _plain(value).__code__


def names_in(code: types.CodeType) -> list[str]:
    """The globals and attributes that it may read, in its inner functions too."""
    inner = (names_in(item) for item in code.co_consts if isinstance(item, types.CodeType))
    return sorted(set(code.co_names).union(*inner))


def _snapshot(value: object) -> Hashable:
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, tuple):
        return type(value), *map(_snapshot, value)
    if isinstance(value, int | float | complex | str | bytes):
        return Same(type(value)), repr(value)  # 1 and 1.0 are equal, and so are 0.0 and -0.0.
    return Same(value)


def _is_helper(value: object, function: Function) -> bool:
    is_plain = isinstance(value, types.FunctionType) and value.__module__ == function.__module__
    return is_plain or hasattr(value, "py_func")


def _plain(helper: object) -> Function:
    """A helper may be compiled already, with old values or for another target."""
    return cast(Function, getattr(helper, "py_func", helper))


def compile_with_helpers(
    function: Function, jit: Callable[[Function], Any]
) -> tuple[Any, list[Any]]:
    """Compile `function`, the plain functions of its own module that it calls, and afresh the Numba
    functions that it calls. Returns the first, and a list of all."""
    compiled: dict[Function, Any] = {}

    def visit(called: Function) -> Any:
        if called not in compiled:
            scope, names = dict(called.__globals__), names_in(called.__code__)
            cells = tuple(types.CellType() for _ in called.__closure__ or ())
            copy = types.FunctionType(
                called.__code__, scope, called.__name__, called.__defaults__, cells
            )
            compiled[called] = jit(copy)
            for name in scope.keys() & names:
                scope[name] = convert(scope[name], names)
            for cell, original in zip(cells, called.__closure__ or (), strict=True):
                cell.cell_contents = convert(original.cell_contents, names)
        return compiled[called]

    def convert(value: object, names: list[str]) -> object:
        if _is_helper(value, function):
            return visit(_plain(value))
        if not isinstance(value, types.ModuleType):
            return value
        # As in utilities.helper(x). Each name is followed once, since modules hold each other.
        members = {
            name: convert(vars(value)[name], [other for other in names if other != name])
            for name in names
            if name in vars(value)
        }
        if all(member is vars(value)[name] for name, member in members.items()):
            return value
        stand_in = types.ModuleType(value.__name__)
        vars(stand_in).update(members)
        return stand_in

    outermost = visit(function)
    return outermost, list(compiled.values())
