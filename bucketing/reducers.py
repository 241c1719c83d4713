"""Order statistics as reducers, each written once for the CPU and for CUDA.

They agree with torch: NaN sorts last, and equal messages rank in edge order for the gradient.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from .reducing.reducer import Reducer

__all__ = ["median", "quantile", "topk_sum", "trimmed_mean"]

SHORT = 12
"""Up to this many messages, sorting without branches beats selecting."""


def _shipped(gradient: Callable[..., None]) -> Callable[[Callable[..., float]], Reducer]:
    def make(function: Callable[..., float]) -> Reducer:
        made = Reducer(function)
        made.gradient_function, made.is_trusted = gradient, True
        return made

    return make


def _setting(name: str, value: Any) -> Any:
    if getattr(value, "ndim", 0):
        raise TypeError(f"{name} makes a reducer from a number: pass {name}(number), not {name}")
    return value


def _move_nan_last(messages: Any) -> int:
    """Returns how many messages are numbers."""
    count = 0
    for index in range(len(messages)):
        count += messages[index] == messages[index]
    if count < len(messages):
        place = 0
        for index in range(len(messages)):
            value, messages[index] = messages[index], math.nan
            if value == value:
                messages[place] = value
                place += 1
    return count


def _partition(messages: Any, start: int, stop: int, pivot: float, with_equal: bool) -> int:
    """Move what is below the pivot to the front, without a branch for the CPU to mispredict."""
    for index in range(start, stop):
        value = messages[index]
        messages[index] = messages[start]
        messages[start] = value
        start += (value < pivot) | (with_equal & (value == pivot))
    return start


def _select(messages: Any, start: int, stop: int, rank: int) -> None:
    """Quickselect: put the message of this rank in its place, with none larger before it."""
    state = 1
    while stop - start > SHORT and start <= rank < stop:
        # Pivots from scattered places, so that no regular pattern makes it quadratic.
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        third = (stop - start) // 3
        at = start + (state * third >> 31)
        one, two, three = messages[at], messages[at + third], messages[at + 2 * third]
        pivot = max(min(one, two), min(max(one, two), three))
        split = _partition(messages, start, stop, pivot, False)
        if split == start:  # The pivot is the least, and may be all there is.
            start = _partition(messages, start, stop, pivot, True)
        elif rank < split:
            stop = split
        else:
            start = split
    if start <= rank < stop:
        for index in range(start + 1, stop):
            carried = messages[index]
            for before in range(start, index):
                value = messages[before]
                messages[before] = min(value, carried)
                carried = max(value, carried)
            messages[index] = carried


def _isolate(messages: Any, first: int, last: int) -> int:
    """Put ranks `first` and `last` in their places. Returns how many messages are numbers."""
    numbers = _move_nan_last(messages)
    _select(messages, 0, numbers, first)
    if last > first:
        _select(messages, first + 1, numbers, last)
    return numbers


def _sum_of_ranks(messages: Any, first: int, last: int) -> float:
    _isolate(messages, first, last)
    total = 0.0
    for rank in range(first, last + 1):
        total += messages[rank]
    return total


def _is_below(value: float, other: float) -> bool:
    return value < other or (value == value and other != other)


def _weigh_ranks(
    messages: Any, slopes: Any, first: int, last: int, lead: float, rest: float
) -> None:
    """The message of rank `first` gets the slope `lead`, and the others up to `last` get `rest`."""
    for index in range(len(messages)):
        slopes[index] = messages[index]
    _isolate(slopes, first, last)
    low, high = slopes[first], slopes[last]
    low_rank = high_rank = 0  # The ranks that the next messages equal to `low` and `high` have.
    for value in messages:
        low_rank += _is_below(value, low)
        high_rank += _is_below(value, high)
    for index in range(len(messages)):
        value, rank = messages[index], last
        if _is_below(value, low) or _is_below(high, value):
            rank = -1
        elif not _is_below(low, value):
            rank, low_rank = low_rank, low_rank + 1
        elif not _is_below(value, high):
            rank, high_rank = high_rank, high_rank + 1
        slopes[index] = lead if rank == first else rest if first < rank <= last else 0.0


def _median_gradient(messages: Any, slopes: Any) -> None:
    for index in range(len(messages)):
        if messages[index] != messages[index]:
            slopes[index] = 1
            return
    middle = (len(messages) - 1) // 2
    _weigh_ranks(messages, slopes, middle, middle, 1.0, 0.0)


@_shipped(_median_gradient)
def median(messages: Any) -> float:
    """The lower median, as in `torch.median`."""
    middle = (len(messages) - 1) // 2
    return math.nan if _isolate(messages, middle, middle) < len(messages) else messages[middle]


def _quantile_ranks(messages: Any, q: float) -> tuple[int, int, float]:
    position = q * (len(messages) - 1)
    for value in messages:
        if value != value:
            position = len(messages) - 1.0
    below = int(position)
    return below, below + (position > below), position - below


def _quantile_gradient(messages: Any, slopes: Any, q: float) -> None:
    below, above, share = _quantile_ranks(messages, q)
    _weigh_ranks(messages, slopes, below, above, 1 - share, share)


@_shipped(_quantile_gradient)
def _quantile(messages: Any, q: float) -> float:
    below, above, share = _quantile_ranks(messages, q)
    _isolate(messages, below, above)
    low, high = messages[below], messages[above]
    result: float = low + share * (high - low) if share < 0.5 else high - (1 - share) * (high - low)
    return result


def quantile(q: float) -> Reducer:
    """Interpolates linearly, as `torch.quantile` does."""
    if not 0 <= _setting("quantile", q) <= 1:
        raise ValueError(f"q must be from 0 to 1, got {q}")
    return _quantile.with_arguments(float(q))


def _topk_gradient(messages: Any, slopes: Any, k: int) -> None:
    _weigh_ranks(messages, slopes, max(len(messages) - k, 0), len(messages) - 1, 1.0, 1.0)


@_shipped(_topk_gradient)
def _topk_sum(messages: Any, k: int) -> float:
    return _sum_of_ranks(messages, max(len(messages) - k, 0), len(messages) - 1)


def topk_sum(k: int) -> Reducer:
    """The sum of the `k` largest messages, or of all if there are fewer."""
    if operator.index(_setting("topk_sum", k)) < 1:
        raise ValueError(f"k must be at least 1, got {k}")
    return _topk_sum.with_arguments(int(k))


def _trimmed_gradient(messages: Any, slopes: Any, share: float) -> None:
    cut = int(share * len(messages))
    weight = 1 / (len(messages) - 2 * cut)
    _weigh_ranks(messages, slopes, cut, len(messages) - 1 - cut, weight, weight)


@_shipped(_trimmed_gradient)
def _trimmed_mean(messages: Any, share: float) -> float:
    cut = int(share * len(messages))
    return _sum_of_ranks(messages, cut, len(messages) - 1 - cut) / (len(messages) - 2 * cut)


def trimmed_mean(share: float) -> Reducer:
    """The mean without the `int(share * degree)` smallest and as many largest messages."""
    if not 0 <= _setting("trimmed_mean", share) < 0.5:
        raise ValueError(f"share must be at least 0 and below 0.5, got {share}")
    return _trimmed_mean.with_arguments(float(share))
