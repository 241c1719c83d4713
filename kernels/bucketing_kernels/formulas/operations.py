"""The table of elementwise operations. Values and slopes are torch's, at kinks and NaN too."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from .expression import Expression, Term, apply, equal, exp, is_nan, where

Slopes: TypeAlias = Callable[..., Sequence[Expression | None]]


class Operation(NamedTuple):
    """Either it has a `definition` in other operations, or it is spelled for each target."""

    arity: int
    slopes: Slopes | None = None
    """From a change `g`, the result `y` and the arguments: `g` times the derivative by each
    argument, or `None` for no derivative. The same rule serves both modes."""
    definition: Callable[..., Expression] | None = None
    numpy: str = ""
    """A function of NumPy or of `scipy.special`."""
    cuda: str = ""
    llvm: str = ""
    """An instruction, a comparison, an intrinsic, or a function of `llvm.functions`."""
    conditions: int = 0
    """How many of the first arguments are booleans."""
    dtype: str = ""
    """That of the result, unless it is that of the arguments."""


def _function(name: str, slope: Callable[..., Expression], llvm: str = "") -> Operation:
    """One that NumPy and CUDA both have under this name."""
    return Operation(1, lambda *each: [slope(*each)], None, name, name + "({})", llvm or name)


def _defined(definition: Callable[..., Expression], slope: Callable[..., Expression]) -> Operation:
    """One whose further arguments are settings, which get no gradient."""
    arity = definition.__code__.co_argcount
    return Operation(arity, lambda *each: [slope(*each), *[None] * (arity - 1)], definition)


def _comparison(symbol: str, numpy: str) -> Operation:
    return Operation(2, None, None, numpy, f"{{}} {symbol} {{}}", symbol, dtype="bool")


def _logical(arity: int, numpy: str, cuda: str, llvm: str) -> Operation:
    return Operation(arity, None, None, numpy, cuda, llvm, conditions=arity, dtype="bool")


def _conversion(dtype: str) -> Operation:
    return Operation(1, lambda g, y, x: [g], dtype=dtype)


def _maximum(a: Expression, b: Expression) -> Expression:
    return where((a > b) | is_nan(a), a, b)


def _minimum(a: Expression, b: Expression) -> Expression:
    return where((a < b) | is_nan(a), a, b)


def _shared_on_a_tie(g: Expression, a: Expression, b: Expression) -> list[Expression]:
    """The slopes of `maximum(a, b)`."""
    share = where(equal(a, b), g * 0.5, g)
    return [where(a < b, 0, share), where(a > b, 0, share)]


def _clamp_slopes(
    g: Expression, y: Expression, x: Expression, low: Expression, high: Expression
) -> list[Expression]:
    takes = ((x >= low) & (x <= high), (x < low) & (low < high), (x > high) | (high < low))
    return [where(condition, g, 0) for condition in takes]


def _power_slopes(
    g: Expression, y: Expression, base: Expression, exponent: Expression, name: str = "pow"
) -> list[Expression]:
    by_base = g * (exponent * apply(name, base, exponent - 1))
    by_exponent = g * where(equal(base, 0) & (exponent >= 0), 0, y * apply("log", base))
    return [where(equal(exponent, 0), 0, by_base), by_exponent]


def _power_by_number(base: Expression, exponent: Expression) -> Expression:
    """torch and NumPy take a root for a plain 0.5, which differs at -0.0 and at minus infinity."""
    root, power = apply("sqrt", base), apply("pow", base, exponent)
    return where(equal(exponent, 0.5), root, where(equal(exponent, -0.5), 1 / root, power))


def _erf(x: Expression) -> Expression:
    """Near zero a Taylor series keeps the digits that the subtraction would lose."""
    series: Term = 0
    for k in reversed(range(8)):
        series = series * -(x * x) + 2 / math.sqrt(math.pi) / (math.factorial(k) * (2 * k + 1))
    return where(apply("abs", x) < 0.2, x * series, 1 - apply("erfc", x))


def _logaddexp(a: Expression, b: Expression) -> Expression:
    gap = where(equal(a, b), 0, apply("abs", a - b))  # Equal infinities have none.
    return _maximum(a, b) + apply("log1p", exp(-gap))


def _normal_share(x: Expression) -> Expression:
    return 0.5 * apply("erfc", x * -math.sqrt(0.5))


def _gelu_tanh(x: Expression) -> Expression:
    return apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))


def _gelu_tanh_slope(g: Expression, y: Expression, x: Expression) -> Expression:
    tanh, inner_slope = _gelu_tanh(x), math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * (x * x))
    return g * (0.5 * (1 + tanh) + 0.5 * x * (1 - tanh * tanh) * inner_slope)


def _sigmoid(x: Expression) -> Expression:
    return apply("sigmoid", x)


OPERATIONS: dict[str, Operation] = {
    "add": Operation(2, lambda g, y, a, b: [g, g], None, "add", "{} + {}", "fadd"),
    "sub": Operation(2, lambda g, y, a, b: [g, -g], None, "subtract", "{} - {}", "fsub"),
    "mul": Operation(
        2, lambda g, y, a, b: [g * b, g * a], None, "multiply", "product({}, {})", "fmul"
    ),
    "div": Operation(
        2, lambda g, y, a, b: [g / b, -g * (y / b)], None, "divide", "{} / {}", "fdiv"
    ),
    "neg": Operation(1, lambda g, y, x: [-g], None, "negative", "-{}", "fneg"),
    "pow": Operation(2, _power_slopes, None, "power", "pow({}, {})", "power"),
    "pow_by_number": _defined(
        _power_by_number, lambda g, y, x, n: _power_slopes(g, y, x, n, "pow_by_number")[0]
    ),
    "square": _defined(lambda x: x * x, lambda g, y, x: g * (2 * x)),
    "reciprocal": _defined(lambda x: 1 / x, lambda g, y, x: -g * (y * y)),
    "sqrt": _function("sqrt", lambda g, y, x: g / (2 * y), "llvm.sqrt"),
    "rsqrt": _defined(lambda x: 1 / apply("sqrt", x), lambda g, y, x: -0.5 * g * (y * y * y)),
    "exp": _function("exp", lambda g, y, x: g * y),
    "expm1": _function("expm1", lambda g, y, x: g * (y + 1)),
    "log": _function("log", lambda g, y, x: g / x),
    "log1p": _function("log1p", lambda g, y, x: g / (x + 1)),
    "sin": _function("sin", lambda g, y, x: g * apply("cos", x)),
    "cos": _function("cos", lambda g, y, x: g * -apply("sin", x)),
    "tanh": _function("tanh", lambda g, y, x: g * (1 - y * y)),
    "erfc": _function("erfc", lambda g, y, x: -2 / math.sqrt(math.pi) * exp(-(x * x)) * g),
    "erf": _defined(_erf, lambda g, y, x: 2 / math.sqrt(math.pi) * exp(-(x * x)) * g),
    "logaddexp": Operation(
        2, lambda g, y, a, b: [g * _sigmoid(a - b), g * _sigmoid(b - a)], _logaddexp
    ),
    "floor": Operation(1, None, None, "floor", "floor({})", "llvm.floor"),
    "abs": Operation(
        1,
        lambda g, y, x: [g * where(x > 0, 1, where(x < 0, -1, 0))],
        None,
        "abs",
        "fabs({})",
        "llvm.fabs",
    ),
    "maximum": Operation(2, lambda g, y, a, b: _shared_on_a_tie(g, a, b), _maximum),
    "minimum": Operation(2, lambda g, y, a, b: _shared_on_a_tie(g, a, b)[::-1], _minimum),
    "clamp": Operation(3, _clamp_slopes, lambda x, low, high: _minimum(_maximum(x, low), high)),
    "clamp_min": Operation(
        2, lambda g, y, x, low: [where(x >= low, g, 0), where(x < low, g, 0)], _maximum
    ),
    "clamp_max": Operation(
        2, lambda g, y, x, high: [where(x <= high, g, 0), where(x > high, g, 0)], _minimum
    ),
    "relu": _defined(lambda x: where(x < 0, 0, x), lambda g, y, x: where(x <= 0, 0, g)),
    "leaky_relu": _defined(
        lambda x, slope: where(x > 0, x, x * slope),
        lambda g, y, x, slope: where(x > 0, g, g * slope),
    ),
    "elu": _defined(
        lambda x, alpha: where(x > 0, x, alpha * apply("expm1", x)),
        # The inner `where` keeps an overflow out of the second derivative.
        lambda g, y, x, alpha: where(x > 0, g, g * alpha * exp(where(x > 0, 0, x))),
    ),
    "gelu": _defined(
        lambda x: x * _normal_share(x),
        lambda g, y, x: g * (_normal_share(x) + x * exp(-0.5 * (x * x)) / math.sqrt(2 * math.pi)),
    ),
    "gelu_tanh": _defined(lambda x: 0.5 * x * (1 + _gelu_tanh(x)), _gelu_tanh_slope),
    "sigmoid": _defined(lambda x: 1 / (1 + exp(-x)), lambda g, y, x: g * (1 - y) * y),
    "silu": _defined(
        lambda x: x * _sigmoid(x), lambda g, y, x: g * _sigmoid(x) * (1 + x * (1 - _sigmoid(x)))
    ),
    "softsign": _defined(
        lambda x: x / (1 + apply("abs", x)),
        lambda g, y, x: g * (1 - apply("abs", y)) / (1 + apply("abs", x)),
    ),
    "softplus": _defined(
        lambda x, beta, limit: where(x * beta > limit, x, apply("log1p", exp(x * beta)) / beta),
        lambda g, y, x, beta, limit: where(x * beta > limit, g, g * _sigmoid(x * beta)),
    ),
    # An edge's share in a softmax, from its node's `top` and `sumexp`. An infinite top gives NaN.
    "share": Operation(
        3,
        lambda g, y, x, top, total: [g * y, None, -(g * y) / total],
        lambda x, top, total: exp(x - top) / (total + (top - top)),
    ),
    "lt": _comparison("<", "less"),
    "le": _comparison("<=", "less_equal"),
    "gt": _comparison(">", "greater"),
    "ge": _comparison(">=", "greater_equal"),
    "eq": _comparison("==", "equal"),
    "ne": _comparison("!=", "not_equal"),
    "logical_and": _logical(2, "logical_and", "{} & {}", "and_"),
    "logical_or": _logical(2, "logical_or", "{} | {}", "or_"),
    "logical_not": _logical(1, "logical_not", "!{}", "not_"),
    "where": Operation(
        3,
        lambda g, y, condition, a, b: [None, where(condition, g, 0), where(condition, 0, g)],
        None,
        "where",
        "{} ? {} : {}",
        "select",
        conditions=1,
    ),
    "float32": _conversion("float32"),
    "float64": _conversion("float64"),
}
