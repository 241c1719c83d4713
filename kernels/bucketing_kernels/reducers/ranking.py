"""Which ranks an order statistic uses. The NumPy fallback calls these, and Numba compiles them."""

import math

from .contract import Kind

ORDER_STATISTICS: tuple[Kind, ...] = (
    "median",
    "quantile",
    "topk_sum",
    "trimmed_mean",
    "lower",
    "higher",
)
MEDIAN, QUANTILE, TOPK_SUM, TRIMMED_MEAN, LOWER, HIGHER = range(len(ORDER_STATISTICS))


def ranks_in_use(rule: int, setting: float, degree: int) -> tuple[int, int, float]:
    """The lowest and the highest rank, and a weight: the highest's share in a quantile, and else
    that of every rank. `rule` is a position in `ORDER_STATISTICS`."""
    if rule == MEDIAN:
        return (degree - 1) // 2, (degree - 1) // 2, 1.0
    if rule == QUANTILE:
        position = setting * (degree - 1)
        return math.floor(position), math.ceil(position), position - math.floor(position)
    if rule in (LOWER, HIGHER):
        position = setting * (degree - 1)
        rank = math.floor(position) if rule == LOWER else math.ceil(position)
        return rank, rank, 1.0
    if rule == TOPK_SUM:
        return int(max(degree - setting, 0.0)), degree - 1, 1.0
    cut = int(setting * degree)
    return cut, degree - 1 - cut, 1 / (degree - 2 * cut)
