"""Call a Python function on every mailbox of a schedule, and put its results together."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..arrays.protocols import Array, Tree
from .blocks import Batch, Block, batch_blocks, cut_blocks
from .call_inputs import Inputs, weighted
from .kernel_calls import out_of_range
from .mailboxes import Mailboxes
from .operations import operations_for
from .trees import flattened, leaves, map_arrays, rebuild

HOST_MAILBOX_BYTES = 1 << 23  # The function finds its mailbox still in cache.
DEVICE_MAILBOX_BYTES = 1 << 28  # Launches cost more than cache misses.


class MailboxRun:
    """One call of `reduce` or `group_apply` with a Python function."""

    def __init__(
        self,
        mailboxes: Mailboxes,
        blocks: Sequence[Block],
        max_messages: int | None,
        inputs: Inputs,
    ) -> None:
        self.inputs, self.operations, self.blocks = inputs, inputs.operations, blocks
        like = inputs.arrays[0]
        self.mailboxes: Mailboxes = map_arrays(
            lambda ids: self.operations.indices("the schedule", ids, like), mailboxes
        )
        self.is_padded = mailboxes.lengths is not None
        self.node_arrays = _arrays(inputs.node_data)
        self.edge_arrays = _arrays(inputs.edge_data)
        self.budget = max_messages or self._default_budget()
        ids = None if inputs.gather is None else self.operations.readable(inputs.gather)
        if ids is not None and len(ids) and (ids.min() < 0 or ids.max() >= len(like)):
            raise out_of_range("gather", ids, len(like), "the length of values")

    def reduce(self, function: Callable[..., Any], num_nodes: int, fill: float) -> Any:
        return self._collect(function, False, num_nodes, fill)

    def group_apply(self, function: Callable[..., Any]) -> Any:
        return self._collect(function, True, self.inputs.num_edges, 0)

    def _default_budget(self) -> int:
        arrays = self.inputs.arrays + self.edge_arrays
        row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays)
        room = HOST_MAILBOX_BYTES if self.operations.is_on_host(arrays[0]) else DEVICE_MAILBOX_BYTES
        return int(max(room // max(row_bytes, 1), 1))

    def _calls(self, batch: Batch) -> Iterator[tuple[Block, list[Any]]]:
        """Each block, with the arguments for the user's function."""
        operations, inputs = self.operations, self.inputs
        nodes, edges, lengths = self.mailboxes
        slot_counts = [block.slots for block in batch.blocks]
        node_counts = [block.nodes for block in batch.blocks]

        messages = self._take(inputs.arrays, edges[batch.slots], inputs.gather)
        if inputs.weights is not None:
            (weights,) = self._take([inputs.weights], edges[batch.slots], None)
            messages = [weighted(operations, array, weights) for array in messages]
        edge_rows = self._take(self.edge_arrays, edges[batch.slots], None)
        node_rows = self._take(self.node_arrays, nodes[batch.nodes], None)
        messages_by_block = [operations.split(array, slot_counts) for array in messages]
        edge_rows_by_block = [operations.split(array, slot_counts) for array in edge_rows]
        node_rows_by_block = [operations.split(array, node_counts) for array in node_rows]
        lengths_by_block = (
            () if lengths is None else operations.split(lengths[batch.nodes], node_counts)
        )

        for at, block in enumerate(batch.blocks):
            arguments = [_mailbox(inputs.values, messages_by_block, at, block)]
            if lengths is not None:
                arguments.append(lengths_by_block[at])
            if inputs.node_data is not None:
                arguments.append(
                    rebuild(inputs.node_data, (by_block[at] for by_block in node_rows_by_block))
                )
            if inputs.edge_data is not None:
                arguments.append(_mailbox(inputs.edge_data, edge_rows_by_block, at, block))
            yield block, arguments

    def _take(self, arrays: list[Array], rows: Array, through: Array | None) -> list[Array]:
        if not arrays:
            return []
        operations, take = self.operations, self.operations.take
        is_real = rows >= 0 if self.is_padded else None
        if is_real is not None:
            rows = rows * is_real
            if not len(arrays[0] if through is None else through):  # Only padding, and no row 0.
                return [operations.spread([array[:0]], rows[:0], len(rows), 0) for array in arrays]
        if through is not None:
            rows, take = take(through, rows), operations.take_unchecked
        taken = [take(array, rows) for array in arrays]
        return (
            taken if is_real is None else [operations.keep_rows(array, is_real) for array in taken]
        )

    def _collect(self, function: Callable[..., Any], per_edge: bool, count: int, fill: Any) -> Any:
        """The function's results as `count` rows, in the order of the edges or of the nodes."""
        taken = [*self.inputs.arrays, *_arrays(self.inputs.weights)]
        taken += self.node_arrays + self.edge_arrays
        # Every gather builds a full-size gradient, so with gradients there is just one.
        at_once = any(map(self.operations.needs_gradient, taken))
        blocks = cut_blocks(self.blocks, self.budget)
        batches = list(batch_blocks(blocks, math.inf if at_once else self.budget))
        results: dict[str, list[Array]] = {}
        for block, arguments in (call for batch in batches for call in self._calls(batch)):
            result = function(*arguments)
            leading = (block.nodes, block.degree) if per_edge else (block.nodes,)
            named = dict(leaves(result, "result"))
            if results and named.keys() != results.keys():
                raise ValueError(
                    f"for degree {block.degree} the function returned {', '.join(named)}, but "
                    f"earlier {', '.join(results)}: return the same arrays for every degree"
                )
            for name, array in named.items():
                parts = results.setdefault(name, [])
                self._check(name, array, block, leading, parts[0].shape[1:] if parts else None)
                if per_edge:
                    array = array.reshape((block.slots, *array.shape[2:]))
                elif len(batches) > 1:  # A view, such as mailbox[:, -1], keeps its whole batch.
                    array = self.operations.copy(array)
                parts.append(array)

        rows = self.mailboxes.edges if per_edge else self.mailboxes.nodes
        if not self.is_padded:
            spread = (self.operations.spread(results[name], rows, count, fill) for name in named)
            return rebuild(result, spread)
        # Padding goes to one more row, which is dropped.
        rows = self.operations.xp.where((rows < 0) | (rows > count), count, rows)
        spread = (self.operations.spread(results[name], rows, count + 1, fill) for name in named)
        return rebuild(result, (array[:count] for array in spread))

    def _check(
        self,
        name: str,
        array: object,
        block: Block,
        leading: tuple[int, ...],
        trailing: tuple[int, ...] | None,
    ) -> None:
        where = f"for degree {block.degree}, the function's {name}"
        shape = tuple(getattr(array, "shape", ()))
        if shape[: len(leading)] != leading:
            hint = "keep the first two axes" if leading[1:] else "reduce over axis 1 only"
            found = (
                f"has shape {shape}" if hasattr(array, "shape") else f"is {type(array).__name__}"
            )
            raise ValueError(f"{where} {found}, but its shape must begin with {leading}: {hint}")
        if trailing is not None and shape[len(leading) :] != tuple(trailing):
            raise ValueError(
                f"{where} has shape {shape}, but earlier rows had shape {tuple(trailing)}: "
                "a row's shape must not depend on the degree"
            )
        if operations_for(array, where) is not self.operations:
            raise TypeError(f"{where} must be in {self.operations.library}, as the values are")


def _arrays(tree: Tree | None) -> list[Array]:
    return [] if tree is None else flattened(tree)


def _mailbox(tree: Tree, by_block: list[Sequence[Array]], at: int, block: Block) -> Any:
    shape = (block.nodes, block.degree)
    return rebuild(tree, (parts[at].reshape((*shape, *parts[at].shape[1:])) for parts in by_block))
