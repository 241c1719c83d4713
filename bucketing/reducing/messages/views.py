"""Views of a message's inner axes, and messages that are joined from parts.

A view of an elementwise formula is the same formula on views of its operands. Axes are counted
without that of the edges. A function returns `None` for what cannot be expressed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ...arrays.protocols import Array
from ..operations import Operations, operations_for
from .formula import Formula

Shape: TypeAlias = tuple[int, ...]


class Joined:
    """Two or more parts of one type, side by side along an axis."""

    def __init__(self, parts: Sequence[Message], axis: int) -> None:
        self.parts, self.axis = parts, axis
        self.shape: Shape = _with(parts[0].shape, axis, sum([part.shape[axis] for part in parts]))
        self.dtype: Any = parts[0].dtype


class Reshaped:
    """A message in a shape that its operands cannot take, as when heads with one weight each are
    flattened. It is reshaped after it has been folded."""

    def __init__(self, inner: Formula | Joined, shape: Shape) -> None:
        self.inner, self.shape = inner, shape
        self.dtype: Any = inner.dtype


Message: TypeAlias = Formula | Joined | Reshaped


def formulas_in(message: Message) -> list[Formula]:
    if isinstance(message, Formula):
        return [message]
    parts = message.parts if isinstance(message, Joined) else [message.inner]
    return [formula for part in parts for formula in formulas_in(part)]


def map_formulas(message: Message, change: Callable[[Formula], Formula]) -> Any:
    """`change` keeps the shape."""
    if isinstance(message, Joined):
        return Joined([map_formulas(part, change) for part in message.parts], message.axis)
    if isinstance(message, Reshaped):
        return Reshaped(map_formulas(message.inner, change), message.shape)
    return change(message)


def evaluate_parts(
    operations: Operations, message: Message, evaluate: Callable[[Formula], list[Array]]
) -> list[Array]:
    """`evaluate` gives arrays whose rows have its formula's shape. These have the message's."""
    if isinstance(message, Formula):
        return evaluate(message)
    if isinstance(message, Reshaped):
        results = evaluate_parts(operations, message.inner, evaluate)
        return [result.reshape((result.shape[0], *message.shape)) for result in results]
    by_part = [evaluate_parts(operations, part, evaluate) for part in message.parts]
    return [operations.join(parts, 1 + message.axis) for parts in zip(*by_part, strict=True)]


def joined(parts: Sequence[Message | None], axis: int) -> Message | None:
    present = [part for part in parts if part is not None]
    if len(present) < len(parts):
        return None
    return present[0] if len(present) == 1 else Joined(present, axis)


def elementwise(
    arguments: Sequence[Message], shape: Shape, apply: Callable[[list[Formula], Shape], Formula]
) -> Message | None:
    """`apply` on the parts that lie at the same place. Each argument has as many axes as `shape`,
    or is a number."""
    for argument in arguments:
        if isinstance(argument, Reshaped):
            inner_shape = argument.inner.shape
            inner = [_in_shape(each, argument.shape, inner_shape) for each in arguments]
            present = [each for each in inner if each is not None]
            if len(present) < len(inner) or argument.shape != shape:
                return None
            result = elementwise(present, inner_shape, apply)
            return None if result is None else reshape(result, shape)
    for argument in arguments:
        if isinstance(argument, Joined):
            axis, start, parts = argument.axis, 0, []
            for part in argument.parts:
                stop = start + part.shape[axis]
                cut = [
                    narrow(each, axis, start, stop) if each.shape and each.shape[axis] > 1 else each
                    for each in arguments
                ]
                present = [each for each in cut if each is not None]
                if len(present) < len(cut):
                    return None
                parts.append(elementwise(present, _with(shape, axis, stop - start), apply))
                start = stop
            return joined(parts, axis)
    return apply([each for each in arguments if isinstance(each, Formula)], shape)


def _in_shape(message: Message, outer: Shape, inner: Shape) -> Message | None:
    """An argument that broadcasts to `outer`, as one that broadcasts to `inner`."""
    if not message.shape:
        return message
    expanded = message if message.shape == outer else expand(message, outer)
    result = None if expanded is None else reshape(expanded, inner)
    return None if isinstance(result, Reshaped) else result


def narrow(message: Message, axis: int, start: int, stop: int, step: int = 1) -> Message | None:
    """The range is within the axis, ascends, and is not empty."""
    if start == 0 and step == 1 and stop == message.shape[axis]:
        return message
    if isinstance(message, Reshaped):
        return None
    if isinstance(message, Formula):
        key = (*[slice(None)] * (1 + axis), slice(start, stop, step))
        return message.with_operands(
            lambda array: array[key] if _size(array, axis) > 1 else array,
            _with(message.shape, axis, (stop - start + step - 1) // step),
        )
    if axis != message.axis:
        return joined(
            [narrow(part, axis, start, stop, step) for part in message.parts], message.axis
        )
    parts = []
    for part in message.parts:
        size = part.shape[axis]
        first = start if start >= 0 else start % step
        if first < min(stop, size):
            parts.append(narrow(part, axis, first, min(stop, size), step))
        start, stop = start - size, stop - size
    return joined(parts, axis)


def permute(message: Message, axes: Sequence[int]) -> Message | None:
    if isinstance(message, Reshaped):
        return None
    if isinstance(message, Joined):
        return joined(
            [permute(part, axes) for part in message.parts], list(axes).index(message.axis)
        )

    def permute_operand(array: Array) -> Array:
        full = array.reshape((array.shape[0], *[_size(array, axis) for axis in range(len(axes))]))
        return operations_for(array, "an operand").permute(full, [0, *[1 + at for at in axes]])

    return message.with_operands(permute_operand, tuple([message.shape[at] for at in axes]))


def expand(message: Message, shape: Shape) -> Message | None:
    if isinstance(message, Formula):
        return Formula(message.steps, shape, message.dtype)
    if isinstance(message, Reshaped):
        return message if message.shape == shape else None
    axis = message.axis
    return joined(
        [expand(part, _with(shape, axis, part.shape[axis])) for part in message.parts], axis
    )


def reshape(message: Message, shape: Shape) -> Message:
    if message.shape == shape:
        return message
    if isinstance(message, Reshaped):
        return reshape(message.inner, shape)
    if isinstance(message, Joined):
        return _reshape_parts(message, shape) or Reshaped(message, shape)
    for operand in message.operands:
        if _operand_shape(operand, message.shape, shape) is None:
            return Reshaped(message, shape)

    def reshape_operand(array: Array) -> Array:
        sizes = _operand_shape(array, message.shape, shape)
        assert sizes is not None
        result: Array = array.reshape((array.shape[0], *sizes))
        return result

    return message.with_operands(reshape_operand, shape)


def _operand_shape(array: Array, old: Shape, new: Shape) -> list[int] | None:
    """Within each run of axes that are merged or split, it must have every axis or none."""
    sizes: list[int] = []
    axis, old_count, new_count, has_axes = 0, 1, 1, True
    for size in new:
        is_run_open, new_count = old_count > new_count, new_count * size
        while old_count < new_count:
            if old[axis] > 1:
                has_axis = _size(array, axis) > 1
                if is_run_open and has_axis != has_axes:
                    return None
                has_axes, is_run_open = has_axis, True
            axis, old_count = axis + 1, old_count * old[axis]
        sizes.append(size if has_axes else 1)
    return sizes


def _reshape_parts(message: Joined, shape: Shape) -> Message | None:
    """If some new axis begins where the joined one does, and no part ends within its rows."""
    before = math.prod(message.shape[: message.axis])
    for axis, size in enumerate(shape):
        if size > 1 and math.prod(shape[:axis]) == before:
            unit = math.prod(shape) // size
            counts = [math.prod(part.shape) for part in message.parts]
            if any(count % unit for count in counts):
                return None
            pairs = zip(message.parts, counts, strict=True)
            return Joined(
                [reshape(part, _with(shape, axis, count // unit)) for part, count in pairs], axis
            )
    return None


def _size(array: Array, axis: int) -> int:
    return array.shape[1 + axis] if 1 + axis < array.ndim else 1


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
