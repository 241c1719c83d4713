"""SIMD vectors in LLVM's language, with Python's operators.

A vector has a power of two of lanes, which LLVM spreads over the CPU's registers. One of a single
lane stands for any number of equal ones, so that what all features share is computed once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir

Value: TypeAlias = Any
Type: TypeAlias = Any
Builder: TypeAlias = Any

BIT, BYTE, SHORT, INT, LONG = map(ir.IntType, (1, 8, 16, 32, 64))
HALF, FLOAT, DOUBLE = ir.HalfType(), ir.FloatType(), ir.DoubleType()


def call(builder: Builder, name: str, result: Type, *arguments: Value) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def repeat(
    builder: Builder,
    initial: Sequence[Value],
    body: Callable[..., tuple[Value, Sequence[Value]]],
) -> Sequence[Value]:
    """A loop that runs at least once. From the loop's values, `body` gives whether to go on and
    their successors. The last of those are returned."""
    before, start = builder.block, builder.append_basic_block()
    builder.branch(start)
    builder.position_at_end(start)
    values = [builder.phi(value.type) for value in initial]
    goes_on, successors = body(*values)
    for value, first, successor in zip(values, initial, successors, strict=True):
        value.add_incoming(first, before)
        value.add_incoming(successor, builder.block)
    after = builder.append_basic_block()
    builder.cbranch(goes_on, start, after)
    builder.position_at_end(after)
    return successors


def count_to(builder: Builder, stop: int, body: Callable[[Value], None]) -> None:
    def turn(counter: Value) -> tuple[Value, list[Value]]:
        body(counter)
        successor = builder.add(counter, LONG(1))
        return builder.icmp_signed("<", successor, LONG(stop)), [successor]

    if stop == 1:
        body(LONG(0))
    else:
        repeat(builder, [LONG(0)], turn)


def choose(builder: Builder, condition: Value, *ways: Callable[[], Sequence[Value]]) -> list[Value]:
    """The values of the first way if the condition holds, and else of the second."""
    ends = []
    with builder.if_else(condition) as branches:
        for branch, way in zip(branches, ways, strict=True):
            with branch:
                ends.append((way(), builder.block))
    chosen = [builder.phi(value.type) for value in ends[0][0]]
    for values, block in ends:
        for phi, value in zip(chosen, values, strict=True):
            phi.add_incoming(value, block)
    return chosen


class Vector:
    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value
        self.lanes: int = value.type.count
        self.element: Type = value.type.element

    @classmethod
    def of(cls, builder: Builder, scalar: Value) -> Vector:
        undefined = ir.VectorType(scalar.type, 1)(ir.Undefined)
        return cls(builder, builder.insert_element(undefined, scalar, INT(0)))

    @classmethod
    def constant(cls, builder: Builder, element: Type, *numbers: float) -> Vector:
        return cls(builder, ir.VectorType(element, len(numbers))(list(numbers)))

    @property
    def is_float(self) -> bool:
        return not isinstance(self.element, ir.IntType)

    def like(self, other: Vector | float) -> Vector:
        return (
            other if isinstance(other, Vector) else self.constant(self.builder, self.element, other)
        )

    def spread(self, lanes: int) -> Vector:
        if self.lanes == lanes:
            return self
        zeros = ir.VectorType(INT, lanes)(None)
        return Vector(self.builder, self.builder.shuffle_vector(self.value, self.value, zeros))

    def pick(self, lanes: Sequence[int]) -> Vector:
        """Those beyond the last are zero."""
        chosen = ir.VectorType(INT, len(lanes))([min(lane, self.lanes) for lane in lanes])
        picked = self.builder.shuffle_vector(self.value, self.value.type(None), chosen)
        return Vector(self.builder, picked)

    def _aligned(self, *others: Vector | float) -> list[Value]:
        vectors = [self, *map(self.like, others)]
        lanes = max(vector.lanes for vector in vectors)
        return [vector.spread(lanes).value for vector in vectors]

    def instruction(self, name: str, *others: Vector | float) -> Vector:
        return Vector(self.builder, getattr(self.builder, name)(*self._aligned(*others)))

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        values = self._aligned(*others)
        name = f"{name}.v{values[0].type.count}{self.element.intrinsic_name}"
        return Vector(self.builder, call(self.builder, name, values[0].type, *values))

    def compare(self, symbol: str, other: Vector | float) -> Vector:
        builder = self.builder
        floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = floats if self.is_float else builder.icmp_signed
        return Vector(builder, compare(symbol, *self._aligned(other)))

    def convert(self, instruction: str, element: Type) -> Vector:
        target = ir.VectorType(element, self.lanes)
        return Vector(self.builder, getattr(self.builder, instruction)(self.value, target))

    def cast(self, element: Type) -> Vector:
        """The same numbers in another type. Booleans count as 0 and 1."""
        if element == self.element:
            return self
        if element == BIT:
            return self.compare("!=", 0)
        if self.is_float:
            is_wider = element == DOUBLE or self.element == HALF
            return self.convert("fpext" if is_wider else "fptrunc", element)
        if self.element == BIT:
            return where(self, self.constant(self.builder, element, 1), 0)
        return self.convert("sext" if isinstance(element, ir.IntType) else "sitofp", element)

    def bits(self) -> Vector:
        return self.convert("bitcast", LONG if self.element == DOUBLE else INT)

    def is_any(self) -> Value:
        whole = self.builder.bitcast(self.value, ir.IntType(self.lanes))
        return self.builder.icmp_unsigned("!=", whole, whole.type(0))

    def total(self) -> Vector:
        """The sum of the lanes, in one lane."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        return (self.pick(range(half)) + self.pick(range(half, self.lanes))).total()

    def __add__(self, other: Vector | float) -> Vector:
        return self.instruction("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self.instruction("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self.instruction("fmul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self.instruction("fdiv", other)

    def __neg__(self) -> Vector:
        return self.instruction("fneg")

    def __abs__(self) -> Vector:
        return self.intrinsic("llvm.fabs")

    def __lt__(self, other: Vector | float) -> Vector:
        return self.compare("<", other)

    def __gt__(self, other: Vector | float) -> Vector:
        return self.compare(">", other)

    def equals(self, other: Vector | float) -> Vector:
        return self.compare("==", other)

    def __and__(self, other: Vector | int) -> Vector:
        return self.instruction("and_", other)

    def __or__(self, other: Vector | int) -> Vector:
        return self.instruction("or_", other)

    def __invert__(self) -> Vector:
        return self.instruction("not_")

    def __lshift__(self, bits: int) -> Vector:
        return self.instruction("shl", bits)

    def __rshift__(self, bits: int) -> Vector:
        return self.instruction("ashr", bits)


def where(condition: Vector, if_true: Vector | float, if_false: Vector | float) -> Vector:
    """One of the two choices is a vector."""
    model = if_true if isinstance(if_true, Vector) else if_false
    assert isinstance(model, Vector)
    return condition.instruction("select", model.like(if_true), model.like(if_false))
