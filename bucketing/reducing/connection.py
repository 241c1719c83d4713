"""Run reducers on messages of any shape and type, through the binding of their library."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bucketing_kernels.formulas.program import FLOATS, working_dtype
from bucketing_kernels.reducers.contract import Layout, Statistic

from ..arrays.libraries import name_of
from ..arrays.protocols import Array
from .autodiff.binding import UserLoop
from .call_inputs import head_shape
from .kernel_calls import LAY_OUT, SOURCES, Evaluation, IndexArrays, is_wide
from .messages import programs
from .messages.formula import Formula
from .messages.views import Message, elementwise, evaluate_parts
from .operations import Operations

MOST_STATISTICS = 8
"""In one pass."""


class Connection(NamedTuple):
    """The edges of one call, ready for kernels in the library of its values."""

    operations: Operations
    index_arrays: IndexArrays
    num_nodes: int
    num_sources: int = 0
    """The rows of the values that are gathered."""
    is_real: Array | None = None
    """For each edge, if some are padding. Those go to one more node, whose row is dropped."""
    is_valid: Any = None
    """In a JAX trace, whether all ids are in range. If not, every result is NaN."""
    protect: Callable[[str, list[Any]], list[Any]] | None = None
    """From a program and its operands, to those that are safe to keep for the backward pass."""

    @property
    def num_edges(self) -> int:
        return self.index_arrays.edges.shape[0]

    def with_gather(self, gather: Array, limit: int, num_sources: int) -> "Connection":
        """The kernels get a checked copy, so the caller may change `gather` afterwards."""
        binding, index_arrays = self.operations.binding(), self.index_arrays
        if self.is_real is not None:
            gather = gather * self.is_real
        gather, is_valid = binding.guard(gather, limit, "gather")
        if index_arrays.sources is None:
            (sources,) = binding.call(SOURCES, [gather, *index_arrays.layout], limit)
            index_arrays = IndexArrays(*index_arrays.layout, sources)
        is_valid = both(self.is_valid, is_valid)
        return Connection(
            self.operations,
            index_arrays,
            self.num_nodes,
            num_sources,
            self.is_real,
            is_valid,
            self.protect,
        )

    def evaluation(
        self, program: str, formula: Formula, numbers: Sequence[float] = (), fill: float = 0.0
    ) -> Evaluation:
        """Of a program of the formula, with its numbers unless others are given."""
        num_nodes = self.num_nodes if self.is_real is None else self.num_nodes + 1
        numbers = numbers or formula.numbers
        return Evaluation(program, numbers, formula.shape, num_nodes, self.num_sources, fill)

    def run(
        self, program: str, formula: Formula, numbers: Sequence[float] = (), fill: float = 0.0
    ) -> list[Array]:
        evaluation = self.evaluation(program, formula, numbers, fill)
        operands = formula.operands
        operands = operands if self.protect is None else self.protect(program, operands)
        return self.operations.binding().evaluate(evaluation, self.index_arrays, operands)

    def build(self, message: Message) -> Array:
        """A row for each edge, which may be an operand itself."""
        return evaluate_parts(self.operations, message, lambda part: [self._build(part)])[0]

    def _build(self, formula: Formula) -> Array:
        if formula.is_operand and formula.steps[0].operation == "edge":
            return self.operations.astype(formula.operands[0], formula.dtype)
        dtype = formula.dtype_name if formula.dtype_name in FLOATS else "float32"
        (built,) = self.run(programs.by_edge(formula, dtype), formula)
        return (
            built if built.dtype == formula.dtype else self.operations.astype(built, formula.dtype)
        )

    def stored(self, formula: Formula) -> Formula:
        """The same messages as a single operand, not rounded to half precision."""
        (built,) = self.run(programs.by_edge(formula, working_dtype(formula.dtype_name)), formula)
        return Formula(Formula.of("edge", built).steps, formula.shape, formula.dtype)

    def for_each_part(
        self,
        message: Message,
        weights: Array | None,
        run: Callable[[Formula, Array | None], list[Array]],
    ) -> list[Array]:
        """`run(formula, weights)` on the parts of a message, with the results put together."""
        heads = () if weights is None else head_shape(weights)
        if isinstance(message, Formula) or weights is None or not heads:
            flat = weights if weights is None or heads else weights.reshape((weights.shape[0],))
            return evaluate_parts(self.operations, message, lambda part: run(part, flat))
        # Each part needs its own heads.
        shape = (*heads, *[1] * (len(message.shape) - len(heads)))
        factor = Formula.of("edge", weights.reshape((weights.shape[0], *shape)))
        product = elementwise(
            [message, factor],
            message.shape,
            lambda parts, _: self.weighted(parts[0], parts[1].operands[0]),
        )
        if product is None:
            return run(Formula.of("edge", self.build(message)), weights)
        return self.for_each_part(product, None, run)

    def statistics(
        self, statistics: Sequence[Statistic], formula: Formula, weights: Array | None, fill: float
    ) -> list[Array]:
        formula, results = self.weighted(formula, weights), []
        if any(kind in programs.ORDER_STATISTICS for kind, _ in statistics):
            formula = self._for_selection(formula)
        for first in range(0, len(statistics), MOST_STATISTICS):
            program, numbers = programs.folds(formula, statistics[first : first + MOST_STATISTICS])
            results += self.run(program, formula, numbers, fill)
        if self.is_real is not None:
            results = [result[:-1] for result in results]
        return [self._finished(result, formula.dtype) for result in results]

    def _for_selection(self, formula: Formula) -> Formula:
        """An order statistic reads one operand, and weights in the type that it computes in."""
        rows, weights = formula.as_weighted_rows() or (None, None)
        if rows is None or name_of(rows.operands[0].dtype) == "bool":
            return self.stored(formula)
        working, astype = working_dtype(formula.dtype_name), self.operations.astype
        if working == "float64":
            rows = rows.with_operands(lambda values: astype(values, working))
        return rows if weights is None else rows.times(astype(weights, working), rows.dtype)

    def loop(self, loop: UserLoop, formula: Formula, weights: Array | None, fill: float) -> Array:
        formula = self.weighted(formula, weights)
        is_read_as_it_is = formula.is_operand and formula.steps[0].operation in ("source", "edge")
        formula = formula if is_read_as_it_is else self.stored(formula)
        (values,), index_arrays = formula.operands, self.index_arrays
        if formula.steps[0].operation == "edge":
            index_arrays = IndexArrays(*index_arrays.layout)
        table = values.reshape((values.shape[0], math.prod(formula.shape)))
        table = self.operations.astype(table, working_dtype(formula.dtype_name))
        result = self.operations.binding().run_loop(loop, table, index_arrays, self.num_nodes, fill)
        return self._finished(result.reshape((self.num_nodes, *formula.shape)), formula.dtype)

    def softmax(self, formula: Formula, weights: Array | None) -> Array:
        scores, connection = self.weighted(formula, weights), self
        if not any(step.operation in ("source", "node") for step in scores.steps):
            connection = by_rows(self.operations, self.index_arrays.layout)
        shares = connection.build(connection.shares(scores))
        if self.is_real is not None:
            shares = self.operations.keep_rows(shares, self.is_real)
        return self._finished(shares, shares.dtype)

    def shares(self, scores: Formula) -> Formula:
        """The softmax as a formula. A score's gradient is the difference of two parts, which must
        not be rounded to half precision first."""
        operations = self.operations

        def widened(operand: Array) -> Array:
            is_half = operand.dtype.itemsize == 2 and operations.needs_gradient(operand)
            return operations.astype(operand, "float32") if is_half else operand

        return programs.softmax(scores.with_operands(widened), self.run)

    def weighted(self, formula: Formula, weights: Array | None) -> Formula:
        """Raises `TypeError` for messages or weights that a reducer does not take."""
        operations = self.operations
        dtype = result_type(operations, formula.dtype, weights)
        if weights is None:
            return formula
        if weights.ndim > 1 + len(formula.shape):
            weights = weights.reshape((weights.shape[0], *head_shape(weights)))
        if name_of(weights.dtype) not in FLOATS:
            weights = operations.astype(weights, working_dtype(name_of(dtype)))
        return formula.times(weights, dtype)

    def _finished(self, result: Array, dtype: Any) -> Array:
        if self.is_valid is not None:
            result = result * self.operations.xp.where(self.is_valid, 1, math.nan)
        return result if result.dtype == dtype else self.operations.astype(result, dtype)


def both(one: Any, other: Any) -> Any:
    """Of two conditions, either of which may be absent."""
    if one is None:
        return other
    return one if other is None else one & other


def result_type(operations: Operations, dtype: Any, weights: Array | None) -> Any:
    """Of a reducer of messages of this type."""
    if (name := name_of(dtype)).startswith(">f"):
        raise TypeError(
            f"a reducer takes floats in the machine's byte order, got {name}: cast them"
        )
    if name not in FLOATS:
        raise TypeError(f"a reducer takes floating-point values, got {name}: cast them")
    if weights is None or weights.dtype == dtype:
        return dtype
    if "complex" in operations.dtype_name(weights):
        raise TypeError("a reducer takes real weights, got complex ones")
    if operations.dtype_name(weights) not in FLOATS:
        return dtype
    return operations.xp.promote_types(dtype, weights.dtype)


def by_rows(operations: Operations, layout: Layout[Array]) -> Connection:
    """With the rows of the layout for nodes. They are in order, and no more than the edges."""
    nodes, starts, edges = layout
    rows = operations.arange(nodes.shape[0], nodes, nodes.dtype)
    return Connection(operations, IndexArrays(rows, starts, edges), nodes.shape[0])


def connect_padded(operations: Operations, index: Array, num_nodes: int) -> Connection:
    """For an index in which padding has the id `num_nodes`."""
    binding = operations.binding()
    index, is_valid = binding.guard(index, num_nodes + 1, "index")
    index_arrays = IndexArrays(*binding.call(LAY_OUT, [index], num_nodes + 1))
    return Connection(operations, index_arrays, num_nodes, 0, index < num_nodes, is_valid)


def on_mailbox(
    operations: Operations,
    run: Callable[[Connection, Formula], Array],
    mailbox: Array,
    lengths: Array | None,
) -> Array:
    """`run` on a dense mailbox, as a graph in which every row is a node."""
    if mailbox.ndim < 2 or mailbox.shape[1] == 0:
        raise ValueError(
            f"a mailbox has shape (nodes, degree > 0, ...), got {tuple(mailbox.shape)}"
        )
    nodes, degree = mailbox.shape[:2]
    slots = nodes * degree
    values = Formula.of("edge", mailbox.reshape((slots, *mailbox.shape[2:])))
    places = operations.arange(slots + 1, mailbox, "int64" if is_wide(slots) else "int32")
    if lengths is None:
        index_arrays = IndexArrays(places[:nodes], places[::degree], places[:slots])
        return run(Connection(operations, index_arrays, nodes), values)
    if tuple(lengths.shape) != (nodes,):
        raise ValueError(f"lengths must have shape ({nodes},), got {tuple(lengths.shape)}")
    lengths = operations.indices("lengths", lengths, mailbox)
    readable = operations.readable(lengths)
    if readable is not None and ((readable < 1) | (readable > degree)).any():
        raise ValueError(f"lengths must be from 1 to the mailbox's {degree} slots")
    index = operations.xp.where(places[:degree] < lengths[:, None], places[:nodes, None], nodes)
    return run(connect_padded(operations, index.reshape((slots,)), nodes), values)
