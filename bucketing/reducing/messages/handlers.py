"""What each function of an array library does to lazy rows, under torch's name for it.

A handler returns `None` for a use that it cannot express, and the function then runs on arrays.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from bucketing_kernels.formulas.operations import OPERATIONS
from bucketing_kernels.formulas.program import FLOATS, working_dtype

from ...arrays.libraries import name_of
from ...arrays.protocols import Array
from . import programs, view_handlers, views
from .formula import Formula
from .recording import Recording, Rows, UnrecordableError, Use, is_number
from .views import Message

Handler: TypeAlias = Callable[[Recording, Use], Any]

PLAIN = (
    *("add", "sub", "mul", "div", "neg", "square", "reciprocal", "sqrt", "rsqrt", "abs"),
    *("exp", "expm1", "log", "log1p", "logaddexp", "sin", "cos", "tanh", "erf", "erfc"),
    *("maximum", "minimum", "clamp_min", "clamp_max", "where"),
    *("relu", "sigmoid", "silu", "softsign"),
    *("lt", "le", "gt", "ge", "eq", "ne", "logical_and", "logical_or", "logical_not"),
)
"""They take exactly the arguments of their operation."""


def follow(recording: Recording, name: str, use: Use, in_place: bool = False) -> Any:
    """The result of one use of lazy rows. With `in_place`, it changes its first argument."""
    is_lazy = any(rows.built is None for rows in use.rows)
    is_batch = any(rows.axis for rows in use.rows)
    handler = HANDLERS.get(name) if is_lazy and not is_batch else None
    target = use.arguments[0] if in_place else None
    if not in_place:
        result = None if handler is None else handler(recording, use)
    elif handler is not None and name in ELEMENTWISE and _has_no_alias(target):
        result = _in_place(recording, handler, use)
    else:
        result = None
    if result is not None:
        return result
    if isinstance(target, Rows) and target.is_callers and recording.can_lend:
        raise UnrecordableError("the function changes an array of the call")
    return use.on(recording.built)


def _has_no_alias(rows: object) -> bool:
    return (
        isinstance(rows, Rows) and not rows.has_views and rows.parent is None and rows.built is None
    )


def _in_place(recording: Recording, handler: Handler, use: Use) -> Rows | None:
    target: Rows = use.arguments[0]
    result = handler(recording, use)
    if (
        result is None
        or result.shape != target.shape
        or result.message.dtype != target.message.dtype
    ):
        return None
    target.message, target.is_callers = result.message, False
    return target


def _dtype_of(value: Any) -> Any:
    """`None` for one of Python's own numbers."""
    if isinstance(value, Rows):
        return value.message.dtype
    return None if type(value) in (bool, int, float) else getattr(value, "dtype", None)


def _result_dtype(recording: Recording, operation: str, use: Use, arguments: Sequence[Any]) -> Any:
    """`None` unless the operation is one of floats, or a logical one of booleans."""
    conditions, gives = OPERATIONS[operation].conditions, OPERATIONS[operation].dtype
    dtypes = [_dtype_of(argument) for argument in arguments]
    if any(name_of(dtype) != "bool" for dtype in dtypes[:conditions]):
        return None
    if conditions == len(dtypes):
        return dtypes[0]
    first, *others = [dtype for dtype in dtypes[conditions:] if dtype is not None] or [None]
    is_uniform = name_of(first) in FLOATS and all(dtype == first for dtype in others)
    if gives == "bool":
        return recording.blank((), "bool").dtype if is_uniform else None
    if is_uniform and first.itemsize > 2:  # Autocast widens some functions of half precision.
        return first

    def emptied(value: Any) -> Any:
        has_axes = isinstance(value, Rows) or getattr(value, "ndim", 0) > 0
        return recording.blank((0,), _dtype_of(value)) if has_axes else value

    dtype = use.on(emptied).dtype
    return dtype if name_of(dtype) in FLOATS else None


def elementwise(recording: Recording, use: Use, operation: str, arguments: Any) -> Rows | None:
    if arguments is None or len(arguments) != OPERATIONS[operation].arity:
        return None
    ndim = max([len(each.shape) if isinstance(each, Rows) else 0 for each in arguments])
    for each in arguments:
        if not (isinstance(each, Rows) or is_number(each) or recording.is_plain_array(each)):
            return None
    dtype = _result_dtype(recording, operation, use, arguments) if ndim else None
    if dtype is None:
        return None
    floats = dtype
    if name_of(dtype) == "bool":  # The arrays that it compares have one type.
        floats = _dtype_of(arguments[1 if _dtype_of(arguments[0]) is None else 0])
        if floats.itemsize == 2:
            arguments = [_in_half(each, floats) if is_number(each) else each for each in arguments]
    messages = [recording.message_of(argument, ndim, floats) for argument in arguments]
    present = [message for message in messages if message is not None]
    result = recording.apply(operation, present, dtype) if len(present) == len(messages) else None
    return None if result is None else Rows(recording, result)


