"""The table of folds: how a node's messages become one value, and what each passes back.

The order statistics have only their slopes here. Their values come from each target's selection.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .expression import Expression, Term, apply, equal, exp, is_nan, where


class Edge(NamedTuple):
    """What a rule may know of one edge."""

    message: Expression
    id: Expression
    dtype: str
    """That in which the fold is computed."""
    saved: Mapping[str, Expression] = {}
    """For a slope: the `saves` of the edge's node."""
    setting: Term = 0

    def real(self, number: Term) -> Expression:
        return apply(self.dtype, number)


class Accumulator(NamedTuple):
    """The state of some consecutive messages. A kernel keeps only the parts that it needs."""

    begin: Callable[[Edge], Sequence[Expression]]
    merge: Callable[..., Sequence[Expression]]
    """From the earlier and the later state, and how many messages each has."""


class Fold(NamedTuple):
    accumulator: Accumulator | None = None
    finish: Callable[..., Expression] | None = None
    """From the degree and the parts of the state."""
    slope: Callable[[Expression, Edge], Expression] | None = None
    """A change times the derivative by the edge's message. An edge that is not used gets nothing,
    even of a change that is not finite."""
    saves: tuple[str, ...] = ()
    """The folds that the slope reads."""
    gives_ids: bool = False

    @property
    def is_order_statistic(self) -> bool:
        return self.accumulator is None and self.slope is not None


def _extreme(holds: Callable[[Expression, Expression], Expression]) -> Accumulator:
    """The value and its edge. The first of equal messages stays, and so does the first NaN."""

    def merge(
        earlier: Sequence[Expression], later: Sequence[Expression], *_: Expression
    ) -> list[Expression]:
        stays = holds(earlier[0], later[0]) | is_nan(earlier[0])
        return [where(stays, *parts) for parts in zip(earlier, later, strict=True)]

    return Accumulator(lambda edge: [edge.message, edge.id], merge)


def _merge_moments(
    earlier: Sequence[Expression],
    later: Sequence[Expression],
    count: Expression,
    later_count: Expression,
) -> list[Expression]:
    """By Chan, Golub and LeVeque, which for one message is Welford's rule. A mean is kept as its
    distance from the first message, so that close large values keep their digits."""
    (first, mean, squares), (later_first, later_mean, later_squares) = earlier, later
    step, share = (later_first - first) + later_mean - mean, later_count / (count + later_count)
    return [first, mean + step * share, squares + (step * (count * share) * step + later_squares)]


def _variance(
    degree: Expression, first: Expression, mean: Expression, squares: Expression
) -> Expression:
    return squares / degree + ((first + mean) - (first + mean))  # NaN beside an infinite message.


def _merge_exponentials(
    earlier: Sequence[Expression], later: Sequence[Expression], *_: Expression
) -> list[Expression]:
    """The state is the largest message, and the sum of `exp(message - largest)`."""
    (top, total), (later_top, later_total) = earlier, later
    rises = later_top > top
    scale = where(equal(top, later_top), 1, exp(-apply("abs", later_top - top)))
    return [
        where(rises, later_top, top),
        where(rises, total * scale + later_total, total + later_total * scale),
    ]


SUM = Accumulator(lambda edge: [edge.message], lambda earlier, later, *_: [earlier[0] + later[0]])
LEAST, LARGEST = _extreme(Expression.__le__), _extreme(Expression.__ge__)
# Adding a negative zero changes nothing, so a compiler leaves it out.
MOMENTS = Accumulator(lambda edge: [edge.message, edge.real(-0.0), edge.real(-0.0)], _merge_moments)
EXPONENTIALS = Accumulator(lambda edge: [edge.message, edge.real(1)], _merge_exponentials)


def _mean_slope(g: Expression, edge: Edge) -> Expression:
    return g * (1 / edge.real(edge.saved["degree"]))


def _var_slope(g: Expression, edge: Edge) -> Expression:
    return g * (2 / edge.real(edge.saved["degree"])) * (edge.message - edge.saved["centre"])


def _std_slope(g: Expression, edge: Edge) -> Expression:
    is_flat, distance = equal(edge.saved["std"], 0), edge.message - edge.saved["centre"]
    scaled = distance / where(is_flat, 1, edge.saved["std"])
    return where(is_flat, 0, _mean_slope(g, edge) * scaled)


