"""The shipped reducers. Each works on one node's messages for one feature.

They agree with torch. Any NaN makes a sum, an extreme, a variance, the median and a quantile NaN,
and otherwise ranks last. Equal messages rank in edge order, which decides who gets the gradient.
"""

import operator
from typing import Any

from bucketing_kernels.reducers.contract import Statistic

from .reducing.reducer import Reducer, SoftmaxReducer, StatisticReducer, plain_number

__all__ = [
    "logsumexp",
    "max",
    "mean",
    "median",
    "min",
    "quantile",
    "softmax",
    "std",
    "sum",
    "topk_sum",
    "trimmed_mean",
    "var",
]

sum: Reducer = StatisticReducer(Statistic("sum"), "The sum.")
mean: Reducer = StatisticReducer(Statistic("mean"), "The mean.")
min: Reducer = StatisticReducer(Statistic("min"), "The least. Of equal ones, the first counts.")
max: Reducer = StatisticReducer(Statistic("max"), "The largest. Of equal ones, the first counts.")
var: Reducer = StatisticReducer(Statistic("var"), "The variance, divided by the degree.")
std: Reducer = StatisticReducer(
    Statistic("std"), "The root of `var`. Its gradient is zero where all messages are equal."
)
logsumexp: Reducer = StatisticReducer(
    Statistic("logsumexp"), "`log(sum(exp(messages)))`, without overflow, as `torch.logsumexp`."
)
median: Reducer = StatisticReducer(Statistic("median"), "The lower median, as `torch.median`.")
softmax: Reducer = SoftmaxReducer(
    "softmax", "For `group_apply`: each edge's share among the edges of its node."
)


def quantile(q: float) -> Reducer:
    """Interpolates linearly, as `torch.quantile` does. Raises `ValueError` unless `0 <= q <= 1`."""
    if not 0 <= _setting("quantile", "q", q) <= 1:
        raise ValueError(f"q must be from 0 to 1, got {q}")
    return StatisticReducer(Statistic("quantile", float(q)), "A quantile.", quantile)


def topk_sum(k: int) -> Reducer:
    """The sum of the `k` largest messages, or of all if there are fewer. Raises `ValueError` unless
    `k >= 1`."""
    if operator.index(_setting("topk_sum", "k", k)) < 1:
        raise ValueError(f"k must be at least 1, got {k}")
    return StatisticReducer(Statistic("topk_sum", int(k)), "The sum of the largest.", topk_sum)


def trimmed_mean(share: float) -> Reducer:
    """The mean without the `int(share * degree)` smallest and as many largest messages. Raises
    `ValueError` unless `0 <= share < 0.5`."""
    if not 0 <= _setting("trimmed_mean", "share", share) < 0.5:
        raise ValueError(f"share must be at least 0 and below 0.5, got {share}")
    return StatisticReducer(
        Statistic("trimmed_mean", float(share)), "A trimmed mean.", trimmed_mean
    )


def _setting(function: str, name: str, value: Any) -> Any:
    if getattr(value, "ndim", 0):
        raise TypeError(
            f"{function} makes a reducer from a number: pass {function}({name}), not {function}"
        )
    return plain_number(name, value)