def _in_half(number: float, dtype: Any) -> float:
    """The libraries round a number before they compare half precision with it."""
    is_float16 = name_of(dtype) == "float16"
    digits, least, largest = (11, -13, 65504) if is_float16 else (8, -125, 3.39e38)
    if not math.isfinite(number):
        return number
    step = 2.0 ** (max(math.frexp(number)[1], least) - digits)
    rounded = round(number / step) * step
    return rounded if abs(rounded) <= largest else math.copysign(math.inf, number)


def _plain(operation: str, is_reversed: bool = False) -> Handler:
    def handle(recording: Recording, use: Use) -> Rows | None:
        names = ("condition", "input", "other") if operation == "where" else ("input", "other")
        arguments = use.bound(*names[: OPERATIONS[operation].arity])
        arguments = arguments[::-1] if arguments and is_reversed else arguments
        return elementwise(recording, use, operation, arguments)

    return handle


def _extreme(operation: str) -> Handler:
    """With a number, torch's `max` and `min` reduce that axis."""

    def handle(recording: Recording, use: Use) -> Rows | None:
        arguments = use.bound("input", "other")
        is_pair = arguments is not None and not is_number(arguments[1])
        return elementwise(recording, use, operation, arguments) if is_pair else None

    return handle


def _dropout(recording: Recording, use: Use) -> Rows | None:
    """One that drops anything stays the library's own, and draws the same numbers."""
    rows, share, is_training = use.bound("input", p=0.5, training=True) or (None, 1, True)
    is_idle = is_number(share) and (share == 0 or (0 <= share <= 1 and not is_training))
    if recording.has_permuted and not is_idle:
        raise UnrecordableError(
            "dropout follows the order in memory, which a transposition changed"
        )
    return rows if is_idle and isinstance(rows, Rows) else None


def _with_settings(operation: str, **defaults: float) -> Handler:
    def handle(recording: Recording, use: Use) -> Rows | None:
        arguments = use.bound("input", **defaults)
        is_plain = arguments is not None and all(is_number(each) for each in arguments[1:])
        return elementwise(recording, use, operation, arguments) if is_plain else None

    return handle


def _power(recording: Recording, use: Use) -> Rows | None:
    base, exponent = use.bound("input", "exponent") or (None, None)
    if type(exponent) is int and exponent == 2:
        return elementwise(recording, use, "square", [base])
    operation = "pow_by_number" if is_number(exponent) else "pow"
    return elementwise(recording, use, operation, [base, exponent])


def _clamp(recording: Recording, use: Use) -> Rows | None:
    rows, low, high = use.bound("input", min=None, max=None) or (None, None, None)
    if low is not None and high is not None:
        return elementwise(recording, use, "clamp", [rows, low, high])
    operation, limit = ("clamp_max", high) if low is None else ("clamp_min", low)
    return elementwise(recording, use, operation, [rows, limit])


def _gelu(recording: Recording, use: Use) -> Rows | None:
    rows, approximate = use.bound("input", approximate="none") or (None, "")
    operation = {"none": "gelu", "tanh": "gelu_tanh"}.get(approximate)
    return None if operation is None else elementwise(recording, use, operation, [rows])


def _where_as_method(recording: Recording, use: Use) -> Rows | None:
    rows, condition, other = use.bound("input", "condition", "other") or (None, None, None)
    return elementwise(recording, use, "where", [condition, rows, other])


def _masked_fill(recording: Recording, use: Use) -> Rows | None:
    rows, mask, value = use.bound("input", "mask", "value") or (None, None, None)
    is_plain = is_number(value) or (
        _dtype_of(value) == _dtype_of(rows) and getattr(value, "ndim", 1) == 0
    )
    return elementwise(recording, use, "where", [mask, value, rows]) if is_plain else None


def _filled_with(number: float | None) -> Handler:
    def handle(recording: Recording, use: Use) -> Rows | None:
        given = use.bound("input", "fill_value") if number is None else use.bound("input")
        rows, value, *_ = [*(given or [None]), number]
        if not (isinstance(rows, Rows) and is_number(value)):
            return None
        shape, dtype = rows.message.shape, rows.message.dtype
        if name_of(dtype) not in FLOATS:
            return None
        numbers = [Formula.of_number(float(value))]
        return Rows(recording, Formula.apply(working_dtype(name_of(dtype)), numbers, shape, dtype))

    return handle


def _cast(recording: Recording, use: Use) -> Any:
    """Also what leaves the rows as they are, and then perhaps copies them."""
    rows = use.arguments[0]
    if not isinstance(rows, Rows):  # As in `x.type_as(rows)`.
        return view_handlers.tried(recording, use)
    if rows.built is not None:
        return None
    before = recording.blank((0,) * len(rows.shape), rows.message.dtype)

    def emptied(value: Any) -> Any:
        if not isinstance(value, Rows):
            return value
        return before if value is rows else recording.blank((0,), value.message.dtype)

    after = use.on(emptied)
    if after is before:
        return rows
    if not recording.is_plain_array(after):
        return None
    if after.dtype == before.dtype:
        return Rows(recording, rows.message)
    if name_of(after.dtype) not in ("float32", "float64"):  # Rounding to less would be left out.
        return None
    message = recording.apply(name_of(after.dtype), [rows.message], after.dtype)
    return None if message is None else Rows(recording, message)