def _sumexp_slope(g: Expression, edge: Edge) -> Expression:
    return g * exp(edge.message - edge.saved["top"])


def _chosen(name: str) -> Callable[[Expression, Edge], Expression]:
    return lambda g, edge: where(equal(edge.id, edge.saved[name]), g, 0)


def _quantile_slope(g: Expression, edge: Edge) -> Expression:
    position = (apply("float64", edge.saved["degree"]) - 1) * edge.setting
    share = position - apply("floor", position)
    is_low, is_high = (equal(edge.id, edge.saved[name]) for name in ("low_edge", "high_edge"))
    weight = where(is_low, edge.real(1 - share), 0) + where(is_high, edge.real(share), 0)
    return where(is_low | is_high, g * weight, 0)


def _ranks_below(
    one: Expression, one_edge: Expression, other: Expression, other_edge: Expression
) -> Expression:
    is_tied = equal(one, other) | (is_nan(one) & is_nan(other))
    return (one < other) | (~is_nan(one) & is_nan(other)) | (is_tied & (one_edge < other_edge))


def _topk_slope(g: Expression, edge: Edge) -> Expression:
    is_below = _ranks_below(edge.message, edge.id, edge.saved["low"], edge.saved["low_edge"])
    return where(is_below, 0, g)


def _trimmed_slope(g: Expression, edge: Edge) -> Expression:
    degree = apply("float64", edge.saved["degree"])
    weight = edge.real(1 / (degree - 2 * apply("floor", degree * edge.setting)))
    is_above = _ranks_below(edge.saved["high"], edge.saved["high_edge"], edge.message, edge.id)
    return where(is_above, 0, _topk_slope(g * weight, edge))


ONE_RANK = Fold(slope=_chosen("low_edge"), saves=("low_edge",))

FOLDS: dict[str, Fold] = {
    "sum": Fold(SUM, lambda degree, total: total, lambda g, edge: g),
    "mean": Fold(SUM, lambda degree, total: total / degree, _mean_slope, ("degree",)),
    "min": Fold(LEAST, lambda degree, least, edge: least, _chosen("argmin"), ("argmin",)),
    "max": Fold(LARGEST, lambda degree, largest, edge: largest, _chosen("argmax"), ("argmax",)),
    "var": Fold(MOMENTS, _variance, _var_slope, ("centre", "degree")),
    "std": Fold(
        MOMENTS,
        lambda *state: apply("sqrt", _variance(*state)),
        _std_slope,
        ("centre", "std", "degree"),
    ),
    "logsumexp": Fold(
        EXPONENTIALS,
        lambda degree, top, total: top + apply("log", total),
        lambda g, edge: _sumexp_slope(g, edge) / edge.saved["sumexp"],
        ("top", "sumexp"),
    ),
    # What the others save, and a softmax is made of. `top` is a shift that counts as constant.
    "argmin": Fold(LEAST, lambda degree, least, edge: edge, gives_ids=True),
    "argmax": Fold(LARGEST, lambda degree, largest, edge: edge, gives_ids=True),
    "centre": Fold(MOMENTS, lambda degree, first, mean, _: first + mean, _mean_slope, ("degree",)),
    "top": Fold(EXPONENTIALS, lambda degree, top, total: top),
    "sumexp": Fold(EXPONENTIALS, lambda degree, top, total: total, _sumexp_slope, ("top",)),
    "degree": Fold(gives_ids=True),
    # The order statistics, and the messages and edges of the lowest and highest rank that they use.
    "median": ONE_RANK,
    "lower": ONE_RANK,
    "higher": ONE_RANK,
    "quantile": Fold(slope=_quantile_slope, saves=("low_edge", "high_edge", "degree")),
    "topk_sum": Fold(slope=_topk_slope, saves=("low_edge", "low")),
    "trimmed_mean": Fold(
        slope=_trimmed_slope, saves=("low_edge", "high_edge", "low", "high", "degree")
    ),
    "low_edge": Fold(gives_ids=True),
    "high_edge": Fold(gives_ids=True),
    "low": Fold(),
    "high": Fold(),
}
