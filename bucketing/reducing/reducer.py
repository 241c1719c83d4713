"""Reducers: functions of one node's messages that run as kernels, on the CPU and on a GPU."""

from __future__ import annotations

import copy
import functools
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from bucketing_kernels.reducers.contract import Statistic

from ..arrays.libraries import on_device_of
from ..arrays.protocols import Array, ArrayT, Tree
from . import old_pickles
from .autodiff.binding import UserLoop
from .call_inputs import Inputs
from .connection import Connection, on_mailbox
from .messages.formula import Formula
from .messages.recording import Rows
from .messages.views import Message
from .operations import operations_for
from .trees import rebuild

PICKLE_VERSION = 1


class Reducer:
    """Pass it to `Schedule.reduce`, which fuses it with the gather, or call it on a mailbox.

    `bucketing.reducer` makes one from your own loop, and `bucketing.reducers` has the shipped ones.
    """

    def __init__(self, function: Callable[..., float]) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"a reducer must be a plain function, got {type(function).__name__}")
        functools.update_wrapper(self, function)
        self.function = function
        self.gradient_function: Callable[..., None] | None = None
        self.arguments = _checked_arguments(function.__defaults__ or ())
        self._original: Reducer | None = None

    def gradient(self, function: Callable[..., None]) -> Callable[..., None]:
        """Decorates `function(messages, slopes)`, which sets `slopes[i]`, zero at first, to the
        derivative of the result by the `i`th message in edge order. Returns it unchanged."""
        self.gradient_function = function
        return function

    def with_arguments(self, *arguments: float) -> Reducer:
        """A reducer that passes these numbers on, last, to the function and its gradient.

        Other values need no new compilation. Raises `TypeError` for a tensor, whose changes and
        gradient would be lost.
        """
        bound = copy.copy(self)
        bound.arguments = _checked_arguments(arguments)
        bound.gradient_function, bound._original = None, self  # It may get its gradient later.
        return bound

    def __call__(self, mailbox: ArrayT, lengths: Array | None = None) -> ArrayT:
        """Reduce `(nodes, degree, ...)` to `(nodes, ...)`, over the first `lengths` messages.

        Raises `ValueError` for degree zero, or for lengths outside 1 to `degree`.
        """

        def run(connection: Connection, formula: Formula) -> Array:
            return self._run(connection, formula, None, 0.0)

        with on_device_of(mailbox):
            return cast(
                ArrayT, on_mailbox(operations_for(mailbox, "mailbox"), run, mailbox, lengths)
            )

    def _run(
        self, connection: Connection, formula: Formula, weights: Array | None, fill: float
    ) -> Array:
        loop = UserLoop(self.function, self._gradient(), self.arguments)
        return connection.loop(loop, formula, weights, fill)

    def _gradient(self) -> Callable[..., None] | None:
        if self.gradient_function is None and self._original is not None:
            return self._original._gradient()
        return self.gradient_function

    def __repr__(self) -> str:
        return f"<reducer {self.function.__name__}{self.arguments or ''}>"

    def __copy__(self) -> Reducer:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: object) -> Reducer:
        return self

    def __getstate__(self) -> dict[str, Any]:
        function: Any = self.function
        name = f"{function.__module__}:{function.__qualname__}"
        if "<" not in name and isinstance(found := pkgutil.resolve_name(name), Reducer):
            # The function's own name now stands for a reducer, so pickle cannot find it there.
            function = name if found.function is function else function
        state = {"function": function, "gradient": self._gradient(), "arguments": self.arguments}
        return {"version": PICKLE_VERSION} | state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > PICKLE_VERSION:
            raise ValueError("a later release of bucketing pickled this reducer: upgrade")
        function = state["function"]
        found = pkgutil.resolve_name(function) if isinstance(function, str) else function
        Reducer.__init__(self, found.function if isinstance(found, Reducer) else found)
        self.gradient_function, self.arguments = state["gradient"], state["arguments"]


