"""A program fitted to the shapes and strides of a call's arrays. Calls that differ only in their
addresses, their numbers and their graph share a plan."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .folds import FOLDS
from .kernel import Kernel, Table, lower
from .program import PROGRAMS_KEPT, Program

ITEM_BYTES = {
    "bool": 1,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "int32": 4,
    "int64": 8,
}
HEADER = ("nodes", "starts", "edges", "rows", "slots", "others", "result_rows", "scratch", "fill")
"""The first words of a job: the layout, the other end of each slot, the rows of a fold, memory
that the target uses in its own way, and the value for rows without edges."""


@functools.cache
def dtype_name(dtype: object) -> str:
    """Of any library's type. NumPy has no bfloat16, so there it travels as uint16."""
    name = str(dtype).removeprefix("torch.")
    return "bfloat16" if name == "uint16" else name


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype("uint16" if name == "bfloat16" else name)


class Result(NamedTuple):
    is_by_edge: bool
    inner_shape: tuple[int, ...]
    dtype: str


class Plan:
    """Each operand is described by its type, its inner shape and its strides in bytes. Its axes are
    the first of `shape`, and have that size or 1."""

    def __init__(
        self,
        program: Program,
        shape: tuple[int, ...],
        index_dtype: object,
        *operands: tuple[object, tuple[int, ...], tuple[int, ...]],
    ) -> None:
        index_name, dtypes = dtype_name(index_dtype), [dtype_name(each[0]) for each in operands]
        self.results = [
            Result(
                output.place == "edge",
                output.inner_shape(shape),
                index_name if output.dtype == "index" else output.dtype,
            )
            for output in program.outputs
        ]
        maps = [at for at, result in enumerate(self.results) if result.is_by_edge]
        folds = [
            at
            for at, output in enumerate(program.outputs)
            if at not in maps and FOLDS[output.how].accumulator
        ]
        self.written = maps + folds
        """The outputs that the kernel writes, in the order of its tables."""

        places = [*program.places, *(program.outputs[at].place for at in self.written)]
        strides = [_broadcast_strides(*operand[1:], shape) for operand in operands]
        for at in self.written:
            _, inner_shape, dtype = self.results[at]
            dtypes.append(dtype)
            strides.append(_broadcast_strides(inner_shape, _dense(inner_shape, dtype), shape))
        self.sizes, self.strides = _merge_axes(shape, strides)
        """Few axes that cover a message, and each table's strides along its rows and those."""
        self.features = math.prod(shape)
        self.is_empty, self.has_float16 = self.features == 0, "float16" in dtypes
        tables = []
        for at, (place, dtype, by_axis) in enumerate(
            zip(places, dtypes, self.strides, strict=True)
        ):
            spacing = {0: "none", ITEM_BYTES[dtype]: "dense"}.get(by_axis[-1], "strided")
            summed = tuple(axis for axis, stride in enumerate(by_axis[1:]) if stride == 0)
            if self.features == 1:
                spacing, summed = "dense", ()
            tables.append(Table(place, dtype, spacing, summed if at >= len(operands) else ()))
        self.dense_operands = [at for at in range(len(operands)) if tables[at].spacing == "dense"]
        first_fold = len(operands) + len(maps)
        self.kernel = Kernel(
            tuple(tables[: len(operands)]),
            tuple(tables[len(operands) : first_fold]),
            tuple(tables[first_fold:]),
            program.number_count,
            len(self.sizes),
            index_name,
            program.side,
            *lower(program, tuple(dtypes[: len(operands)]), index_name),
        )
        words = f"{len(HEADER) - 1}Qd{len(tables)}Q{program.number_count}d"
        self.pack_job = struct.Struct(words).pack
        """The argument of a kernel, from the `HEADER`, each table's address, and the numbers."""


plan_for = functools.lru_cache(PROGRAMS_KEPT)(Plan)


def _dense(inner_shape: Sequence[int], dtype: str) -> list[int]:
    axes = range(len(inner_shape) + 1)
    return [ITEM_BYTES[dtype] * math.prod(inner_shape[axis:]) for axis in axes]


def _broadcast_strides(
    inner_shape: Sequence[int], strides: Sequence[int], shape: Sequence[int]
) -> list[int]:
    """Those of the rows and of every axis of `shape`. Raises `ValueError` if it does not fit."""
    sizes = [*inner_shape, *[1] * (len(shape) - len(inner_shape))]
    if len(sizes) > len(shape) or any(size not in (1, shape[at]) for at, size in enumerate(sizes)):
        raise ValueError(f"rows of shape {inner_shape} do not fit messages of shape {shape}")
    return [strides[0], *(0 if size == 1 else strides[1 + at] for at, size in enumerate(sizes))]


def _merge_axes(
    shape: Sequence[int], strides: Sequence[list[int]]
) -> tuple[list[int], list[list[int]]]:
    """As few axes as walk every table in the same way, and at least one."""
    sizes: list[int] = []
    merged = [by_axis[:1] for by_axis in strides]
    for axis, size in enumerate(shape, 1):
        if size == 1:
            continue
        pairs = list(zip(merged, strides, strict=True))
        if sizes and all(kept[-1] == by_axis[axis] * size for kept, by_axis in pairs):
            size *= sizes.pop()
            for kept in merged:
                kept.pop()
        sizes.append(size)
        for kept, by_axis in pairs:
            kept.append(by_axis[axis])
    return (sizes, merged) if sizes else ([1], [[*by_axis, 0] for by_axis in merged])
