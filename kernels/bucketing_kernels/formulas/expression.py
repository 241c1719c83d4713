"""Elementwise expressions: as graphs to write rules with, and as lists of steps to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

Value = TypeVar("Value")


class Expression:
    """An operation on other expressions, or a leaf, whose `value` is its constant or its number.

    It has a `dtype` once it is part of a kernel.
    """

    __slots__ = ("arguments", "dtype", "operation", "value")

    def __init__(
        self,
        operation: str,
        arguments: Sequence[Expression] = (),
        value: float = 0,
        dtype: str = "",
    ) -> None:
        self.operation, self.arguments, self.value, self.dtype = operation, arguments, value, dtype

    def __add__(self, other: Term) -> Expression:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Expression:
        return apply("add", other, self)

    def __sub__(self, other: Term) -> Expression:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Expression:
        return apply("sub", other, self)

    def __mul__(self, other: Term) -> Expression:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Expression:
        return apply("mul", other, self)

    def __truediv__(self, other: Term) -> Expression:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Expression:
        return apply("div", other, self)

    def __neg__(self) -> Expression:
        return apply("neg", self)

    def __lt__(self, other: Term) -> Expression:
        return apply("lt", self, other)

    def __le__(self, other: Term) -> Expression:
        return apply("le", self, other)

    def __gt__(self, other: Term) -> Expression:
        return apply("gt", self, other)

    def __ge__(self, other: Term) -> Expression:
        return apply("ge", self, other)

    def __and__(self, other: Expression) -> Expression:
        return apply("logical_and", self, other)

    def __or__(self, other: Expression) -> Expression:
        return apply("logical_or", self, other)

    def __invert__(self) -> Expression:
        return apply("logical_not", self)


Term: TypeAlias = Expression | float


def constant(value: float, dtype: str = "") -> Expression:
    return Expression("constant", (), float(value), dtype)


def apply(operation: str, *terms: Term) -> Expression:
    arguments = [term if isinstance(term, Expression) else constant(term) for term in terms]
    return Expression(operation, arguments)


def where(condition: Expression, if_true: Term, if_false: Term) -> Expression:
    return apply("where", condition, if_true, if_false)


def equal(one: Term, other: Term) -> Expression:
    return apply("eq", one, other)


def is_nan(number: Expression) -> Expression:
    return apply("ne", number, number)


def exp(number: Expression) -> Expression:
    return apply("exp", number)


class Step(NamedTuple):
    """An `Expression` whose arguments are the positions of earlier steps."""

    operation: str
    arguments: tuple[int, ...] = ()
    value: float = 0
    dtype: str = ""


class Block(NamedTuple):
    """Steps, each of which is needed and occurs once, and the positions of the results."""

    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def run(self, compute: Callable[[Step, list[Value]], Value]) -> list[Value]:
        """The results, where `compute` gives a step's value from those of its arguments."""
        values: list[Value] = []
        for step in self.steps:
            values.append(compute(step, [values[at] for at in step.arguments]))
        return [values[at] for at in self.results]


def linearize(results: Sequence[Expression]) -> Block:
    steps: list[Step] = []
    positions: dict[Expression, int] = {}
    known: dict[object, int] = {}
    waiting = list(reversed(results))  # A derivative may be too deep for recursion.
    while waiting:
        expression = waiting[-1]
        if missing := [each for each in expression.arguments if each not in positions]:
            waiting += reversed(missing)
            continue
        arguments = tuple(positions[each] for each in waiting.pop().arguments)
        step = Step(expression.operation, arguments, expression.value, expression.dtype)
        key = step._replace(value=0), repr(step.value)  # -0.0 is not 0.0, and NaN is NaN.
        if key not in known:
            known[key] = len(steps)
            steps.append(step)
        positions[expression] = known[key]
    return Block(tuple(steps), tuple(positions[result] for result in results))
