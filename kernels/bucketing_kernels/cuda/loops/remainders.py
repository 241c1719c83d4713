"""`%` and `//` of floats as Python has them.

numba-cuda divides and rounds down, so `1.5 // 0.3` can come out one too high, and `1 % inf` as NaN.
"""

import math
import operator
from typing import Any

from numba import cuda, types

from ...reducers.capturing import Function
from ...reducers.semantics.replacements import NumbaType, Replacements


def _remainder(one: Any, other: Any) -> Any:
    rest = math.fmod(one, other)  # It is exact, but has the sign of `one`.
    if rest == 0:
        return math.copysign(rest, other)
    return rest + other if (rest < 0) != (other < 0) else rest


def _quotient(one: Any, other: Any) -> Any:
    if other == 0:
        return one / other
    rest = math.fmod(one, other)
    nearly_whole = (one - rest) / other
    if rest != 0 and (rest < 0) != (other < 0):
        nearly_whole -= 1
    whole = math.floor(nearly_whole)
    return whole + 1 if nearly_whole - whole > 0.5 else whole


def _has_float(*operands: NumbaType) -> bool:
    return any(isinstance(operand, types.Float) for operand in operands)


def _choose_remainder(one: NumbaType, other: NumbaType) -> Function:
    return _remainder if _has_float(one, other) else lambda one, other: one % other


def _choose_quotient(one: NumbaType, other: NumbaType) -> Function:
    return _quotient if _has_float(one, other) else lambda one, other: one // other


def _choose_both(one: NumbaType, other: NumbaType) -> Function:
    quotient, remainder = (
        cuda.jit(choose(one, other), device=True)
        for choose in (_choose_quotient, _choose_remainder)
    )
    return lambda one, other: (quotient(one, other), remainder(one, other))


REMAINDERS: Replacements = {
    (operator.mod, 2): _choose_remainder,
    (operator.floordiv, 2): _choose_quotient,
    (divmod, 2): _choose_both,
}