class ShippedReducer(Reducer):
    """One of `bucketing.reducers`. `make` is the function there that made it from its setting."""

    def __init__(self, name: str, doc: str, make: Callable[[Any], Reducer] | None = None) -> None:
        self.__name__, self.__doc__, self.__module__ = name, doc, "bucketing.reducers"
        self.make, self.arguments = make, ()

    def gradient(self, function: Callable[..., None]) -> Callable[..., None]:
        raise TypeError(f"{self} has its gradient already: write a reducer of your own")

    def with_arguments(self, *arguments: float) -> Reducer:
        if self.make is None:
            raise TypeError(f"{self} takes no arguments")
        return self.make(*arguments)

    def __repr__(self) -> str:
        setting = "".join(f"({argument})" for argument in self.arguments)
        return f"<reducer {self.__name__}{setting}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.__name__ if self.make is None else (self.make, self.arguments)


class StatisticReducer(ShippedReducer):
    def __init__(
        self, statistic: Statistic, doc: str, make: Callable[[Any], Reducer] | None = None
    ) -> None:
        super().__init__(statistic.kind, doc, make)
        self.statistic = statistic._replace(setting=float(statistic.setting))
        self.arguments = () if make is None else (statistic.setting,)

    def _run(
        self, connection: Connection, formula: Formula, weights: Array | None, fill: float
    ) -> Array:
        return connection.statistics([self.statistic], formula, weights, fill)[0]


class SoftmaxReducer(ShippedReducer):
    """It gives a value for each edge, so it goes with `group_apply`."""

    def __call__(self, mailbox: ArrayT, lengths: Array | None = None) -> ArrayT:
        return cast(ArrayT, super().__call__(mailbox, lengths).reshape(tuple(mailbox.shape)))

    def _run(
        self, connection: Connection, formula: Formula, weights: Array | None, fill: float
    ) -> Array:
        return connection.softmax(formula, weights)


def reducer(function: Callable[..., float]) -> Reducer:
    """Compile `function(messages)`, which gets one node's messages for one feature, in edge order,
    and returns a number. It may reorder or overwrite them. docs/reducers.md lists what it may use.

    It is compiled again when anything that it reads from outside changes, which `with_arguments`
    avoids. What Numba cannot compile raises `TypeError` at the first call.
    """
    return Reducer(function)


def run_reducers(
    reducers: list[Reducer], connection: Connection, inputs: Inputs, fill: float
) -> list[Tree]:
    """A result for each reducer, shaped like the values."""
    place = "edge" if inputs.gather is None else "source"
    messages = [
        array.current() if isinstance(array, Rows) else Formula.of(place, array)
        for array in inputs.arrays
    ]
    by_array = [
        reduce_message(reducers, connection, each, inputs.weights, fill) for each in messages
    ]
    return [rebuild(inputs.values, arrays) for arrays in zip(*by_array, strict=True)]


def reduce_message(
    reducers: list[Reducer],
    connection: Connection,
    message: Message,
    weights: Array | None = None,
    fill: float = 0.0,
) -> list[Array]:
    """A result for each reducer. The statistics share their passes."""
    statistics = [each.statistic for each in reducers if isinstance(each, StatisticReducer)]

    def run(formula: Formula, weights: Array | None) -> list[Array]:
        shared = connection.statistics(statistics, formula, weights, fill) if statistics else []
        return [
            shared.pop(0)
            if isinstance(reducer, StatisticReducer)
            else reducer._run(connection, formula, weights, fill)
            for reducer in reducers
        ]

    if isinstance(message, Formula):
        return run(message, weights)
    return connection.for_each_part(message, weights, run)


def plain_number(name: str, value: Any) -> Any:
    """A setting is read once. Raises `TypeError` for one that should get a gradient."""
    if type(value) is float or type(value) is int:
        return value
    if getattr(value, "requires_grad", False) or "Tracer" in type(value).__name__:
        raise TypeError(
            f"{name} is a fixed number, and would get no gradient: pass float({name}), or learn it "
            "in a function on the mailbox"
        )
    return value


def _checked_arguments(arguments: tuple[Any, ...]) -> tuple[float, ...]:
    for argument in arguments:
        if hasattr(argument, "shape") and not isinstance(argument, np.ndarray | np.generic):
            raise TypeError(
                f"a reducer's arguments are plain numbers, got {type(argument).__name__}: pass "
                "float(argument), or learn it in a function on the mailbox"
            )
    return arguments


_restore = old_pickles.restore_reducer
