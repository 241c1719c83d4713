"""PyG's aggregations on our reducers, with PyG's own conventions."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import aggr

from bucketing_kernels.reducers.contract import Kind, Statistic

from .. import reducers
from ..arrays.protocols import Array
from ..reducing.autodiff.torch_binding import TORCH_BINDING
from ..reducing.autodiff.torch_operators import is_transformed
from ..reducing.connection import Connection
from ..reducing.messages import programs
from ..reducing.messages.formula import Formula
from ..reducing.reducer import Reducer, ShippedReducer, StatisticReducer
from .stock import AGGREGATION_STEPS, ORIGINALS, is_stock

LEAST_STD = math.sqrt(1e-5)
"""Up to this, PyG's `std` is zero."""
SAME = {
    aggr.SumAggregation: reducers.sum,
    aggr.MeanAggregation: reducers.mean,
    aggr.MinAggregation: reducers.min,
    aggr.MaxAggregation: reducers.max,
}
SPREADS = (aggr.VarAggregation, aggr.StdAggregation)
RECURRENT = (aggr.LSTMAggregation, aggr.GRUAggregation)
QUANTILES = (aggr.QuantileAggregation, aggr.MedianAggregation)


class Recipe(NamedTuple):
    reducers: list[Reducer]
    finish: Callable[..., Tensor]
    """From the axis of the nodes and the reducers' results, to PyG's result."""


class SoftmaxMean(ShippedReducer):
    """`SoftmaxAggregation` in three passes over the edges, where its own code takes six."""

    def __init__(self, aggregation: aggr.SoftmaxAggregation) -> None:
        super().__init__("softmax mean", "")
        self.temperature = aggregation.t
        self.is_semi_grad = aggregation.semi_grad and not aggregation.learn

    def _run(
        self, connection: Connection, formula: Formula, weights: Array | None, fill: float
    ) -> Array:
        if isinstance(self.temperature, Tensor):
            factor = Formula.of("shared", self.temperature)
        else:
            factor = Formula.of_number(float(self.temperature))
        scores = Formula.apply("mul", [formula, factor], formula.shape, formula.dtype)
        if self.is_semi_grad:
            scores = scores.with_operands(Tensor.detach)
        total, weight = programs.softmax_sums(formula, scores, connection.run)
        mean: Array = total / (weight + 1e-16)
        return mean


def why_not(aggregation: aggr.Aggregation) -> str | None:
    """Why `aggregate` cannot stand in for it, if it cannot."""
    parts = parts_of(aggregation)
    for part in parts:
        if type(part) in RECURRENT:
            return f"it has PyG's {type(part).__name__}: replace it by that of bucketing.pyg"
        is_softmax = type(part) is aggr.SoftmaxAggregation and part.channels == 1
        if type(part) not in (*SAME, *SPREADS, *QUANTILES) and not is_softmax:
            return f"no reducer matches {type(part).__name__}"
        if type(part) in QUANTILES and part.interpolation == "nearest":
            return "PyG's nearest quantile depends on the degrees of other nodes"
    for module in (aggregation, *parts, *(part.var_aggr for part in parts if _is_std(part))):
        if (name := _replaced_step(module)) is not None:
            return f"the {name} of its {type(module).__name__} was replaced"
    if len({_is_semi_grad(part) for part in parts if type(part) in SPREADS}) > 1:
        return "PyG mixes up var and std that differ in semi_grad"
    return None


def keeps_type(aggregation: aggr.Aggregation, messages: Tensor) -> bool:
    """Whether PyG's result has the messages' type, as ours has. A learned temperature may widen it,
    and so may autocast in a softmax."""
    return all(
        messages.dtype.itemsize > 2 and getattr(part.t, "dtype", messages.dtype) == messages.dtype
        for part in parts_of(aggregation)
        if type(part) is aggr.SoftmaxAggregation
    )


def is_only_sums(aggregation: aggr.Aggregation) -> bool:
    return type(aggregation) in (aggr.SumAggregation, aggr.MeanAggregation)


def aggregate(
    aggregation: aggr.Aggregation,
    index: Tensor,
    num_nodes: int,
    axis: int,
    reduce: Callable[[list[Reducer]], list[Tensor]],
) -> Tensor:
    """`reduce` gives each reducer's result, with its nodes along `axis`."""
    recipes = [_recipe(part, index, num_nodes) for part in parts_of(aggregation)]
    results = reduce([reducer for recipe in recipes for reducer in recipe.reducers])
    outs = [recipe.finish(axis, *[results.pop(0) for _ in recipe.reducers]) for recipe in recipes]
    return aggregation.combine(outs) if type(aggregation) is aggr.MultiAggregation else outs[0]


