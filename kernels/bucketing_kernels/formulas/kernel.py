"""What a target generates code for: a program whose steps have types, and whose folds have become
one state. Every operation in it is spelled in the table, and gets arguments of its own type.

The leaves are `operand`, `number`, `constant` and `id`, and `cast` converts its argument. Merging
and finishing read the `earlier` and `later` state, and their `count` and `later_count` of messages.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .expression import Block, Expression, Step, apply, constant, linearize
from .folds import FOLDS, Accumulator, Edge
from .operations import OPERATIONS
from .program import PROGRAMS_KEPT, Program, working_dtype

WEAK = "weak"
"""The type of a plain number, which takes that of the array that it meets."""
INTEGERS = ("int32", "int64")


class Table(NamedTuple):
    """An operand or an output."""

    place: str
    dtype: str
    spacing: str
    """Of the features: "dense", "strided", or "none" if they share one value."""
    summed_axes: tuple[int, ...] = ()
    """Those that an output by edge adds up."""


class Kernel(NamedTuple):
    operands: tuple[Table, ...]
    maps: tuple[Table, ...]
    """The outputs with a row for each edge."""
    folds: tuple[Table, ...]
    number_count: int
    axes: int
    """Of a message. The last has the features."""
    index_dtype: str
    side: str
    read: Block
    """One edge's value for each map, and then its state."""
    merge: Block
    finish: Block
    """A value for each fold."""

    @property
    def state_dtypes(self) -> list[str]:
        return [self.merge.steps[at].dtype for at in self.merge.results]


@functools.lru_cache(PROGRAMS_KEPT)
def lower(
    program: Program, dtypes: tuple[str, ...], index_dtype: str
) -> tuple[Block, Block, Block]:
    """The `read`, `merge` and `finish` of a program with operands of these types."""

    def typed_step(step: Step, arguments: list[Expression]) -> Expression:
        if step.operation != "operand":
            return _typed(Expression(step.operation, arguments, step.value), index_dtype)
        dtype = dtypes[int(step.value)]
        dtype = working_dtype(dtype) if "float" in dtype else dtype
        return Expression("operand", (), step.value, dtype)

    results = tuple(output.step for output in program.outputs)
    messages = Block(tuple(program.steps), results).run(typed_step)
    mapped, finished = [], []
    begun: list[Expression] = []
    merged: list[Expression] = []
    states: dict[tuple[Accumulator, int, str], list[Expression]] = {}
    for output, message in zip(program.outputs, messages, strict=True):
        is_ids = output.dtype == "index"
        dtype = working_dtype(message.dtype if is_ids else output.dtype)
        if output.place == "edge":
            mapped.append(_cast(message, dtype))
            continue
        accumulator, finish, *_ = FOLDS[output.how]
        if accumulator is None or finish is None:
            continue
        counts = [
            apply(dtype, Expression(name, dtype="int64")) for name in ("count", "later_count")
        ]
        if (key := (accumulator, output.step, dtype)) not in states:
            edge = Edge(_cast(message, dtype), Expression("id"), dtype)
            parts = [_typed(part, index_dtype) for part in accumulator.begin(edge)]
            states[key], later = (
                [Expression(name, (), at, part.dtype) for at, part in enumerate(parts, len(begun))]
                for name in ("earlier", "later")
            )
            begun += parts
            merged += [_typed(part) for part in accumulator.merge(states[key], later, *counts)]
        finished.append(_typed(finish(counts[0], *states[key])))

    live = _live_parts(finished, merged)
    read = linearize([*mapped, *(begun[at] for at in live)])
    merge = linearize([merged[at] for at in live])
    return read, _renumbered(merge, live), _renumbered(linearize(finished), live)


def _live_parts(finished: Sequence[Expression], merged: Sequence[Expression]) -> list[int]:
    """Those parts of the state that the results depend on."""
    live: list[int] = []
    while True:
        steps = linearize([*finished, *(merged[at] for at in live)]).steps
        found = sorted({int(step.value) for step in steps if _is_state(step)})
        if found == live:
            return live
        live = found


def _is_state(step: Step) -> bool:
    return step.operation in ("earlier", "later")


def _renumbered(block: Block, live: list[int]) -> Block:
    steps = (
        step._replace(value=live.index(int(step.value))) if _is_state(step) else step
        for step in block.steps
    )
    return Block(tuple(steps), block.results)


def _typed(expression: Expression, index_dtype: str = "") -> Expression:
    """The same value from spelled operations, each with a type."""
    name = expression.operation
    if expression.dtype:
        return expression
    if not expression.arguments:
        return Expression(name, (), expression.value, index_dtype if name == "id" else WEAK)
    operation = OPERATIONS[name]
    arguments = [_typed(argument, index_dtype) for argument in expression.arguments]
    if operation.definition is not None:
        return _typed(operation.definition(*arguments))
    if name == operation.dtype:
        return _cast(arguments[0], name)
    conditions, others = arguments[: operation.conditions], arguments[operation.conditions :]
    dtype = _common_dtype({argument.dtype for argument in others})
    arguments = [_cast(each, "bool") for each in conditions]
    arguments += [_cast(each, dtype) for each in others]
    return Expression(name, arguments, 0, operation.dtype or dtype)


def _common_dtype(dtypes: set[str]) -> str:
    if dtypes and dtypes <= set(INTEGERS):
        return max(dtypes)
    return next((dtype for dtype in ("float64", "float32") if dtype in dtypes), WEAK)


def _cast(expression: Expression, dtype: str) -> Expression:
    if expression.dtype == dtype:
        return expression
    if expression.operation == "constant" and expression.dtype == WEAK:
        return constant(expression.value, dtype)
    if expression.operation == "where" and expression.dtype == WEAK:  # Spares wide float64.
        condition, *choices = expression.arguments
        return Expression("where", [condition, *(_cast(each, dtype) for each in choices)], 0, dtype)
    return Expression("cast", [expression], 0, dtype)
