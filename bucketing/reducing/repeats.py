"""Calls that a schedule has seen before. On a small graph, checking the arguments and writing the
program would take longer than the kernel does."""

from typing import Any, NamedTuple

from ..arrays.protocols import Array
from .autodiff.binding import Binding
from .call_inputs import Inputs
from .kernel_calls import Evaluation, IndexArrays
from .messages import programs
from .messages.formula import Formula
from .reducer import StatisticReducer
from .structure import Structure

MOST_CALLS = 64
PLAIN_ARRAYS = ("ndarray", "Tensor", "Parameter")
"""Of NumPy, CuPy and torch. Their subclasses may hide masks or symbolic sizes."""


def signature(reducer: object, values: Any, weights: Any) -> tuple[object, ...] | None:
    """All that the checks and the program depend on, for a call with no other arguments."""
    if type(reducer) is not StatisticReducer or type(values).__name__ not in PLAIN_ARRAYS:
        return None
    key = (reducer.statistic, type(values), values.dtype, values.shape, _place(values))
    if weights is None:
        return key
    if type(weights).__name__ not in PLAIN_ARRAYS:
        return None
    return *key, type(weights), weights.dtype, weights.shape, _place(weights)


def _place(array: Any) -> object:
    """CuPy's devices cannot be hashed."""
    device = array.device
    return getattr(device, "id", device)


class Repeat(NamedTuple):
    """A call that is one evaluation of the arrays as they are, on the schedule's own layout."""

    binding: Binding
    evaluation: Evaluation
    index_arrays: IndexArrays

    def run(self, values: Array, weights: Array | None) -> Array:
        operands = [values] if weights is None else [values, weights]
        return self.binding.evaluate(self.evaluation, self.index_arrays, operands)[0]


class Repeats:
    """Those of one schedule, by their signatures."""

    def __init__(self) -> None:
        self.ready: dict[object, Repeat] = {}
        self._counts: dict[object, int] = {}

    def note(
        self, key: object, reducer: StatisticReducer, structure: Structure, inputs: Inputs
    ) -> None:
        """A call has succeeded. Most schedules are used once, so only the second is prepared."""
        if key in self._counts or len(self._counts) < MOST_CALLS:
            self._counts[key] = self._counts.get(key, 0) + 1
            if self._counts[key] == 2 and (repeat := _repeat_of(reducer, structure, inputs)):
                self.ready[key] = repeat


def _repeat_of(reducer: StatisticReducer, structure: Structure, inputs: Inputs) -> Repeat | None:
    if reducer.statistic.kind in programs.ORDER_STATISTICS:
        return None
    connection, rows = structure.connect(inputs), inputs.arrays[0]
    formula = Formula.of("edge" if inputs.gather is None else "source", rows)
    formula = connection.weighted(formula, inputs.weights)
    is_as_given = inputs.weights is None or formula.operands[-1] is inputs.weights
    if not is_as_given or connection.index_arrays is not structure.parts.index_arrays:
        return None
    evaluation = connection.evaluation(programs.folds(formula, [reducer.statistic])[0], formula)
    return Repeat(connection.operations.binding(), evaluation, connection.index_arrays)
