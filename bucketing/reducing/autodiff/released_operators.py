"""The operators that programs exported by 0.3.0 name, in terms of today's.

`reduce` gave its results, the degrees, and two arrays for each result that only `reduce_backward`
read. That now finds them again, so they are empty.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from bucketing_kernels.reducers.contract import Kind, Statistic

from ..kernel_calls import INDEX_ARRAYS, Arrays, Evaluation, IndexArrays
from ..messages import programs
from ..messages.formula import Formula
from .gradients import Differentiation, OperandSpec
from .torch_gradients import DERIVATIVE_KEYS, evaluate
from .torch_operators import LIBRARY, call


def _reduction(
    arrays: Arrays, num_nodes: int, kinds: str, settings: Sequence[float], fill: float
) -> tuple[Evaluation, IndexArrays, list[Tensor]]:
    """Values are `(rows, features)`, and weights `(edges, heads)`."""
    values, weights, *ids = arrays[: 2 + INDEX_ARRAYS]
    index_arrays, heads = IndexArrays(*ids), 1 if weights is None else weights.shape[1]
    place = "edge" if index_arrays.sources is None else "source"
    message = Formula.of(place, values.unflatten(1, (heads, values.shape[1] // heads)))
    message = message if weights is None else message.times(weights, message.dtype)
    statistics = map(Statistic, cast(list[Kind], kinds.split()), settings)
    text, numbers = programs.folds(message, list(statistics))
    evaluation = Evaluation(text, numbers, message.shape, num_nodes, values.shape[0], fill)
    return evaluation, index_arrays, message.operands


def _reduce(
    arrays: Arrays, num_nodes: int, kinds: str, settings: Sequence[float], fill: float, keeps: bool
) -> list[Tensor]:
    results = evaluate(*_reduction(arrays, num_nodes, kinds, settings, fill))
    unused = [arrays[2].new_empty(0) for _ in range(1 + 2 * len(results))]
    return [*(result.flatten(1) for result in results), *unused]


def _reduce_backward(
    arrays: Arrays, kinds: str, settings: Sequence[float], for_values: bool, for_weights: bool
) -> list[Tensor]:
    upstreams = arrays[2 + INDEX_ARRAYS :][: len(settings)]
    evaluation, index_arrays, operands = _reduction(
        arrays, upstreams[0].shape[0], kinds, settings, 0
    )
    outputs = evaluate(evaluation, index_arrays, operands, True)
    specs = [OperandSpec(operand.shape, operand.dtype) for operand in operands]
    wanted = [0] * for_values + [1] * for_weights
    upstreams = [upstream.reshape(outputs[0].shape) for upstream in upstreams]
    derivatives = Differentiation(evaluation, specs, wanted, evaluate, call)
    gradients = derivatives.backward(index_arrays, [*operands, *outputs], upstreams)
    return [gradients[at].reshape(arrays[at].shape) for at in wanted]


def _softmax(arrays: Arrays) -> list[Tensor]:
    """The nodes were not counted, so the rows of the layout stand for them."""
    scores, nodes, starts, edges = arrays
    rows = torch.arange(nodes.shape[0], dtype=nodes.dtype, device=nodes.device)

    def run(program: str, formula: Formula) -> list[Tensor]:
        evaluation = Evaluation(program, [], formula.shape, rows.shape[0], 0, 0.0)
        return evaluate(evaluation, IndexArrays(rows, starts, edges), formula.operands)

    shares = programs.softmax(Formula.of("edge", scores), run)
    return run(programs.by_edge(shares), shares)


def register() -> None:
    for name, settings, function in (
        (
            "reduce",
            ", SymInt num_nodes, str kinds, float[] settings, float fill, bool keeps",
            _reduce,
        ),
        (
            "reduce_backward",
            ", str kinds, float[] settings, bool for_values, bool for_weights",
            _reduce_backward,
        ),
        ("softmax", "", _softmax),
    ):
        LIBRARY.define(f"{name}(Tensor?[] arrays{settings}) -> Tensor[]")
        for key in ("CompositeImplicitAutograd", *DERIVATIVE_KEYS[1:]):
            LIBRARY.impl(name, function, key)
