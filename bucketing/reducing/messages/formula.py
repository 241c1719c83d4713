"""An elementwise formula over the arrays of one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...arrays.libraries import name_of
from ...arrays.protocols import Array


class Number:
    """An argument of the kernel. Equal numbers stay apart, so no value changes the formula."""

    def __init__(self, value: float) -> None:
        self.value = value


class Step(NamedTuple):
    """An operation on earlier steps, a `Number`, or the place and the array of an operand."""

    operation: str
    arguments: tuple[int, ...] = ()
    leaf: Any = None


class Formula:
    """The last step is the message, whose `shape` is that of one edge's. An operand's axes after
    its rows are the first of those, or have size 1."""

    def __init__(self, steps: Sequence[Step], shape: tuple[int, ...], dtype: Any) -> None:
        self.steps, self.shape, self.dtype = steps, shape, dtype

    @staticmethod
    def of(place: str, array: Array) -> Formula:
        return Formula([Step(place, (), array)], tuple(array.shape[1:]), array.dtype)

    @staticmethod
    def of_number(value: float) -> Formula:
        return Formula([Step("number", (), Number(value))], (), None)

    @staticmethod
    def apply(
        operation: str, arguments: Sequence[Formula], shape: tuple[int, ...], dtype: Any
    ) -> Formula:
        """What the arguments have in common is computed once."""
        steps = list(arguments[0].steps)
        results = [len(steps) - 1]
        for argument in arguments[1:]:
            positions: list[int] = []
            for name, earlier, leaf in argument.steps:
                step = Step(name, tuple([positions[at] for at in earlier]), leaf)
                positions.append(_position_of(step, steps))
            results.append(positions[-1])
        return Formula([*steps, Step(operation, tuple(results))], shape, dtype)

    @property
    def operands(self) -> list[Any]:
        return [step.leaf for step in self.steps if _is_operand(step)]

    @property
    def numbers(self) -> list[float]:
        return [step.leaf.value for step in self.steps if step.operation == "number"]

    @property
    def dtype_name(self) -> str:
        return name_of(self.dtype)

    @property
    def is_operand(self) -> bool:
        """Whether it is nothing but the rows of one array."""
        return len(self.steps) == 1 and tuple(self.steps[0].leaf.shape[1:]) == self.shape

    def as_weighted_rows(self) -> tuple[Formula, Any] | None:
        """The rows of one array, by source or by edge, and the weight of each edge or head that
        multiplies them, if any: the messages that order statistics read without building them."""
        first, *others = self.steps
        if len(others) == 2 and others[1][:2] == ("mul", (0, 1)):
            pairs = [(first, others[0]), (others[0], first)]
        else:
            pairs = [] if others else [(first, Step("edge"))]
        for (place, _, rows), (weights_place, _, weights) in pairs:
            has_places = place in ("source", "edge") and weights_place == "edge"
            if (
                has_places
                and tuple(rows.shape[1:]) == self.shape
                and _has_heads(weights, self.shape)
            ):
                return Formula([Step(place, (), rows)], self.shape, self.dtype), weights
        return None

    def times(self, weights: Array, dtype: Any) -> Formula:
        last = len(self.steps) - 1
        steps = [*self.steps, Step("edge", (), weights), Step("mul", (last, last + 1))]
        return Formula(steps, self.shape, dtype)

    def with_operands(
        self, change: Callable[[Any], Array], shape: tuple[int, ...] | None = None
    ) -> Formula:
        steps = [
            Step(step.operation, (), change(step.leaf)) if _is_operand(step) else step
            for step in self.steps
        ]
        return Formula(steps, self.shape if shape is None else shape, self.dtype)


def _has_heads(weights: Array | None, shape: tuple[int, ...]) -> bool:
    """Whether its axes are the first of `shape`, but for last ones of size 1."""
    heads = [] if weights is None else list(weights.shape[1:])
    while heads and heads[-1] == 1:
        heads.pop()
    return tuple(heads) == shape[: len(heads)]


def _is_operand(step: Step) -> bool:
    return not step.arguments and step.operation != "number"


def _position_of(step: Step, steps: list[Step]) -> int:
    """It is appended if it is new."""
    for position, (operation, arguments, leaf) in enumerate(steps):
        if operation == step.operation and arguments == step.arguments and leaf is step.leaf:
            return position
    steps.append(step)
    return len(steps) - 1
