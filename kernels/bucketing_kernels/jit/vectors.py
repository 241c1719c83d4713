"""What kernels do with `Lanes` beyond arithmetic: load, store, choose and reinterpret them.

Arrays are contiguous and are indexed by their flat offset. `like` gives the width.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..ordering import Numbers
from .lanes import Builder, Context, Lanes, LanesType, NumbaType, Value, convert, vector_call

WORD = ir.IntType(32)
GROUP = 8  # Lanes of float32 in one of AVX2's registers.


def _operation(result: Callable[..., NumbaType]) -> Callable[[Callable[..., Value]], Any]:
    """An intrinsic from `generate(context, builder, signature, *values)`. `result` maps the types
    of the arguments to that of the result."""

    def define(generate: Callable[..., Value]) -> Any:
        @functools.wraps(generate)
        def typer(_context: Context, *kinds: NumbaType) -> tuple[Any, Any]:
            def lower(context: Context, builder: Builder, signature: Any, values: Any) -> Value:
                return generate(context, builder, signature, *values)

            return result(*kinds)(*kinds), lower

        context, _, _, *arguments = inspect.signature(generate).parameters.values()
        vars(typer)["__signature__"] = inspect.Signature([context, *arguments])
        return intrinsic(prefer_literal=True)(typer)

    return define


def _address(
    context: Context, builder: Builder, kind: NumbaType, array: Value, offset: Value, vector: Any
) -> Value:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _first_lanes(context: Context, builder: Builder, count: Value, width: int) -> Value:
    counts = convert(context, builder, types.int64, LanesType(types.int32, width), count)
    return builder.icmp_signed("<", counts.type(list(range(width))), counts)


def _masked(builder: Builder, action: str, vector: Any, result: Any, *arguments: Value) -> Value:
    name = f"llvm.masked.{action}.v{vector.count}{vector.element.intrinsic_name}.p0"
    declared = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), arguments)


@_operation(lambda array, width: LanesType(array.dtype, width.literal_value))
def _zeros(context: Context, builder: Builder, signature: Any, array: Value, width: Value) -> Value:
    return context.get_value_type(signature.return_type)(None)


@_operation(lambda array, like: LanesType(array.dtype, like.width))
def _zeros_like(
    context: Context, builder: Builder, signature: Any, array: Value, like: Value
) -> Value:
    return context.get_value_type(signature.return_type)(None)


@_operation(lambda value, like: like)
def _as_type(
    context: Context, builder: Builder, signature: Any, value: Value, like: Value
) -> Value:
    return convert(context, builder, signature.args[0], signature.return_type, value)


@_operation(lambda array, offset, like: LanesType(array.dtype, like.width))
def _load(
    context: Context, builder: Builder, signature: Any, array: Value, offset: Value, like: Value
) -> Value:
    vector = context.get_value_type(signature.return_type)
    address = _address(context, builder, signature.args[0], array, offset, vector)
    return builder.load(address, align=1)


@_operation(lambda array, offset, count, like: LanesType(array.dtype, like.width))
def _load_first(
    context: Context,
    builder: Builder,
    signature: Any,
    array: Value,
    offset: Value,
    count: Value,
    like: Value,
) -> Value:
    vector = context.get_value_type(signature.return_type)
    address = _address(context, builder, signature.args[0], array, offset, vector)
    mask = _first_lanes(context, builder, count, vector.count)
    return _masked(builder, "load", vector, vector, address, WORD(1), mask, vector(None))


@_operation(lambda array, offset, lanes: types.void)
def _store(
    context: Context, builder: Builder, signature: Any, array: Value, offset: Value, lanes: Value
) -> None:
    address = _address(context, builder, signature.args[0], array, offset, lanes.type)
    builder.store(lanes, address, align=1)


@_operation(lambda array, offset, count, lanes: types.void)
def _store_first(
    context: Context,
    builder: Builder,
    signature: Any,
    array: Value,
    offset: Value,
    count: Value,
    lanes: Value,
) -> None:
    """A masked store is slow on AMD's CPUs, so only the last group gets one."""
    size = min(lanes.type.count, GROUP)
    for first in range(0, lanes.type.count, size):
        chosen = ir.VectorType(WORD, size)(list(range(first, first + size)))
        group = builder.shuffle_vector(lanes, lanes, chosen)
        left = builder.sub(count, count.type(first))
        start = builder.add(offset, offset.type(first))
        address = _address(context, builder, signature.args[0], array, start, group.type)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(size))) as (whole, partial):
            with whole:
                builder.store(group, address, align=1)
            with partial, builder.if_then(builder.icmp_signed(">", left, left.type(0))):
                mask = _first_lanes(context, builder, left, size)
                _masked(builder, "store", group.type, ir.VoidType(), group, address, WORD(1), mask)


@_operation(lambda array, offset, step, lanes: types.void)
def _store_columns(
    context: Context,
    builder: Builder,
    signature: Any,
    array: Value,
    offset: Value,
    step: Value,
    lanes: Value,
) -> None:
    data = context.make_array(signature.args[0])(context, builder, array).data
    for lane in range(lanes.type.count):
        builder.store(builder.extract_element(lanes, WORD(lane)), builder.gep(data, [offset]))
        offset = builder.add(offset, step)