def parts_of(aggregation: aggr.Aggregation) -> list[aggr.Aggregation]:
    return list(aggregation.aggrs) if type(aggregation) is aggr.MultiAggregation else [aggregation]


def _replaced_step(module: aggr.Aggregation) -> str | None:
    """`fusibility` looks after a `forward` that is set on the module itself."""
    for name in AGGREGATION_STEPS:
        if type(module) not in ORIGINALS or not is_stock(type(module), name, type(module)):
            return name
    return "reduce" if "reduce" in vars(module) else None


def _is_std(part: aggr.Aggregation) -> bool:
    return type(part) is aggr.StdAggregation


def _is_semi_grad(spread: aggr.Aggregation) -> bool:
    return bool(getattr(spread, "var_aggr", spread).semi_grad)


def _recipe(part: aggr.Aggregation, index: Tensor, num_nodes: int) -> Recipe:
    if type(part) in SAME:
        return Recipe([SAME[type(part)]], lambda axis, result: result)
    if type(part) is aggr.SoftmaxAggregation:
        return Recipe([SoftmaxMean(part)], lambda axis, result: result)
    if type(part) in QUANTILES:
        return _quantile_recipe(part, index, num_nodes)
    is_std = _is_std(part)
    if not _is_semi_grad(part):
        if is_std:
            return Recipe([reducers.std], lambda axis, std: torch.threshold(std, LEAST_STD, 0.0))
        return Recipe([reducers.var], lambda axis, var: var)

    def through_the_mean_alone(axis: int, var: Tensor, mean: Tensor) -> Tensor:
        var = var.detach() - 2 * mean.detach() * (mean - mean.detach())
        return torch.threshold(var.clamp(min=1e-6).sqrt(), LEAST_STD, 0.0) if is_std else var

    return Recipe([reducers.var, reducers.mean], through_the_mean_alone)


def _quantile_recipe(part: aggr.Aggregation, index: Tensor, num_nodes: int) -> Recipe:
    """Unlike `reducers.quantile`, PyG's ranks NaN last and goes on."""
    qs = _quantiles_of(part)
    sides: list[Kind] = (
        [part.interpolation] if part.interpolation in ("lower", "higher") else ["lower", "higher"]
    )
    wanted: list[Reducer] = [
        StatisticReducer(Statistic(side, _nudged(q, side)), "") for q in qs for side in sides
    ]

    def finish(axis: int, *results: Tensor) -> Tensor:
        shape = [-1 if at == axis else 1 for at in range(results[0].ndim)]
        outs = list(results)
        if len(sides) == 2 or part.fill_value != 0:
            degrees = (
                index.new_zeros(num_nodes).index_add_(0, index, torch.ones_like(index)).view(shape)
            )
        if len(sides) == 2:
            outs = []
            for q, low, high in zip(qs, results[::2], results[1::2], strict=True):
                if part.interpolation == "midpoint":
                    outs.append(0.5 * low + 0.5 * high)
                else:
                    outs.append(low + (high - low) * _share(q, degrees, low))
        if part.fill_value != 0:
            outs = [out.masked_fill(degrees == 0, part.fill_value) for out in outs]
        if len(outs) == 1:
            return outs[0]
        join = torch.stack if axis == outs[0].ndim - 1 else torch.cat
        return join(outs, dim=axis + 1)

    return Recipe(wanted, finish)


def _quantiles_of(part: aggr.Aggregation) -> list[float]:
    """Those in its buffer, where that can be read without a wait or a guard."""
    is_recorded = torch.compiler.is_compiling() or TORCH_BINDING.is_tracing(part.q)
    buffer = part.q if is_recorded else torch.func.debug_unwrap(part.q)
    if not is_recorded and buffer is part.q and buffer.is_cpu and not is_transformed():
        return [round(q, 7) for q in buffer[:, 0].tolist()]  # As it was typed.
    qs = list(part._q) if isinstance(part._q, (list, tuple)) else [part._q]
    for place, q in enumerate(qs):
        is_same = (buffer[..., place, 0] - q).abs() <= max(torch.finfo(buffer.dtype).eps, 1e-6)
        torch._assert_async(is_same.all(), "q has changed: make a new aggregation with that q")
    return qs


def _share(q: float, degrees: Tensor, like: Tensor) -> Tensor:
    last = degrees.double() - 1
    return (q * last - (_nudged(q, "lower") * last).floor()).to(like.dtype)


def _nudged(q: float, side: str) -> float:
    """PyG finds the rank in float32, where 0.29 times 100 is 29 and not just below it."""
    if (q * 1024) % 1 == 0:
        return float(q)
    return min(q * (1 + 2**-24), 1.0) if side == "lower" else q * (1 - 2**-24)
