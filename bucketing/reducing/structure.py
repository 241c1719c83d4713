"""A graph's edges as a `Schedule` holds them, and the forms that kernels and functions need.

The kernels' `Layout` is the one that is built. Everything else is derived from it on demand, so
that building reads nothing back from a device.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from bucketing_kernels.reducers.contract import Layout

from ..arrays.protocols import Array, Tree
from .blocks import Block
from .call_inputs import EdgeCount, Inputs
from .connection import Connection, both, connect_padded
from .kernel_calls import LAY_OUT, RECEIVERS, IndexArrays
from .mailboxes import Mailboxes, exact_mailboxes, read_blocks
from .operations import Operations, operations_for
from .trees import flattened, map_arrays


@dataclasses.dataclass(frozen=True)
class Shape:
    """All that a compiled function depends on."""

    num_nodes: int
    edge_capacity: int
    max_messages: int | None
    id_type: str
    """That of the index, in which the caller gets ids back."""
    padded_blocks: tuple[Block, ...] | None = None
    is_rounded: bool = False
    """Whether graphs with fewer edges than the capacity have this shape too."""
    num_sources: int | None = None
    """With a gather of its own."""


class Parts(NamedTuple):
    """A schedule's arrays, all in one library and on one device. No caller ever holds them."""

    index_arrays: IndexArrays | None
    """Absent once JAX has taken the schedule apart, since it may put anything back."""
    kept_index: Array | None = None
    """For JAX. Up to the capacity, padding has the id `num_nodes`."""
    mailboxes: Mailboxes | None = None
    """Kept where the layout does not give them."""
    gather: Array | None = None


class Structure:
    def __init__(
        self,
        parts: Parts,
        shape: Shape,
        num_edges: int | None,
        exact_blocks: tuple[Block, ...] | None = None,
        is_traced: bool = False,
    ) -> None:
        self.parts, self.shape, self.exact_blocks = parts, shape, exact_blocks
        self.edge_count = EdgeCount(num_edges, shape.edge_capacity)
        self.is_traced = is_traced
        """Whether it stands for any graph of its size, so that its buckets must not be read."""

    @property
    def any_array(self) -> Array:
        index_arrays, index = self.parts.index_arrays, self.parts.kept_index
        return index_arrays.edges if index_arrays is not None else _present(index)

    def changed(self, parts: Parts, **shape: Any) -> Structure:
        changed = dataclasses.replace(self.shape, **shape) if shape else self.shape
        return Structure(parts, changed, self.edge_count.edges, self.exact_blocks, self.is_traced)

    def index(self) -> Array:
        """Each edge's node. The edges of padding are in it only if their number is not known."""
        if self.parts.kept_index is not None:
            index: Array = self.parts.kept_index[: self.edge_count.edges]
            return index
        binding = operations_for(self.any_array, "the schedule").binding()
        return binding.call(RECEIVERS, self.layout())[0]

    def padded_index(self) -> Array:
        return extended(self.index(), self.shape.edge_capacity, self.shape.num_nodes)

    def gather_for(self, weights: Array | None, edge_data: Tree | None) -> Array:
        """The schedule's own gather, as long as the arrays that have a row for each edge."""
        gather, per_edge = _present(self.parts.gather), edge_data if weights is None else weights
        if not self.shape.is_rounded or per_edge is None:
            return gather
        rows = [array.shape[0] for array in flattened(per_edge) if getattr(array, "ndim", 0)]
        if self.shape.edge_capacity in rows:
            return extended(gather, self.shape.edge_capacity, 0)
        return gather[: rows[0]] if rows and self.edge_count.edges is None else gather

    def layout(self) -> Layout[Array]:
        if self.parts.index_arrays is not None:
            return self.parts.index_arrays.layout
        index, num_nodes = self.index(), self.shape.num_nodes
        binding = operations_for(index, "the schedule").binding()
        return Layout(
            *binding.call(LAY_OUT, [binding.guard(index, num_nodes, "index")[0]], num_nodes)
        )

    def buckets(self) -> tuple[Block, ...]:
        """The exact blocks. The first call waits for the device."""
        if self.exact_blocks is None:
            if self.is_traced:
                raise TypeError(
                    "the index is traced, but the shapes of a Python function's mailboxes depend "
                    "on it: use a shipped reducer, or build the schedule outside the trace"
                )
            self.exact_blocks = read_blocks(self.layout())
        return self.exact_blocks

    def blocks(self) -> tuple[Block, ...]:
        return self.shape.padded_blocks or self.buckets()

    def mailboxes(self) -> Mailboxes:
        return self.parts.mailboxes or exact_mailboxes(self.layout(), self.buckets())

    def index_arrays_beside(self, operations: Operations, like: Array) -> IndexArrays:
        arrays = self.parts.index_arrays or IndexArrays(*self.layout())
        if not operations.is_beside(arrays.edges, like):
            arrays = map_arrays(lambda ids: operations.indices("the schedule", ids, like), arrays)
        return arrays

    def connect(self, inputs: Inputs) -> Connection:
        """For the kernels, beside the values."""
        operations, like, num_nodes = inputs.operations, inputs.arrays[0], self.shape.num_nodes
        if self.edge_count.edges is None or inputs.num_edges != self.edge_count.edges:
            index = operations.indices("the schedule", self.padded_index(), like)
            connection = connect_padded(operations, index[: inputs.num_edges], num_nodes)
            if inputs.num_edges < len(index):
                has_all = (index[inputs.num_edges :] == num_nodes).all()
                if not operations.binding().is_tracing(has_all):
                    _check_has_all(has_all, inputs.num_edges)
                connection = connection._replace(is_valid=both(connection.is_valid, has_all))
        else:
            index_arrays, is_valid = self.index_arrays_beside(operations, like), None
            if self.parts.kept_index is not None:
                binding = operations_for(self.parts.kept_index, "the schedule").binding()
                if binding.is_tracing(self.parts.kept_index):
                    is_valid = binding.guard(self.index(), num_nodes, "index")[1]
            connection = Connection(operations, index_arrays, num_nodes, is_valid=is_valid)
        if inputs.gather is None:
            return connection
        limit = self.shape.num_sources
        rows = like.shape[0]
        return connection.with_gather(inputs.gather, rows if limit is None else limit, rows)


def extended(ids: Array, count: int, padding: int) -> Array:
    if ids.shape[0] == count:
        return ids
    operations = operations_for(ids, "the schedule")
    return operations.spread([ids], operations.arange(ids.shape[0], ids), count, padding)


def _check_has_all(has_all: Any, rows: int) -> None:
    if not has_all:
        raise ValueError(f"the schedule has more edges than the {rows:,} rows that were given")


def _present(array: Array | None) -> Array:
    assert array is not None
    return array
