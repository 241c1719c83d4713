"""`Schedule`: a graph's buckets, ready to run functions on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast, overload

from ..arrays.ids import IdArray
from ..arrays.imported import imported
from ..arrays.libraries import is_torch, on_device_of
from ..arrays.protocols import Array, ArrayT, Tree
from ..arrays.untraced import is_dynamo_tracing, outside_torch_compile
from ..backends import Backend
from ..engine import DegreeBuckets
from . import building, moving, repeats, storing
from .blocks import Capacity, capacity_for, merge_blocks, next_power_of_two, power_of_two_blocks
from .call_inputs import Inputs, check_inputs
from .connection import Connection
from .messages.calling import as_arrays, messages_of
from .operations import operations_for
from .reducer import Reducer, SoftmaxReducer, plain_number, run_reducers
from .running import MailboxRun
from .structure import Shape, Structure, extended
from .trees import map_leaves

__all__ = ["Bucket", "Schedule", "Shape"]  # The pickles of 0.2.0 look for Shape here.


class Bucket(NamedTuple):
    """The nodes of one degree. In a padded schedule, -1 marks padding in both arrays."""

    degree: int
    nodes: Array
    """Shape `(nodes,)`."""
    edges: Array
    """Shape `(nodes, degree)`."""


class Schedule:
    """The nodes of a graph by degree, where edge `i` goes to node `index[i]`.

    `index` is a one-dimensional integer array of NumPy, CuPy, torch or JAX, or a list. The schedule
    lives beside it, and keeps no reference to it. `num_nodes` is one more than the largest id by
    default; given it, building never waits for a GPU. `max_messages` limits the messages in one
    call of a Python function, by splitting buckets. `backend` chooses what builds it.

    An id outside 0 to `num_nodes - 1` raises `IndexError` on the host, is a device assertion on a
    GPU, and makes results NaN under `jax.jit`.

    >>> import numpy as np
    >>> schedule = Schedule(np.array([2, 0, 2, 2]), num_nodes=3)
    >>> schedule.reduce(lambda mailbox: mailbox.max(axis=1), np.array([1, 2, 8, 4])).tolist()
    [2, 0, 8]
    """

    def __init__(
        self,
        index: IdArray,
        num_nodes: int | None = None,
        *,
        max_messages: int | None = None,
        backend: Backend = "auto",
    ) -> None:
        self._hold(building.from_index(index, num_nodes, max_messages, backend))

    def _hold(self, structure: Structure) -> Schedule:
        self._structure = structure
        self._repeats = repeats.Repeats()
        self._flattened: tuple[Any, Any] | None = None
        if imported.jax is not None and not is_dynamo_tracing() and not _IS_PYTREE:
            _register_pytree()
        return self

    @classmethod
    def _of(cls, structure: Structure) -> Schedule:
        return cls.__new__(cls)._hold(structure)

    @classmethod
    def from_ptr(
        cls, ptr: IdArray, num_edges: int | None = None, *, max_messages: int | None = None
    ) -> Schedule:
        """From CSR offsets: node `i` gets the edges `ptr[i]` to `ptr[i + 1] - 1`.

        Given `num_edges`, which is `ptr[-1]`, it never waits for a GPU. Raises `ValueError` unless
        `ptr` begins at 0 and never falls.
        """
        return cls._of(building.from_offsets(ptr, num_edges, max_messages))

    @classmethod
    def from_buckets(
        cls,
        buckets: DegreeBuckets,
        num_nodes: int | None = None,
        *,
        max_messages: int | None = None,
    ) -> Schedule:
        """From a result of `degree_bucketing`, such as `load_schedule` returns.

        `num_nodes` is by default one more than the largest node, those of degree 0 included. Raises
        `ValueError` unless the messages are numbered 0, 1, 2, ... and no node is negative.
        """
        index, least_nodes = building.index_of_buckets(buckets)
        return cls(
            index, least_nodes if num_nodes is None else num_nodes, max_messages=max_messages
        )

    @property
    def num_nodes(self) -> int:
        """The rows of a result of `reduce`."""
        return self._structure.shape.num_nodes

    @property
    def edge_capacity(self) -> int:
        """The number of edges, rounded up if the shapes are fixed. Values may be that long."""
        return self._structure.shape.edge_capacity

    @property
    def is_padded(self) -> bool:
        """Whether Python functions are called as `fn(mailbox, lengths)`."""
        return self._structure.shape.padded_blocks is not None

    def __len__(self) -> int:
        return sum(block.nodes > 0 for block in self._structure.blocks())

    def __iter__(self) -> Iterator[Bucket]:
        """The buckets with messages, in ascending degree. Their arrays are copies."""
        structure, node, slot = self._structure, 0, 0
        operations = operations_for(structure.any_array, "the schedule")
        with on_device_of(structure.any_array):
            nodes, edges = (
                operations.copy(operations.astype(ids, structure.shape.id_type))
                for ids in structure.mailboxes()[:2]
            )
        for block in structure.blocks()[: len(self)]:
            slots = edges[slot : slot + block.slots].reshape(block.nodes, block.degree)
            yield Bucket(block.degree, nodes[node : node + block.nodes], slots)
            node, slot = node + block.nodes, slot + block.slots

    def __repr__(self) -> str:
        kind = "Padded schedule" if self.is_padded else "Schedule"
        return f"<{kind} of {self.num_nodes:,} nodes and {self.edge_capacity:,} edges>"

    @overload
    def reduce(
        self,
        fn: Reducer,
        values: ArrayT,
        *,
        gather: IdArray | None = ...,
        weights: Array | None = ...,
        fill: float = ...,
    ) -> ArrayT: ...

    @overload
    def reduce(
        self,
        fn: Callable[..., Any] | Sequence[Callable[..., Any]],
        values: Tree,
        *,
        gather: IdArray | None = ...,
        weights: Array | None = ...,
        node_data: Tree | None = ...,
        edge_data: Tree | None = ...,
        message: Callable[..., Any] | None = ...,
        fill: float = ...,
    ) -> Any: ...

    def reduce(
        self,
        fn: Callable[..., Any] | Sequence[Callable[..., Any]],
        values: Tree,
        *,
        gather: IdArray | None = None,
        weights: Array | None = None,
        node_data: Tree | None = None,
        edge_data: Tree | None = None,
        message: Callable[..., Any] | None = None,
        fill: float = 0,
    ) -> Any:
        """One row for each node: `fn` of its messages, or `fill` if it has none.

        `fn` is a reducer, or a function from a mailbox `(nodes, degree, ...)` to `(nodes, ...)`
        that treats each node on its own. A list of them gives a list of results.

        Edge `i` carries `values[i]` or, with `gather`, `values[gather[i]]`, times `weights[i]`.
        Weights are `(edges,)`, or `(edges, heads)` for values `(rows, heads, ...)`. After the
        mailbox a function gets, in this order: the nodes' `lengths` if the schedule is padded,
        their rows of `node_data`, and the mailbox of `edge_data`, which is never gathered. Values,
        data and results may be dicts or tuples of arrays.

        With `message`, an edge carries `message(rows, node_rows, edge_rows)`, times its weight: a
        function of whole arrays with a row for each edge, taken from `values`, `node_data` and
        `edge_data`. It gets the last two only if they are given, and then `fn` does not.

        Raises `ValueError` for a shape that does not fit, `TypeError` for arrays of several
        libraries, and `IndexError` for a `gather` on the host that is out of range.
        """
        key = None
        is_simple = gather is None and node_data is None and edge_data is None and message is None
        if is_simple and type(fill) is int and fill == 0 and not is_dynamo_tracing():
            key = repeats.signature(fn, values, weights)
            if (repeat := self._repeats.ready.get(key)) is not None:
                return repeat.run(cast(Array, values), weights)
        inputs = self._inputs(values, gather, weights, node_data, edge_data, message is not None)
        is_list = isinstance(fn, (list, tuple))
        functions: list[Any] = list(fn) if is_list else [fn]  # type: ignore[arg-type]
        with on_device_of(inputs.arrays[0]):
            results = self._apply(functions, inputs, message, plain_number("fill", fill))
            if key is not None:
                self._repeats.note(key, functions[0], self._structure, inputs)
        return results if is_list else results[0]

    def _apply(
        self,
        functions: list[Any],
        inputs: Inputs,
        message: Callable[..., Any] | None,
        fill: float | None,
    ) -> list[Any]:
        """Results for each node or, without `fill`, for each edge."""
        connection: Connection | None = None
        reducers = [function for function in functions if isinstance(function, Reducer)]
        if message is not None:
            for_reducers = len(reducers) == len(functions)
            inputs, connection = messages_of(message, self._structure, inputs, for_reducers)
        compiled = []
        if reducers:
            _check_reducers(reducers, inputs, per_edge=fill is None)
            edges = self._structure.connect(inputs) if connection is None else connection
            compiled = run_reducers(reducers, edges, inputs, 0.0 if fill is None else float(fill))
        if len(reducers) < len(functions):
            inputs = as_arrays(inputs, connection)
        return [
            compiled.pop(0)
            if isinstance(function, Reducer)
            else self._call_on_mailboxes(function, inputs, fill)
            for function in functions
        ]

    def group_apply(
        self,
        fn: Callable[..., Any],
        values: Tree,
        *,
        gather: IdArray | None = None,
        weights: Array | None = None,
        node_data: Tree | None = None,
        edge_data: Tree | None = None,
        message: Callable[..., Any] | None = None,
    ) -> Any:
        """Like `reduce`, but gives a new value for each edge, in edge order. `fn` is
        `reducers.softmax`, or a function that returns `(nodes, degree, ...)`."""
        inputs = self._inputs(values, gather, weights, node_data, edge_data, message is not None)
        with on_device_of(inputs.arrays[0]):
            (result,) = self._apply([fn], inputs, message, None)
            if message is None or self._structure.edge_count.edges in (None, inputs.num_edges):
                return result
            # The function has not seen the rows that only fill up to the capacity.
            return map_leaves(lambda rows: extended(rows, inputs.num_edges, 0), result)

    @outside_torch_compile
    def _call_on_mailboxes(self, fn: Callable[..., Any], inputs: Inputs, fill: float | None) -> Any:
        """A result for each node or, without `fill`, for each edge."""
        if not callable(fn):
            raise TypeError(
                f"fn must be a function or a reducer, such as reducers.mean, got {fn!r}"
            )
        structure = self._structure
        max_messages = structure.shape.max_messages
        run = MailboxRun(structure.mailboxes(), structure.blocks(), max_messages, inputs)
        return run.group_apply(fn) if fill is None else run.reduce(fn, self.num_nodes, fill)

    def _inputs(
        self,
        values: Tree,
        gather: IdArray | None,
        weights: Array | None,
        node_data: Tree | None,
        edge_data: Tree | None,
        has_message: bool,
    ) -> Inputs:
        structure = self._structure
        held, num_sources = structure.parts.gather, structure.shape.num_sources
        if held is not None and gather is not None:
            raise TypeError("this schedule has its gather already: leave gather out")
        gather = gather if held is None else structure.gather_for(weights, edge_data)
        count, num_nodes = structure.edge_count, self.num_nodes
        inputs = check_inputs(
            count, num_nodes, values, gather, weights, node_data, edge_data, has_message
        )
        if num_sources is not None and inputs.arrays[0].shape[0] < num_sources:
            raise ValueError(
                f"values has {inputs.arrays[0].shape[0]:,} rows, but the schedule gathers from "
                f"{num_sources:,} sources"
            )
        return inputs

    def with_gather(self, src: IdArray, num_sources: int | None = None) -> Schedule:
        """A schedule whose `reduce(fn, x)` equals this one's `reduce(fn, x, gather=src)`.

        For a graph that is used many times: `src` is copied and put in order once, for the backward
        pass too. `x` needs at least `num_sources` rows, by default one more than the largest id.
        Raises `IndexError` for an id outside that range.
        """
        with on_device_of(self._structure.any_array):
            return self._of(building.with_gather(self._structure, src, num_sources))

    @staticmethod
    def capacity_of(schedules: Iterable[Schedule]) -> Capacity:
        """Shapes that hold each of these sample schedules with room to spare, for `padded`.

        The number of nodes stays if all have the same. Raises `ValueError` if there are none.
        """
        return capacity_for(
            (schedule.num_nodes, schedule._structure.buckets()) for schedule in schedules
        )

    @outside_torch_compile
    def padded(
        self,
        max_waste: float = 0.25,
        *,
        power_of_two: bool = False,
        capacity: Capacity | None = None,
    ) -> Schedule:
        """A schedule with fewer buckets, whose functions are called as `fn(mailbox, lengths)`.

        Neighbouring degrees are merged into the fewest buckets in each of which the padding, all
        zeros, is at most `max_waste` times the messages. For `jax.jit`, a `capacity` gives every
        graph the same shapes, `num_nodes` and `edge_capacity` included, and raises `ValueError` for
        one that does not fit. `power_of_two` needs no samples, and only makes shapes rarer.
        """
        if self.is_padded:
            raise ValueError("this schedule is padded already: pad the one that it came from")
        if not max_waste >= 0:
            raise ValueError(f"max_waste must be 0 or more, got {max_waste}")
        if power_of_two and capacity is not None:
            raise ValueError("give capacity or power_of_two, not both")
        buckets, edges = self._structure.buckets(), self.edge_capacity
        is_rounded = capacity is not None or (power_of_two and edges > 0)
        if capacity is None and is_rounded:
            blocks = power_of_two_blocks(buckets)
            capacity = Capacity(self.num_nodes, next_power_of_two(edges), tuple(blocks))
        elif capacity is None:
            capacity = Capacity(self.num_nodes, edges, tuple(merge_blocks(buckets, max_waste)))
        return self._of(building.padded(self._structure, capacity, is_rounded))

    def to(self, target: Any = None, *, device: Any = None, non_blocking: bool = False) -> Schedule:
        """This schedule beside an array of any library, or on a torch or JAX device.

        `device` is another name for `target`, which PyG's `Data.to` uses.
        """
        target = device if target is None else target
        if target is None or type(target).__name__ == "dtype":  # As in model.to(torch.float16).
            return self
        like = target if hasattr(target, "shape") else moving.array_on(target)
        structure = moving.to_device_of(self._structure, like, non_blocking)
        return self if structure is self._structure else self._of(structure)

    def cpu(self) -> Schedule:
        """This schedule in torch, on the CPU."""
        return self.to("cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Schedule:
        """This schedule in torch, on a GPU: the current one by default."""
        return self.to("cuda" if device is None else device, non_blocking=non_blocking)

    def pin_memory(self) -> Schedule:
        """This schedule in torch's page-locked memory. A `DataLoader` calls it."""
        structure = (self if is_torch(self._structure.any_array) else self.cpu())._structure
        return self._of(moving.moved(structure, lambda ids: ids.pin_memory()))

    def __getstate__(self) -> dict[str, Any]:
        with on_device_of(self._structure.any_array):
            return storing.pickled_state(self._structure)

    def __setstate__(self, state: Any) -> None:
        self._hold(storing.unpickled(state))

    def __copy__(self) -> Schedule:
        return self  # It never changes.

    def __deepcopy__(self, memo: object) -> Schedule:
        return self


def _check_reducers(reducers: list[Reducer], inputs: Inputs, per_edge: bool) -> None:
    for reducer in reducers:
        if isinstance(reducer, SoftmaxReducer) != per_edge:
            thing, method = ("node", "reduce") if per_edge else ("edge", "group_apply")
            raise TypeError(f"{reducer} gives a value for each {thing}: pass it to {method}")
        if inputs.node_data is not None or inputs.edge_data is not None:
            raise TypeError(
                f"{reducer} sees only messages: leave node_data and edge_data out, or "
                "pass a message function that reads them"
            )


_IS_PYTREE: list[bool] = []


@outside_torch_compile
def _register_pytree() -> None:
    jax = imported.jax

    def flatten(schedule: Schedule) -> tuple[Any, Any]:
        if schedule._structure.is_traced:
            return storing.flatten(schedule._structure)
        if schedule._flattened is None:
            with jax.ensure_compile_time_eval():
                schedule._flattened = storing.flatten(schedule._structure)
        return schedule._flattened

    def unflatten(static: Any, leaves: Any) -> Schedule:
        return Schedule._of(storing.unflatten(static, leaves))

    jax.tree_util.register_pytree_node(Schedule, flatten, unflatten)
    _IS_PYTREE.append(True)