@_operation(lambda array, rows: LanesType(array.dtype, rows.width))
def _pick(context: Context, builder: Builder, signature: Any, array: Value, rows: Value) -> Value:
    data = context.make_array(signature.args[0])(context, builder, array).data
    picked, number = context.get_value_type(signature.return_type)(None), rows.type.element
    for lane in range(rows.type.count):
        first = builder.mul(builder.extract_element(rows, WORD(lane)), number(rows.type.count))
        value = builder.load(builder.gep(data, [builder.add(first, number(lane))]))
        picked = builder.insert_element(picked, value, WORD(lane))
    return picked


@_operation(lambda mask, chosen, other: chosen)
def _where(
    context: Context, builder: Builder, signature: Any, mask: Value, chosen: Value, other: Value
) -> Value:
    return builder.select(mask, chosen, other)


@_operation(lambda lanes, like: like)
def _reinterpret(
    context: Context, builder: Builder, signature: Any, lanes: Value, like: Value
) -> Value:
    return builder.bitcast(lanes, like.type)


@_operation(lambda mask: types.uint64)
def _bits(context: Context, builder: Builder, signature: Any, mask: Value) -> Value:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@_operation(lambda lanes: lanes.dtype)
def _largest(context: Context, builder: Builder, signature: Any, lanes: Value) -> Value:
    return vector_call(builder, "vector.reduce.smax", lanes.type.element, lanes)


@_operation(
    lambda lanes: LanesType(types.float32, lanes.width) if lanes.dtype.bitwidth == 16 else lanes
)
def _widen(context: Context, builder: Builder, signature: Any, lanes: Value) -> Value:
    floats, width = context.get_value_type(signature.return_type), lanes.type.count
    if signature.args[0].dtype == types.int16:
        return builder.fpext(builder.bitcast(lanes, ir.VectorType(ir.HalfType(), width)), floats)
    if signature.args[0].dtype == types.uint16:
        words = builder.zext(lanes, ir.VectorType(WORD, width))
        return builder.bitcast(builder.shl(words, words.type([16] * width)), floats)
    return lanes


@_operation(lambda lanes: types.int64)
def _width_of(context: Context, builder: Builder, signature: Any, lanes: Value) -> Value:
    return ir.IntType(64)(lanes.type.count)


@_operation(lambda array: types.int64)
def _item_bytes(context: Context, builder: Builder, signature: Any, array: Value) -> Value:
    return ir.IntType(64)(signature.args[0].dtype.bitwidth // 8)


@_operation(lambda array, start, count, like: types.Array(like, 1, "C", aligned=False))
def _as_rows(
    context: Context,
    builder: Builder,
    signature: Any,
    array: Value,
    start: Value,
    count: Value,
    like: Value,
) -> Value:
    rows = context.make_array(signature.return_type)(context, builder)
    size = context.get_constant(types.intp, context.get_abi_sizeof(like.type))
    data = _address(context, builder, signature.args[0], array, start, like.type)
    context.populate_array(
        rows, data=data, shape=[count], strides=[size], itemsize=size, meminfo=None
    )
    return rows._getvalue()


zeros = cast(Callable[[Numbers, int], Lanes], _zeros)
"""Lanes of the array's type. The width must be a constant."""
zeros_like = cast(Callable[[Numbers, Lanes], Lanes], _zeros_like)
"""Lanes of the array's type, as wide as `like`."""
as_type = cast(Callable[[Lanes | float, Lanes], Lanes], _as_type)
"""A number in every lane, or other lanes converted, in the type of `like`."""
load = cast(Callable[[Numbers, int, Lanes], Lanes], _load)
load_first = cast(Callable[[Numbers, int, int, Lanes], Lanes], _load_first)
"""Reads only `count` numbers. The other lanes are zero."""
store = cast(Callable[[Numbers, int, Lanes], None], _store)
store_first = cast(Callable[[Numbers, int, int, Lanes], None], _store_first)
store_columns = cast(Callable[[Numbers, int, int, Lanes], None], _store_columns)
"""Writes lane `i` to `offset + i * step`."""
pick = cast(Callable[[Numbers, Lanes], Lanes], _pick)
"""From an array with a column for each lane, each lane's own row."""
where = cast(Callable[[Lanes, Lanes, Lanes], Lanes], _where)
reinterpret = cast(Callable[[Lanes, Lanes], Lanes], _reinterpret)
"""The same bits in the type of `like`."""
bits = cast(Callable[[Lanes], int], _bits)
"""A mask as an unsigned word, with lane 0 in the lowest bit."""
largest = cast(Callable[[Lanes], int], _largest)
"""The largest of signed integers."""
widen = cast(Callable[[Lanes], Lanes], _widen)
"""float32 from the bits of float16, as int16, or of bfloat16, as uint16. Other floats stay."""
width_of = cast(Callable[[Lanes], int], _width_of)
item_bytes = cast(Callable[[Numbers], int], _item_bytes)
"""`itemsize`, as a constant that LLVM knows."""
as_rows = cast(Callable[[Numbers, int, int, Lanes], Numbers], _as_rows)
"""`count` rows from the offset `start` on, as an array whose items are lanes."""
