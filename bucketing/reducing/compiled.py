"""Run reducers on values of any shape and type, through the binding of their library."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bucketing_kernels.ordering import INT32_MAX
from bucketing_kernels.reducers.contract import Statistic

from ..arrays.protocols import Array
from .autodiff.binding import Reduction, UserLoop
from .call_inputs import head_shape, weighted
from .kernel_calls import LAY_OUT, SOURCES, Wiring
from .operations import Operations

FLOATS = ("float16", "bfloat16", "float32", "float64")


class Connection(NamedTuple):
    """The edges of one call, ready for kernels in the library of its values."""

    operations: Operations
    wiring: Wiring
    num_nodes: int
    gather: Array | None = None
    is_real: Array | None = None
    """For each edge, if some are padding. Those go to one more node, whose row is dropped."""
    is_valid: Any = None
    """In a JAX trace, whether all ids are in range. If not, every result is NaN."""

    def with_gather(self, gather: Array, rows: int) -> "Connection":
        """The kernels get a checked copy, so the caller may change `gather` afterwards."""
        binding = self.operations.binding()
        if self.is_real is not None:
            gather = gather * self.is_real
        gather, is_valid = binding.guard(gather, rows, "gather")
        wiring = self.wiring
        if wiring.sources is None:
            (sources,) = binding.call(SOURCES, [gather, *wiring.layout], rows)
            wiring = Wiring(*wiring.layout, sources)
        is_valid = both(self.is_valid, is_valid)
        return Connection(self.operations, wiring, self.num_nodes, gather, self.is_real, is_valid)

    def statistics(
        self, statistics: Sequence[Statistic], values: Array, weights: Array | None, fill: float
    ) -> list[Array]:
        operations, dtype = self.operations, _result_type(self.operations, values, weights)
        table = self._table(values, dtype)
        if weights is not None:
            heads = math.prod(head_shape(weights))
            weights = operations.astype(weights.reshape((weights.shape[0], heads)), table.dtype)
            weights = weights if heads else None
        reduction = Reduction(
            self.num_nodes if self.is_real is None else self.num_nodes + 1,
            " ".join([statistic.kind for statistic in statistics]),
            [statistic.setting for statistic in statistics],
            fill,
        )
        results = operations.binding().reduce(reduction, table, weights, self.wiring)
        if self.is_real is not None:
            results = [result[:-1] for result in results]
        return [self._shaped(result, values, dtype) for result in results]

    def loop(self, loop: UserLoop, values: Array, weights: Array | None, fill: float) -> Array:
        wiring = self.wiring
        if weights is not None:
            values, wiring = self._messages(values, weights), Wiring(*wiring.layout)
        dtype = _result_type(self.operations, values, None)
        run_loop = self.operations.binding().run_loop
        result = run_loop(loop, self._table(values, dtype), wiring, self.num_nodes, fill)
        return self._shaped(result, values, dtype)

    def softmax(self, values: Array, weights: Array | None) -> Array:
        scores = self._messages(values, weights)
        dtype = _result_type(self.operations, scores, None)
        shares = self.operations.binding().softmax(self._table(scores, dtype), self.wiring.layout)
        if self.is_real is not None:
            shares = self.operations.keep_rows(shares, self.is_real)
        return self._shaped(shares, scores, dtype)

    def _messages(self, values: Array, weights: Array | None) -> Array:
        if self.gather is not None:
            values = self.operations.take(values, self.operations.copy(self.gather))
        return values if weights is None else weighted(self.operations, values, weights)

    def _table(self, values: Array, dtype: Any) -> Array:
        """Half precision is computed in float32."""
        if values.ndim != 2:
            values = values.reshape((values.shape[0], math.prod(values.shape[1:])))
        wanted = dtype if dtype.itemsize > 2 else "float32"
        return values if values.dtype == wanted else self.operations.astype(values, wanted)

    def _shaped(self, table: Array, like: Array, dtype: Any) -> Array:
        if self.is_valid is not None:
            table = table * self.operations.xp.where(self.is_valid, 1, math.nan)
        if like.ndim != 2:
            table = table.reshape((table.shape[0], *like.shape[1:]))
        return table if table.dtype == dtype else self.operations.astype(table, dtype)


def both(one: Any, other: Any) -> Any:
    """Of two conditions, either of which may be absent."""
    if one is None:
        return other
    return one if other is None else one & other


def _result_type(operations: Operations, values: Array, weights: Array | None) -> Any:
    if (name := operations.dtype_name(values)).startswith(">f"):
        raise TypeError(
            f"a reducer takes floats in the machine's byte order, got {name}: cast them"
        )
    if name not in FLOATS:
        raise TypeError(f"a reducer takes floating-point values, got {name}: cast them")
    if weights is None or weights.dtype == values.dtype:
        return values.dtype
    if "complex" in operations.dtype_name(weights):
        raise TypeError("a reducer takes real weights, got complex ones")
    if operations.dtype_name(weights) not in FLOATS:
        return values.dtype
    return operations.xp.promote_types(values.dtype, weights.dtype)


def connect_padded(operations: Operations, index: Array, num_nodes: int) -> Connection:
    """For an index in which padding has the id `num_nodes`."""
    binding = operations.binding()
    index, is_valid = binding.guard(index, num_nodes + 1, "index")
    wiring = Wiring(*binding.call(LAY_OUT, [index], num_nodes + 1))
    return Connection(operations, wiring, num_nodes, None, index < num_nodes, is_valid)


def on_mailbox(
    operations: Operations,
    run: Callable[[Connection, Array], Array],
    mailbox: Array,
    lengths: Array | None,
) -> Array:
    """`run` on a dense mailbox, as a graph in which every row is a node."""
    if mailbox.ndim < 2 or mailbox.shape[1] == 0:
        raise ValueError(
            f"a mailbox has shape (nodes, degree > 0, ...), got {tuple(mailbox.shape)}"
        )
    nodes, degree = mailbox.shape[:2]
    values, slots = mailbox.reshape((nodes * degree, *mailbox.shape[2:])), nodes * degree
    places = operations.astype(
        operations.arange(slots + 1, mailbox), "int64" if slots > INT32_MAX else "int32"
    )
    if lengths is None:
        wiring = Wiring(places[:nodes], places[::degree], places[:slots])
        return run(Connection(operations, wiring, nodes), values)
    if tuple(lengths.shape) != (nodes,):
        raise ValueError(f"lengths must have shape ({nodes},), got {tuple(lengths.shape)}")
    lengths = operations.indices("lengths", lengths, mailbox)
    readable = operations.readable(lengths)
    if readable is not None and ((readable < 1) | (readable > degree)).any():
        raise ValueError(f"lengths must be from 1 to the mailbox's {degree} slots")
    index = operations.xp.where(places[:degree] < lengths[:, None], places[:nodes, None], nodes)
    return run(connect_padded(operations, index.reshape((slots,)), nodes), values)
