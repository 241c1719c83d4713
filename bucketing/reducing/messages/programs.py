"""The text of the programs that fold a formula, or that build it for each edge."""

from collections.abc import Callable, Sequence

from bucketing_kernels.formulas.folds import FOLDS
from bucketing_kernels.formulas.program import working_dtype
from bucketing_kernels.reducers.contract import Statistic

from ...arrays.protocols import Array
from .formula import Formula

ORDER_STATISTICS = frozenset(name for name, fold in FOLDS.items() if fold.is_order_statistic)


def _steps(formula: Formula) -> str:
    words = [
        f"{operation}:{','.join([str(at) for at in arguments])}" if arguments else operation
        for operation, arguments, _ in formula.steps
    ]
    return " ".join(words)


def folds(formula: Formula, statistics: Sequence[Statistic]) -> tuple[str, list[float]]:
    """With its numbers. An order statistic of half precision comes in float32."""
    steps, numbers, outputs = _steps(formula), formula.numbers, ""
    message = last = len(formula.steps) - 1
    dtype = formula.dtype_name
    for kind, setting in statistics:
        if kind in ORDER_STATISTICS:
            steps, last = steps + " number", last + 1
            numbers.append(setting)
            outputs += f" node:{kind}:{message}:{working_dtype(dtype)}:{last}"
        else:
            outputs += f" node:{kind}:{message}:{dtype}"
    return f"{steps} ->{outputs}", numbers


def by_edge(formula: Formula, dtype: str = "", kept_axes: str | None = None) -> str:
    kept_axes = "1" * len(formula.shape) if kept_axes is None else kept_axes
    output = f"edge:{kept_axes}:{len(formula.steps) - 1}:{dtype or formula.dtype_name}"
    return f"{_steps(formula)} -> {output}"


def softmax(scores: Formula, run: Callable[[str, Formula], Sequence[Array]]) -> Formula:
    """Each edge's share among its node's edges. `run` evaluates a program of the formula."""
    output = f"{len(scores.steps) - 1}:{working_dtype(scores.dtype_name)}"
    totals = run(f"{_steps(scores)} -> node:top:{output} node:sumexp:{output}", scores)
    arguments = [scores, *[Formula.of("node", total) for total in totals]]
    return Formula.apply("share", arguments, scores.shape, scores.dtype)


def softmax_sums(
    values: Formula, scores: Formula, run: Callable[[str, Formula], Sequence[Array]]
) -> Sequence[Array]:
    """For each node, the numerator and the denominator of its values' mean under the softmax of the
    scores. They share one pass, and so do their gradients."""
    shape, dtype, name = values.shape, values.dtype, values.dtype_name
    (top,) = run(f"{_steps(scores)} -> node:top:{len(scores.steps) - 1}:{name}", scores)
    shifted = Formula.apply("sub", [scores, Formula.of("node", top)], shape, dtype)
    weights = Formula.apply("exp", [shifted], shape, dtype)
    terms = Formula.apply("mul", [weights, values], shape, dtype)
    sums = [f"node:sum:{len(each.steps) - 1}:{name}" for each in (terms, weights)]
    return run(f"{_steps(terms)} -> {' '.join(sums)}", terms)
