"""`Schedule`: a graph's buckets, ready to run functions on."""

from __future__ import annotations

import dataclasses
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from bucketing_kernels.ordering import Array

from ..arrays.ids import IdArray, flat_ids
from ..arrays.libraries import is_jax, is_torch, restore, to_host
from ..backends import Backend
from .blocks import Block, merge_blocks, next_power_of_two, power_of_two_blocks
from .layout import Layout, exact_layout, padded_layout
from .operations import on_device_of, operations_for
from .reducer import Reducer, apply_job
from .running import Run
from .trees import leaves, map_leaves
from .untraced import Function, outside_torch_compile


class Bucket(NamedTuple):
    degree: int
    nodes: Array
    """Shape `(nodes,)`."""
    edges: Array
    """Shape `(nodes, degree)`. In a padded schedule, -1 marks padding here and in `nodes`."""


@dataclasses.dataclass(frozen=True)
class Shape:
    """All that a compiled function depends on."""

    blocks: tuple[Block, ...]
    num_nodes: int
    edge_capacity: int
    max_messages: int | None
    is_padded: bool = False


def _on_own_device(method: Function) -> Function:
    @functools.wraps(method)
    def wrapper(self: Schedule, *arguments: Any, **options: Any) -> Any:
        with on_device_of(self._layout.nodes):
            return method(self, *arguments, **options)

    return cast(Function, wrapper)


