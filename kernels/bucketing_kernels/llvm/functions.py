"""Elementary functions on vectors, right for infinities, NaN and denormal numbers.

LLVM would call the C library once for each lane. That is left to the cases that are rare.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from .vectors import DOUBLE, FLOAT, INT, Value, Vector, call, choose, count_to, where

LN2_HIGH = 0.693145751953125  # Few digits, so that its multiples are exact.
LN2_LOW = 1.4286068203094173e-06
HALF_PI_HIGH = 1.5707963267341256  # The same, with 33 bits.
HALF_PI_LOW = 6.077100506506192e-11
LARGEST_ANGLE = 1e6


class Format(NamedTuple):
    digits: int
    bias: int
    exp_terms: int
    log_terms: int
    erfc_terms: int
    erfc_limit: float
    """Beyond this, `erfc` is too small to be a normal number."""


def _format(x: Vector) -> Format:
    return (
        Format(52, 1023, 14, 11, 22, 26) if x.element == DOUBLE else Format(23, 127, 8, 5, 10, 10)
    )


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The constant comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.intrinsic("llvm.fmuladd", x, coefficient)
    return total


def _rounded(x: Vector) -> tuple[Vector, Vector]:
    """The nearest whole number, as a float and as an integer. Adding the shift leaves no digits
    behind the point."""
    shift = x.like(1.5 * 2.0 ** _format(x).digits)
    shifted = x + shift
    return shifted - shift, shifted.bits() - shift.bits()


def _exp_series(x: Vector, first: int) -> Vector:
    return _polynomial(x, [1 / math.factorial(k) for k in range(first, _format(x).exp_terms)])


def _reduced(x: Vector) -> tuple[Vector, Vector]:
    """`x` as a whole multiple of `log(2)`, and the rest."""
    power, whole = _rounded(x * (1 / math.log(2)))
    rest = power.intrinsic("llvm.fmuladd", -LN2_HIGH, x)
    return whole, power.intrinsic("llvm.fmuladd", -LN2_LOW, rest)


def _power_of_two(whole: Vector, like: Vector) -> Vector:
    digits, bias, *_ = _format(like)
    return ((whole + bias) << digits).convert("bitcast", like.element)


def exp(x: Vector) -> Vector:
    """A Taylor series times a power of two, which is applied in halves to reach 0 and infinity."""
    digits, bias, *_ = _format(x)
    limit = (bias + digits + 3) * math.log(2)
    x = where(x < -limit, -limit, x)
    whole, rest = _reduced(where(x > limit, limit, x))
    half = whole >> 1
    return _exp_series(rest, 0) * _power_of_two(half, x) * _power_of_two(whole - half, x)


def expm1(x: Vector) -> Vector:
    return where(abs(x) < math.log(2) / 2, x * _exp_series(x, 1), exp(x) - 1)


def log(x: Vector) -> Vector:
    """The exponent, and a series of `2 atanh` for a mantissa between the roots of 1/2 and 2."""
    digits, bias, _, terms, *_ = _format(x)
    is_denormal = x < 2.0 ** (1 - bias)
    bits = where(is_denormal, x * 2.0**digits, x).bits()
    exponent = (bits - x.like(math.sqrt(0.5)).bits()) >> digits
    mantissa = (bits - (exponent << digits)).convert("bitcast", x.element)
    power = exponent.convert("trunc", INT).cast(x.element) - where(is_denormal, x.like(digits), 0)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(terms)])
    result = power.intrinsic("llvm.fmuladd", math.log(2), series)
    special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def log1p(x: Vector) -> Vector:
    """The last factor undoes the rounding of `1 + x`."""
    rounded = x + 1
    return where(rounded.equals(1) | x.equals(math.inf), x, log(rounded) * (x / (rounded - 1)))


def tanh(x: Vector) -> Vector:
    """From `expm1(-2 |x|)`, which cannot overflow, and so takes a single series."""
    whole, rest = _reduced(where(abs(x) > 20, 20, abs(x)) * -2)
    scale = _power_of_two(whole, x)
    small = scale.intrinsic("llvm.fmuladd", rest * _exp_series(rest, 1), scale - 1)
    return (small / (small + 2)).intrinsic("llvm.copysign", x)


@functools.cache
def _erfc_coefficients(terms: int, limit: float) -> list[float]:
    """Of `erfc(x) * exp(x * x) / t`, which is smooth in `t = 2 / (2 + x)`, around `t = 1/2`."""

    def smooth(shifted: float) -> float:
        t = shifted + 0.5
        x = 2 / t - 2
        return math.erfc(x) * math.exp(x * x) / t

    domain = (2 / (2 + limit) - 0.5, 0.5)
    fitted = np.polynomial.Chebyshev.interpolate(np.vectorize(smooth), terms - 1, domain)
    return [float(each) for each in fitted.convert(kind=np.polynomial.Polynomial).coef]


def erfc(x: Vector) -> Vector:
    *_, terms, limit = _format(x)
    t = x.like(2) / (abs(x) + 2)
    tail = exp(-(x * x)) * t * _polynomial(t - 0.5, _erfc_coefficients(terms, limit))
    return where(x < 0, x.like(2) - tail, tail)


def _lane_by_lane(name: str, *arguments: Vector) -> Vector:
    """The C library's function for float64."""
    builder, lanes = arguments[0].builder, max(argument.lanes for argument in arguments)
    with builder.goto_block(builder.function.entry_basic_block):
        rooms = [builder.alloca(ir.VectorType(DOUBLE, lanes)) for _ in arguments]
    for argument, room in zip(arguments, rooms, strict=True):
        builder.store(argument.cast(DOUBLE).spread(lanes).value, room)

    def compute(lane: Value) -> None:
        places = [builder.gep(builder.bitcast(room, DOUBLE.as_pointer()), [lane]) for room in rooms]
        builder.store(call(builder, name, DOUBLE, *map(builder.load, places)), places[0])

    count_to(builder, lanes, compute)
    return Vector(builder, builder.load(rooms[0])).cast(arguments[0].element)