def _join(is_stack: bool) -> Handler:
    def handle(recording: Recording, use: Use) -> Rows | None:
        parts, dim = use.bound("tensors", dim=0) or ([], 0)
        lazy = [part for part in parts if isinstance(part, Rows)]
        if not lazy or type(dim) is not int:
            return None
        ndim, dtype = len(lazy[0].shape), lazy[0].message.dtype
        axis = view_handlers.inner_axis(dim, ndim + is_stack)
        if axis is None or any(_dtype_of(part) != dtype for part in parts):
            return None
        others = [list(part.shape) for part in parts]
        for shape in others if not is_stack else ():
            if len(shape) != ndim or shape.pop(1 + axis) == 0:
                return None
        if any(shape != others[0] for shape in others):
            return None
        messages = [recording.message_of(part, ndim, dtype) for part in parts]
        if is_stack:
            part_shape = (*others[0][1 : 1 + axis], 1, *others[0][1 + axis :])
            messages = [
                None if each is None else views.reshape(each, part_shape) for each in messages
            ]
        message = views.joined(messages, axis)
        return None if message is None else Rows(recording, message)

    return handle


def _sum(is_mean: bool) -> Handler:
    """It is evaluated at once, and what follows reads it as an operand."""

    def handle(recording: Recording, use: Use) -> Rows | None:
        arguments = list(use.arguments)
        if len(arguments) == 5 and arguments[2] is None and arguments[3] is None:
            del arguments[2:4]  # NumPy's `dtype` and `out`.
        given = Use(use.function, arguments, use.options).bound("input", "dim", keepdim=False)
        if given is None or type(given[2]) is not bool:
            return None
        rows, dims, keepdim = given
        dims = list(dims) if isinstance(dims, (list, tuple)) else [dims]
        axes = [view_handlers.inner_axis(dim, len(rows.shape)) for dim in dims]
        if not axes or None in axes or len(set(axes)) < len(axes) or rows.built is not None:
            return None
        dtype, shape = rows.message.dtype, rows.message.shape
        if name_of(dtype) not in FLOATS or 0 in shape:
            return None
        kept_axes = "".join(["0" if axis in axes else "1" for axis in range(len(shape))])
        total = _sum_parts(recording, rows.message, kept_axes)
        if total is None:
            return None
        if dtype.itemsize == 2:  # Autocast may widen it.
            dtype = use.on(
                lambda each: (
                    recording.blank((1,) * len(rows.shape), dtype) if each is rows else each
                )
            ).dtype
        if is_mean:
            total = total / math.prod([size for axis, size in enumerate(shape) if axis in axes])
        if not keepdim:
            kept = [size for axis, size in enumerate(shape) if axis not in axes]
            total = total.reshape((total.shape[0], *kept))
        formula = Formula.of("edge", total)
        return Rows(recording, Formula(formula.steps, formula.shape, dtype))

    return handle


def _sum_parts(recording: Recording, message: Message, kept_axes: str) -> Any:
    """With an axis of size 1 for each that is summed."""
    if isinstance(message, Formula):
        program = programs.by_edge(message, working_dtype(message.dtype_name), kept_axes)
        return recording.connection.run(program, message)[0]
    if isinstance(message, views.Reshaped):
        if "1" in kept_axes:
            return None
        whole = _sum_parts(recording, message.inner, "0" * len(message.inner.shape))
        return None if whole is None else whole.reshape((whole.shape[0], *[1] * len(kept_axes)))
    sums: list[Array] = [_sum_parts(recording, part, kept_axes) for part in message.parts]
    if any(each is None for each in sums):
        return None
    if kept_axes[message.axis] == "1":
        return recording.operations.join(sums, 1 + message.axis)
    return sum(sums[1:], sums[0])


ELEMENTWISE: dict[str, Handler] = {
    **{name: _plain(name) for name in PLAIN},
    **{f"reversed {name}": _plain(name, True) for name in ("sub", "div", "pow")},
    "pow": _power,
    "clamp": _clamp,
    "gelu": _gelu,
    "where as method": _where_as_method,
    "masked_fill": _masked_fill,
    "leaky_relu": _with_settings("leaky_relu", negative_slope=0.01),
    "elu": _with_settings("elu", alpha=1.0),
    "softplus": _with_settings("softplus", beta=1.0, threshold=20.0),
}
HANDLERS: dict[str, Handler] = {
    **ELEMENTWISE,
    **view_handlers.HANDLERS,
    "zeros_like": _filled_with(0.0),
    "ones_like": _filled_with(1.0),
    "full_like": _filled_with(None),
    "max": _extreme("maximum"),
    "min": _extreme("minimum"),
    "dropout": _dropout,
    "identity": lambda recording, use: use.arguments[0],
    "cast": _cast,
    "cat": _join(False),
    "stack": _join(True),
    "sum": _sum(False),
    "mean": _sum(True),
}
