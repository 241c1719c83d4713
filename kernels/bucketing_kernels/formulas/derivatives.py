"""The derivative of a program is other programs, so every order runs on the same kernels.

They read the arrays of the call that they differentiate, numbered in this order: its operands, its
outputs with the saved ones, and a change for each output (backward) or operand (forward).
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .expression import Expression
from .folds import FOLDS, Edge
from .operations import OPERATIONS
from .program import PROGRAMS_KEPT, Derived, Output, Program, working_dtype, write


class Wanted(NamedTuple):
    """A gradient. That of an operand read by edge comes in the operand's shape. Any other has the
    messages' inner shape, and a row for each node or source."""

    operand: int
    kept_axes: str
    dtype: str


class Pass(NamedTuple):
    program: Derived
    side: str
    gives: tuple[int, ...]
    """The operand (backward) or the output (forward) that each of its outputs belongs to."""


@functools.lru_cache(PROGRAMS_KEPT)
def backward(
    program: Program, changed: tuple[int, ...], wanted: tuple[Wanted, ...]
) -> tuple[Pass, ...]:
    """At most one pass by source and one by node, given the gradients of the `changed` outputs.
    An operand that none of them depends on is left out."""
    steps, first_change = program.expressions(), len(program.places) + len(program.outputs)
    changes: dict[int, Expression] = {}
    for at in changed:
        upstream = _operand(first_change + at)
        _add(changes, program.outputs[at].step, _through_fold(program, steps, at, upstream))
    for position, step in reversed(list(enumerate(program.steps))):
        if step.arguments and position in changes:
            slopes = _slopes(steps[position], changes[position])
            for argument, slope in zip(step.arguments, slopes, strict=True):
                _add(changes, argument, slope)

    gradients = {
        int(step.value): changes[position]
        for position, step in enumerate(program.steps)
        if step.operation == "operand" and position in changes
    }
    found = [each for each in wanted if each.operand in gradients]
    needed = {program.places[each.operand] for each in found}
    either_side = "source" if "source" in needed and "node" not in needed else "node"
    sides: dict[str, dict[int, tuple[Output, Expression]]] = {}
    for operand, kept_axes, dtype in found:
        place = program.places[operand]
        side = place if place in ("source", "node") else either_side
        output = Output(place, kept_axes, 0, dtype) if place == "edge" else _sum(side, dtype)
        sides.setdefault(side, {})[operand] = output, gradients[operand]
    places = [*program.places, *[output.place for output in program.outputs] * 2]
    return tuple(
        Pass(write(places, list(outputs.values())), side, tuple(outputs))
        for side, outputs in sides.items()
    )


@functools.lru_cache(PROGRAMS_KEPT)
def tables_read(program: Program, wanted: tuple[Wanted, ...]) -> frozenset[int]:
    """The arrays that any backward pass for these gradients may read."""
    passes = backward(program, program.differentiable, wanted)
    return frozenset(at for each in passes for at in each.program.operands)


@functools.lru_cache(PROGRAMS_KEPT)
def forward(program: Program, changed: tuple[int, ...]) -> tuple[Pass, ...]:
    """At most one pass, given the tangents of the `changed` operands."""
    steps, first_change = program.expressions(), len(program.places) + len(program.outputs)
    changes: dict[int, Expression] = {}
    for position, step in enumerate(program.steps):
        if step.operation == "operand" and step.value in changed:
            changes[position] = _operand(first_change + int(step.value))
        for at, argument in enumerate(step.arguments):
            if argument in changes:
                _add(changes, position, _slopes(steps[position], changes[argument])[at])

    tangents = {}
    for at, output in enumerate(program.outputs):
        if output.step in changes and at in program.differentiable:
            tangent = _through_fold(program, steps, at, changes[output.step])
            is_map = output.place == "edge"
            tangents[at] = output if is_map else _sum(output.place, output.dtype), tangent
    places = [*program.places, *[output.place for output in program.outputs], *program.places]
    derived = write(places, list(tangents.values()))
    return (Pass(derived, program.side, tuple(tangents)),) if tangents else ()


def _operand(number: int) -> Expression:
    return Expression("operand", value=number)


def _sum(side: str, dtype: str) -> Output:
    return Output(side, "sum", 0, dtype)


def _add(changes: dict[int, Expression], position: int, change: Expression | None) -> None:
    if change is not None:
        changes[position] = changes[position] + change if position in changes else change


def _slopes(result: Expression, change: Expression) -> Sequence[Expression | None]:
    slopes = OPERATIONS[result.operation].slopes
    return slopes(change, result, *result.arguments) if slopes else [None] * len(result.arguments)


def _through_fold(
    program: Program, steps: Sequence[Expression], at: int, change: Expression
) -> Expression:
    output = program.outputs[at]
    if output.place == "edge":
        return change
    first_output, slope = len(program.places), FOLDS[output.how].slope
    saved = {name: _operand(first_output + other) for name, other in program.saved[at].items()}
    setting = 0 if output.setting is None else steps[output.setting]
    edge = Edge(steps[output.step], Expression("id"), working_dtype(output.dtype), saved, setting)
    assert slope is not None
    return slope(change, edge)