def _wave(name: str, x: Vector, quarter_turns: int) -> Vector:
    """The sine, that many quarter turns further on."""

    def by_series() -> list[Value]:
        wide = x.cast(DOUBLE)
        turns, whole = _rounded(wide * (2 / math.pi))
        rest = (wide - turns * HALF_PI_HIGH - turns * HALF_PI_LOW).cast(FLOAT)
        cosine, sine = (
            _polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k + odd) for k in range(5)])
            for odd in (0, 1)
        )
        quadrant = whole.convert("trunc", INT) + quarter_turns
        size = where((quadrant & 1).equals(0), sine * rest, cosine)
        return [where((quadrant & 2).equals(0), size, -size).value]

    if x.element == DOUBLE:
        return _lane_by_lane(name, x)
    is_large = (abs(x) > LARGEST_ANGLE).is_any()
    (result,) = choose(x.builder, is_large, lambda: [_lane_by_lane(name, x).value], by_series)
    return Vector(x.builder, result)


def sin(x: Vector) -> Vector:
    return _wave("sin", x, 0)


def cos(x: Vector) -> Vector:
    return _wave("cos", x, 1)


def power(base: Vector, exponent: Vector) -> Vector:
    """As C's `pow`. The logarithm needs float64 for the result to have float32's digits."""
    if base.element == DOUBLE:
        return _lane_by_lane("pow", base, exponent)
    logarithm = log(abs(base).cast(DOUBLE))
    is_one = (
        exponent.equals(0) | base.equals(1) | (base.equals(-1) & abs(exponent).equals(math.inf))
    )
    size = exp(logarithm * exponent.cast(DOUBLE)).cast(FLOAT)
    is_whole, is_even = (
        each.intrinsic("llvm.floor").equals(each) for each in (exponent, exponent * 0.5)
    )
    signed = where(is_whole & ~is_even, size.intrinsic("llvm.copysign", base), size)
    return where(is_one, 1, where((base < 0) & (base > -math.inf) & ~is_whole, math.nan, signed))
