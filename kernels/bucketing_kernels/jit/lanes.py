"""Numbers side by side in SIMD lanes, as a Numba type over an LLVM vector.

Arithmetic, comparisons, `abs`, `min`, `max` and `math` work on lanes as they do on one number, with
Numba's own promotion of types, so scalar code compiles over them unchanged. Only two integer lanes
of one type keep it, where Numba would widen them. LLVM cuts a vector to fit the CPU's registers.
"""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, Protocol, Self, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable


class Lanes(Protocol):
    """What a kernel's annotations call a value of `LanesType`."""

    def __add__(self, other: Self) -> Self: ...
    def __sub__(self, other: Self) -> Self: ...
    def __mul__(self, other: Self) -> Self: ...
    def __truediv__(self, other: Self) -> Self: ...
    def __and__(self, other: Self) -> Self: ...
    def __or__(self, other: Self) -> Self: ...
    def __xor__(self, other: Self) -> Self: ...
    def __invert__(self) -> Self: ...
    def __neg__(self) -> Self: ...
    def __lt__(self, other: Self) -> Self: ...
    def __le__(self, other: Self) -> Self: ...
    def __gt__(self, other: Self) -> Self: ...
    def __ge__(self, other: Self) -> Self: ...
    def __bool__(self) -> bool: ...  # Never compiled. It lets `min` and `max` be checked.
    def __eq__(self, other: Self) -> Self: ...  # type: ignore[override]
    def __ne__(self, other: Self) -> Self: ...  # type: ignore[override]


# Numba and llvmlite have no types for these.
NumbaType: TypeAlias = Any
Context: TypeAlias = Any
Builder: TypeAlias = Any
Value: TypeAlias = Any

SCALARS = (types.Integer, types.Float, types.Boolean)


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: NumbaType, width: int) -> None:
        self.dtype, self.width = types.unliteral(dtype), width
        super().__init__(f"{self.dtype}x{width}")

    def unify(self, context: Context, other: NumbaType) -> NumbaType:
        if not isinstance(other, (LanesType, *SCALARS)):
            return None
        return LanesType(context.unify_pairs(self.dtype, _element(other)), self.width)

    def can_convert_from(self, context: Context, other: NumbaType) -> Conversion | None:
        if not isinstance(other, (LanesType, *SCALARS)):
            return None
        found = context.can_convert(_element(other), self.dtype)
        return None if found is None else max(found, Conversion.safe)


def _element(kind: NumbaType) -> NumbaType:
    return kind.dtype if isinstance(kind, LanesType) else types.unliteral(kind)


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def convert(
    context: Context, builder: Builder, source: NumbaType, sink: LanesType, value: Value
) -> Value:
    """A number, or lanes of another type, as lanes of the type `sink`."""
    vector = context.get_value_type(sink)
    if not isinstance(source, LanesType):
        number = context.cast(builder, value, source, sink.dtype)
        first = builder.insert_element(vector(None), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), sink.width)(None))
    old, new = source.dtype, sink.dtype
    if old == new:
        return value
    is_signed = getattr(old, "signed", False)
    is_wider = old == types.boolean or new.bitwidth > old.bitwidth
    if isinstance(old, types.Float):
        if not isinstance(new, types.Float):
            raise NotImplementedError(f"{source} cannot become {sink}")
        return (builder.fpext if is_wider else builder.fptrunc)(value, vector)
    if isinstance(new, types.Float):
        return (builder.sitofp if is_signed else builder.uitofp)(value, vector)
    if is_wider:
        return (builder.sext if is_signed else builder.zext)(value, vector)
    return builder.trunc(value, vector)


def vector_call(builder: Builder, name: str, result: Any, *arguments: Value) -> Value:
    """Call an LLVM intrinsic that is named after its first argument's vector type."""
    vector = arguments[0].type
    declared = ir.FunctionType(result, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, declared, full_name), arguments
    )


# Each rule gets the builder, the type of one lane, and its operands in that type.
Rule: TypeAlias = Callable[..., Value]


def _arithmetic(name: str) -> Rule:
    def rule(builder: Builder, dtype: NumbaType, one: Value, other: Value) -> Value:
        return getattr(builder, f"f{name}" if isinstance(dtype, types.Float) else name)(one, other)

    return rule


def _bitwise(name: str) -> Rule:
    return lambda builder, dtype, *operands: getattr(builder, name)(*operands)


def _comparison(sign: str) -> Rule:
    def rule(builder: Builder, dtype: NumbaType, one: Value, other: Value) -> Value:
        if isinstance(dtype, types.Float):
            compare = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
        else:
            is_signed = getattr(dtype, "signed", False)
            compare = builder.icmp_signed if is_signed else builder.icmp_unsigned
        return compare(sign, one, other)

    return rule


def _extreme(sign: str) -> Rule:
    """As in Python, the first stays unless the second beats it."""

    def rule(builder: Builder, dtype: NumbaType, one: Value, other: Value) -> Value:
        return builder.select(_comparison(sign)(builder, dtype, other, one), other, one)

    return rule


