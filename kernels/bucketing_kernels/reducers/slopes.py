"""The derivatives of the shipped reducers as plain array operations, in any library.

This is the NumPy fallback's backward pass. In torch it also gives what the kernels do not: forward
mode and second derivatives. Every array has a row for each edge.
"""

from typing import Any

from .contract import Statistic


def slopes(
    xp: Any, statistic: Statistic, messages: Any, edges: Any, degrees: Any, chosen: Any, marks: Any
) -> Any:
    """The derivative of each edge's node's result by that edge's message.

    `edges` and `degrees` are columns, the degrees in float64. `chosen` and `marks` are what the
    forward pass kept of each edge's node.
    """
    kind, setting = statistic
    if kind in ("var", "std"):
        half = (messages - marks[0]) / xp.astype(degrees, messages.dtype)
        if kind == "var":
            return 2 * half
        is_flat = marks[1] == 0
        return xp.where(is_flat, 0.0, half / xp.where(is_flat, 1.0, marks[1]))

    weight = xp.ones_like(degrees)
    if kind == "mean":
        weight = 1 / degrees
    elif kind in ("min", "max", "median", "lower", "higher"):
        weight = weight * (chosen[0] == edges)
    elif kind == "quantile":
        share = setting * (degrees - 1) % 1
        weight = (1 - share) * (chosen[0] == edges) + share * (chosen[1] == edges)
    elif kind in ("topk_sum", "trimmed_mean"):
        weight = weight * ~_ranks_below(messages, edges, marks[0], chosen[0])
        if kind == "trimmed_mean":
            weight = weight * ~_ranks_below(marks[1], chosen[1], messages, edges)
            weight = weight / (degrees - 2 * xp.floor(setting * degrees))
    return xp.broadcast_to(xp.astype(weight, messages.dtype), messages.shape)


def times(xp: Any, statistic: Statistic, slope: Any, change: Any) -> Any:
    """An edge that is not used gets nothing, even of a change that is not finite."""
    if statistic.kind in ("var", "std"):
        return slope * change  # These use every edge, and a slope of zero has its own derivative.
    return xp.where(slope == 0, 0.0, slope * change)


def _ranks_below(one: Any, one_edge: Any, other: Any, other_edge: Any) -> Any:
    is_number, is_other_nan = one == one, other != other
    is_tied = (one == other) | (~is_number & is_other_nan)
    return (one < other) | (is_number & is_other_nan) | (is_tied & (one_edge < other_edge))