class Schedule:
    """The nodes of a graph by degree, where edge `i` goes to node `index[i]`.

    Build it once, and use it for every layer and epoch. `max_messages` limits the messages in one
    call of a function, by splitting buckets; one node's messages are never split.

    >>> schedule = Schedule(np.array([2, 0, 2, 2]), num_nodes=3)
    >>> schedule.reduce(lambda mailbox: mailbox.max(axis=1), np.array([1, 2, 8, 4])).tolist()
    [2, 0, 8]
    """

    @outside_torch_compile
    def __init__(
        self,
        index: IdArray,
        num_nodes: int | None = None,
        *,
        max_messages: int | None = None,
        backend: Backend = "auto",
    ) -> None:
        if max_messages is not None and operator.index(max_messages) < 1:
            raise ValueError(f"max_messages must be at least 1, got {max_messages}")
        flat = flat_ids("index", index)[0]
        with on_device_of(flat):
            layout, blocks = exact_layout(flat, backend)
        low, high = (int(layout.nodes.min()), int(layout.nodes.max())) if len(flat) else (0, -1)
        num_nodes = max(high + 1, 0) if num_nodes is None else operator.index(num_nodes)
        if num_nodes < 0:
            raise ValueError(f"num_nodes cannot be negative, got {num_nodes}")
        if low < 0 or high >= num_nodes:
            raise _out_of_range("index", to_host(flat), num_nodes, "num_nodes")
        shape = Shape(tuple(blocks), num_nodes, len(flat), max_messages)
        self.__setstate__((Layout(*restore(list(layout), index)), shape, len(flat)))

    def __getstate__(self) -> tuple[Layout, Shape, int | None]:
        return self._layout, self._shape, self._num_edges

    def __setstate__(self, state: tuple[Layout, Shape, int | None]) -> None:
        self._layout, self._shape, self._num_edges = state
        if "jax" in sys.modules:
            _register_pytree()

    @classmethod
    def _from(cls, layout: Layout, shape: Shape, num_edges: int | None) -> Schedule:
        schedule = cls.__new__(cls)
        schedule.__setstate__((layout, shape, num_edges))
        return schedule

    @property
    def num_nodes(self) -> int:
        return self._shape.num_nodes

    @property
    def edge_capacity(self) -> int:
        """The number of edges, rounded up in a power-of-two schedule. Values may be that long."""
        return self._shape.edge_capacity

    @property
    def is_padded(self) -> bool:
        return self._shape.is_padded

    def __len__(self) -> int:
        return sum(block.nodes > 0 for block in self._shape.blocks)

    def __iter__(self) -> Iterator[Bucket]:
        """The buckets with messages, in ascending degree."""
        node = slot = 0
        for block in self._shape.blocks[: len(self)]:
            edges = self._layout.edges[slot : slot + block.slots].reshape(block.nodes, block.degree)
            yield Bucket(block.degree, self._layout.nodes[node : node + block.nodes], edges)
            node, slot = node + block.nodes, slot + block.slots

    def __repr__(self) -> str:
        kind = "padded buckets" if self.is_padded else "buckets"
        return f"<Schedule of {self.num_nodes:,} nodes in {len(self):,} {kind}>"

    @outside_torch_compile
    @_on_own_device
    def reduce(
        self,
        fn: Callable[..., Any],
        values: Any,
        *,
        gather: IdArray | None = None,
        node_data: Any = None,
        fill: float = 0,
    ) -> Any:
        """One row for each node: `fn` of its messages, or `fill` if it has none.

        `fn` maps a mailbox `(nodes, degree, ...)` to `(nodes, ...)`, and must treat each node on
        its own. Edge `i` carries `values[i]` or, with `gather`, `values[gather[i]]`. After the
        mailbox, `fn` gets the nodes' `lengths` if the schedule is padded, and then their rows of
        `node_data` if that is given. Values, node data and results may be dicts or tuples.
        """
        run = self._start(values, gather, node_data)
        if isinstance(fn, Reducer):
            if node_data is not None:
                raise TypeError(f"{fn} sees only messages: leave node_data out")
            job = fn.job(self._shape.blocks, self.num_nodes, fill)
            return map_leaves(lambda array: apply_job(job, array, run.gather, run.layout), values)
        return run.collect(
            fn, self._shape.blocks, self._shape.max_messages, False, self.num_nodes, fill
        )

    @outside_torch_compile
    @_on_own_device
    def group_apply(
        self,
        fn: Callable[..., Any],
        values: Any,
        *,
        gather: IdArray | None = None,
        node_data: Any = None,
    ) -> Any:
        """Like `reduce`, but `fn` returns `(nodes, degree, ...)`: new values, in edge order."""
        run = self._start(values, gather, node_data)
        count = len(run.arrays[0] if run.gather is None else run.gather)
        return run.collect(fn, self._shape.blocks, self._shape.max_messages, True, count, 0)

    @outside_torch_compile
    @_on_own_device
    def padded(self, max_waste: float = 0.25, *, power_of_two: bool = False) -> Schedule:
        """A schedule with fewer buckets, whose functions are called as `fn(mailbox, lengths)`.

        Neighbouring degrees are merged into the fewest buckets in each of which the padding, all
        zeros, is at most `max_waste` times the messages. With `power_of_two`, degrees and node
        counts are rounded up instead, so that similar graphs have the same shapes under `jax.jit`.
        """
        if self.is_padded:
            raise ValueError("this schedule is padded already: pad the one that it came from")
        if not max_waste >= 0:
            raise ValueError(f"max_waste must be 0 or more, got {max_waste}")
        blocks, capacity = list(self._shape.blocks), self.edge_capacity
        if power_of_two and capacity:
            (blocks, real_nodes), capacity = (
                power_of_two_blocks(blocks),
                next_power_of_two(capacity),
            )
        else:
            blocks = merge_blocks(blocks, max_waste) if capacity else blocks
            real_nodes = [block.nodes for block in blocks]
        exact = Layout(*(flat_ids("the schedule", ids)[0] for ids in self._layout))
        layout = Layout(
            *restore(list(padded_layout(exact, blocks, real_nodes)), self._layout.nodes)
        )
        shape = dataclasses.replace(
            self._shape, blocks=tuple(blocks), edge_capacity=capacity, is_padded=True
        )
        return self._from(layout, shape, self._num_edges)

    def to(self, target: Any) -> Schedule:
        """This schedule beside an array of any library, or on a torch or JAX device."""
        arrays = list(self._layout)
        if not hasattr(target, "shape"):
            if hasattr(target, "platform"):
                target = sys.modules["jax"].device_put(0, target)
            else:
                import torch

                target = torch.empty(0, device=target)
        if is_torch(target) and is_torch(arrays[0]):
            arrays = [ids.to(target.device) for ids in arrays]
        else:
            arrays = [np.array(ids) if is_jax(ids) else to_host(ids) for ids in arrays]
            if is_jax(target) and max(self.num_nodes, len(arrays[1])) < 2**31:
                arrays = [ids.astype(np.int32) for ids in arrays]
            arrays = restore(arrays, target)
        return self._from(Layout(*arrays), self._shape, self._num_edges)

    def _start(self, values: Any, gather: IdArray | None, node_data: Any) -> Run:
        readable, low, high = None, 0, -1
        if gather is not None:
            if not (is_jax(gather) and gather.ndim == 1 and gather.dtype.kind == "i"):
                gather = flat_ids("gather", gather)[0]
            self._check_edge_count("gather", gather)
            readable = operations_for(gather, "gather").readable(gather)
            if readable is not None and len(readable):
                low, high = readable.min(), readable.max()
        run = Run(self._layout, self.is_padded, values, gather, node_data)
        for name, array in leaves(values, "values"):
            if gather is None or array.ndim == 0:
                self._check_edge_count(name, array)
            elif readable is not None and (low < 0 or high >= len(array)):
                raise _out_of_range("gather", readable, len(array), f"the length of {name}")
        for name, array in () if node_data is None else leaves(node_data, "node_data"):
            if tuple(array.shape[:1]) != (self.num_nodes,):
                raise ValueError(
                    f"{name} has shape {tuple(array.shape)}, but needs a row for each of the "
                    f"{self.num_nodes:,} nodes"
                )
        return run

    def _check_edge_count(self, name: str, array: Array) -> None:
        edges, capacity = self._num_edges, self.edge_capacity
        rows = array.shape[0] if array.ndim else -1
        if edges is None:  # Under jit, a power-of-two schedule knows only its capacity.
            if capacity // 2 < rows <= capacity:
                return
        elif rows in (edges, capacity):
            return
        hint = ": for node features, pass gather=src" * name.startswith("values")
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but needs a row for each of the "
            f"{capacity if edges is None else edges:,} edges{hint}"
        )


def _out_of_range(name: str, ids: Array, limit: int, limit_name: str) -> IndexError:
    at = int(((ids < 0) | (ids >= limit)).argmax())
    return IndexError(
        f"{name}[{at}] is {ids[at]}, but must be from 0 to below {limit_name}, which is {limit}"
    )


@functools.cache
def _register_pytree() -> None:
    def unflatten(shape: Shape, arrays: Any) -> Schedule:
        capacity = shape.edge_capacity
        may_be_rounded = shape.is_padded and capacity == next_power_of_two(capacity)
        return Schedule._from(Layout(*arrays), shape, None if may_be_rounded else capacity)

    sys.modules["jax"].tree_util.register_pytree_node(
        Schedule, lambda schedule: (schedule._layout, schedule._shape), unflatten
    )