def _function(name: str) -> Rule:
    return lambda builder, dtype, value: vector_call(builder, name, value.type, value)


RULES: dict[Callable[..., Any], Rule] = {
    operator.add: _arithmetic("add"),
    operator.sub: _arithmetic("sub"),
    operator.mul: _arithmetic("mul"),
    operator.and_: _bitwise("and_"),
    operator.or_: _bitwise("or_"),
    operator.xor: _bitwise("xor"),
    operator.invert: _bitwise("not_"),
    operator.lt: _comparison("<"),
    operator.le: _comparison("<="),
    operator.gt: _comparison(">"),
    operator.ge: _comparison(">="),
    operator.eq: _comparison("=="),
    operator.ne: _comparison("!="),
    min: _extreme("<"),
    max: _extreme(">"),
}
FLOAT_RULES: dict[Callable[..., Any], Rule] = {
    operator.truediv: _arithmetic("div"),
    operator.neg: _bitwise("fneg"),
    abs: _function("fabs"),
    math.fabs: _function("fabs"),
    math.sqrt: _function("sqrt"),
    float: lambda builder, dtype, value: value,
}
IN_PLACE: dict[Callable[..., Any], Callable[..., Any]] = {
    operator.iadd: operator.add,
    operator.isub: operator.sub,
    operator.imul: operator.mul,
    operator.itruediv: operator.truediv,
    operator.ifloordiv: operator.floordiv,
    operator.imod: operator.mod,
    operator.ipow: operator.pow,
}
LANE_BY_LANE: tuple[Callable[..., Any], ...] = (
    *(operator.pow, operator.mod, operator.floordiv, math.pow, math.copysign, math.hypot),
    *(math.exp, math.expm1, math.log, math.log1p, math.log2, math.log10, math.erf),
    *(math.sin, math.cos, math.tanh, math.atan, math.isnan, math.isinf, math.isfinite),
)
FUNCTIONS = (*RULES, *FLOAT_RULES, *IN_PLACE, *LANE_BY_LANE)


def _scalar_signature(context: Context, function: Callable[..., Any], kinds: list[Any]) -> Any:
    """What the operands are converted to, and what comes of them."""
    elements = tuple(map(_element, kinds))
    if function in (min, max):
        common = context.unify_types(*elements)
        return common(*[common] * len(kinds))
    found = context.resolve_function_type(function, elements, {})
    are_alike = all(isinstance(kind, LanesType) and kind == kinds[0] for kind in kinds)
    if found and are_alike and isinstance(elements[0], types.Integer) and function in RULES:
        is_comparison = found.return_type == types.boolean
        return (types.boolean if is_comparison else elements[0])(*elements)
    return found


def _define(function: Callable[..., Any]) -> None:
    plain = IN_PLACE.get(function, function)

    def make_typer(context: Context) -> Callable[..., NumbaType]:
        def typer(one: NumbaType, other: NumbaType = None) -> NumbaType:
            kinds = [one] if other is None else [one, other]
            widths = [kind.width for kind in kinds if isinstance(kind, LanesType)]
            if not widths or not all(isinstance(kind, (LanesType, *SCALARS)) for kind in kinds):
                return None
            found = _scalar_signature(context, plain, kinds)
            return found and LanesType(found.return_type, widths[0])

        return typer

    def lower(context: Context, builder: Builder, signature: Any, operands: list[Value]) -> Value:
        result = signature.return_type
        scalar = _scalar_signature(context.typing_context, plain, list(signature.args))
        operands = [
            convert(context, builder, kind, LanesType(dtype, result.width), operand)
            for kind, dtype, operand in zip(signature.args, scalar.args, operands, strict=True)
        ]
        dtype = scalar.args[0]
        is_float = isinstance(dtype, types.Float) and dtype == scalar.return_type
        rule = RULES.get(plain) or (FLOAT_RULES.get(plain) if is_float else None)
        if rule is not None and len(set(scalar.args)) == 1:
            return rule(builder, dtype, *operands)
        one_lane = context.get_function(context.typing_context.resolve_value_type(plain), scalar)
        lanes = context.get_value_type(result)(None)
        for lane in map(ir.IntType(32), range(result.width)):
            numbers = [builder.extract_element(operand, lane) for operand in operands]
            lanes = builder.insert_element(lanes, one_lane(builder, numbers), lane)
        return lanes

    type_callable(function)(make_typer)
    lower_builtin(function, LanesType)(lower)
    for kinds in itertools.product((LanesType, *SCALARS), repeat=2):
        if LanesType in kinds:
            lower_builtin(function, *kinds)(lower)


register_model(LanesType)(_LanesModel)
for _kind in (LanesType, *SCALARS):
    lower_cast(_kind, LanesType)(convert)
for _each in FUNCTIONS:
    _define(_each)
