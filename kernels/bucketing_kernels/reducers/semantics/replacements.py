"""Operations that Numba gets wrong for some values.

Each function here is a *chooser*: from the types of the operands, it gives the code to compile.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import types

from ..capturing import Function

NumbaType: TypeAlias = Any
Chooser: TypeAlias = Callable[..., Function]
Replacements: TypeAlias = dict[tuple[Function, int], Chooser]
"""By the operation and its number of operands."""

WHOLE = (types.Integer, types.Boolean)
INT64_LIMIT = 2.0**63


def _power(base: NumbaType, exponent: NumbaType) -> Function:
    """Numba raises for a negative whole power of 0.0, where a division gives infinity."""
    is_float = isinstance(getattr(base, "dtype", base), types.Float)
    known = getattr(exponent, "literal_value", None)
    if not is_float or not isinstance(exponent, types.Integer):
        return lambda base, exponent: base**exponent
    if isinstance(base, types.Array):  # Only with a constant does Numba go its own way.
        return lambda base, exponent: np.power(base, exponent)
    if known is None:
        return lambda base, exponent: base**exponent if exponent >= 0 else 1 / base**-exponent
    size = abs(known)  # A constant lets Numba multiply it out.
    if known < 0:
        return lambda base, exponent: 1 / base**size
    return lambda base, exponent: base**size


def _shift_left(number: NumbaType, count: NumbaType) -> Function:
    def checked(number: Any, count: Any) -> Any:
        if count < 0 or (number != 0 and (count > 63 or number << count >> count != number)):
            raise OverflowError("a shift does not fit in 64 bits: use 2.0 ** i for 1 << i")
        return number << min(count, 63)

    are_whole = isinstance(number, WHOLE) and isinstance(count, WHOLE)
    return checked if are_whole else lambda number, count: number << count


def _shift_right(number: NumbaType, count: NumbaType) -> Function:
    def checked(number: Any, count: Any) -> Any:
        if count < 0:
            raise ValueError("negative shift count")
        return number >> count if count < 64 else number >> 63 >> 1

    are_whole = isinstance(number, WHOLE) and isinstance(count, WHOLE)
    return checked if are_whole else lambda number, count: number >> count


def _to_whole(convert: Function) -> Chooser:
    def checked(number: Any) -> Any:
        if not -INT64_LIMIT <= number < INT64_LIMIT:
            raise OverflowError("a float does not fit in a whole number of 64 bits")
        return convert(number)

    def choose(number: NumbaType) -> Function:
        is_float = isinstance(getattr(number, "type", number), types.Float)  # It may be optional.
        return checked if is_float else lambda number: convert(number)

    return choose


def _median(numbers: NumbaType) -> Function:
    return lambda numbers: np.nan if np.isnan(numbers).any() else np.median(numbers)


def require_assigned(is_assigned: NumbaType) -> Function:
    """Numba reads a variable that has no value yet as 0."""

    def check(is_assigned: bool) -> None:
        if not is_assigned:
            raise UnboundLocalError("a variable is read before it has a value")

    return check


REPLACEMENTS: Replacements = {
    (operator.pow, 2): _power,
    (pow, 2): _power,
    (operator.lshift, 2): _shift_left,
    (operator.rshift, 2): _shift_right,
    (np.median, 1): _median,
    **{(each, 1): _to_whole(each) for each in (int, round, math.floor, math.ceil, math.trunc)},
}
