"""A program: a formula, and the outputs that one pass over the edges makes of it.

It travels as text, which a torch operator can hold and an exported model stores:

    source edge mul:0,1 number -> node:sum:2:float32 node:quantile:2:float32:3

Before the arrow are the steps, which are numbered from 0. A *place* reads the next operand: by the
edge's `source`, by its `node`, by the `edge` itself, or the only row of one that is `shared`.
`number` reads the next number, `id` is the edge's, and `constant:0.5` is that. Any other step is an
operation on earlier ones.

An output is `place:how:step:dtype`, and then the step of its setting if it has one. At `node` or
`source`, `how` is a fold. At `edge` it has a 1 for each inner axis that stays, and a 0 for each
that is summed but kept with size one; further axes are summed and dropped.

Only names from our tables, and numbers that were parsed, get from this text into generated code.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .expression import Block, Expression, Step, linearize
from .folds import FOLDS
from .operations import OPERATIONS

PLACES = ("source", "node", "edge", "shared")
FLOATS = ("float16", "bfloat16", "float32", "float64")
PROGRAMS_KEPT = 1024


def working_dtype(dtype: str) -> str:
    """Half precision is computed in float32."""
    return "float64" if dtype == "float64" else "float32"


class Output(NamedTuple):
    place: str
    how: str
    step: int
    dtype: str
    """A float's name, or "index" for the type of the layout."""
    setting: int | None = None

    def __str__(self) -> str:
        return ":".join(str(field) for field in self if field is not None)

    def inner_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """For messages of this inner shape."""
        if self.place == "edge":
            return tuple(shape[axis] if kept == "1" else 1 for axis, kept in enumerate(self.how))
        return () if self.how == "degree" else tuple(shape)


class Program:
    """With `saves`, its outputs are followed by those that their slopes read."""

    def __init__(self, text: str, saves: bool) -> None:
        self.text = text
        self.steps: list[Step] = []
        self.places: list[str] = []
        """That of each operand."""
        self.number_count = 0
        steps, _, outputs = text.partition("->")
        for word in steps.split():
            self.steps.append(self._read_step(*word.split(":")))
        self.outputs = [self._read_output(*word.split(":")) for word in outputs.split()]
        self.asked = len(self.outputs)
        self.saved: list[dict[str, int]] = [{} for _ in self.outputs]
        """For each output, the positions of those that its slope reads."""
        if saves:
            self._add_saved_outputs()
        self.differentiable = tuple(
            at
            for at, output in enumerate(self.outputs)
            if output.place == "edge" or FOLDS[output.how].slope is not None
        )
        folds = {output.how for output in self.outputs if output.place != "edge"}
        self.has_folds = bool(folds)
        self.filled = [
            at
            for at, output in enumerate(self.outputs[: self.asked])
            if output.place != "edge" and output.how not in ("top", "sumexp")
        ]
        """The outputs whose rows without edges are read. The others are read only by edges."""
        self.degrees_at = next((each["degree"] for each in self.saved if "degree" in each), None)
        """The position of the degrees among the outputs."""
        self.has_order_statistics = any(FOLDS[name].is_order_statistic for name in folds)
        sides = {output.place for output in self.outputs} - {"edge"}
        (self.side,) = sides or {"node"}
        """The end by which the edges are walked."""

    def _read_step(self, name: str, arguments: str = "") -> Step:
        if name in PLACES:
            self.places.append(name)
            return Step("operand", value=len(self.places) - 1)
        if name == "number":
            self.number_count += 1
            return Step(name, value=self.number_count - 1)
        if name == "constant":
            return Step(name, value=float(arguments))
        if name == "id":
            return Step(name)
        positions = tuple(map(int, arguments.split(",")))
        self._require(name in OPERATIONS and OPERATIONS[name].arity == len(positions), name)
        return Step(name, positions)

    def _read_output(
        self, place: str, how: str, step: str, dtype: str, setting: str = ""
    ) -> Output:
        is_known = set(how) <= {"0", "1"} if place == "edge" else how in FOLDS
        self._require(is_known and place in PLACES[:3] and dtype in FLOATS, how)
        return Output(place, how, int(step), dtype, int(setting) if setting else None)

    def _require(self, is_known: bool, word: str) -> None:
        if not is_known:
            raise ValueError(
                f"cannot run {word!r} in the formula {self.text!r}: if a later release of "
                "bucketing exported it, upgrade"
            )

    def _add_saved_outputs(self) -> None:
        # Results are not saved themselves, since users may change them. They never get `top`.
        positions: dict[object, int] = {
            (output.how, (output.step, output.dtype)): at
            for at, output in enumerate(self.outputs)
            if output.how == "top"
        }
        for at, output in enumerate(self.outputs[: self.asked]):
            if output.place == "edge":
                continue
            for name in FOLDS[output.how].saves:
                dtype = "index" if FOLDS[name].gives_ids else working_dtype(output.dtype)
                # Each selection writes arrays of its own.
                owner = (output.step, dtype) if FOLDS[name].accumulator else at
                key = name if name == "degree" else (name, owner)
                if key not in positions:
                    positions[key] = len(self.outputs)
                    self.outputs.append(Output(output.place, name, output.step, dtype))
                    self.saved.append(self.saved[at])
                self.saved[at][name] = positions[key]

    def expressions(self) -> list[Expression]:
        """One for each step."""
        return Block(tuple(self.steps), tuple(range(len(self.steps)))).run(
            lambda step, arguments: Expression(step.operation, arguments, step.value)
        )


parse = functools.lru_cache(PROGRAMS_KEPT)(Program)


class Derived(NamedTuple):
    """A program that was made from expressions."""

    text: str
    operands: tuple[int, ...]
    """The `value` that each operand had in the expressions."""
    numbers: tuple[int, ...]


def write(places: Sequence[str], outputs: Sequence[tuple[Output, Expression]]) -> Derived:
    """The text that gives each output its expression. `places` are those of all operands."""
    block = linearize([expression for _, expression in outputs])
    words = []
    for step in block.steps:
        if step.operation == "operand":
            words.append(places[int(step.value)])
        elif step.operation == "constant":
            words.append(f"constant:{step.value!r}")
        else:
            words.append(f"{step.operation}:{','.join(map(str, step.arguments))}".rstrip(":"))
    words.append("->")
    for (output, _), position in zip(outputs, block.results, strict=True):
        words.append(str(output._replace(step=position)))
    operands, numbers = (
        tuple(int(step.value) for step in block.steps if step.operation == name)
        for name in ("operand", "number")
    )
    return Derived(" ".join(words), operands, numbers)
