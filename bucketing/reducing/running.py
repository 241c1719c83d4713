"""Call a function on every mailbox of a schedule, and put its results together."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bucketing_kernels.ordering import Array

from .blocks import Batch, Block, batch_blocks, cut_blocks
from .layout import Layout
from .operations import common_operations, operations_for
from .trees import leaves, rebuild

HOST_MAILBOX_BYTES = 1 << 23  # The function finds its mailbox still in cache.
DEVICE_MAILBOX_BYTES = 1 << 28  # Launches cost more than cache misses.


class Run:
    """One call's inputs, checked and in one library."""

    def __init__(
        self, layout: Layout, is_padded: bool, values: Any, gather: Array | None, node_data: Any
    ) -> None:
        self.is_padded, self.values, self.node_data = is_padded, values, node_data
        named = list(leaves(values, "values"))
        named_data = [] if node_data is None else list(leaves(node_data, "node_data"))
        if not named:
            raise ValueError("values holds no array: give at least one")
        self.operations = operations = common_operations(named + named_data)
        self.arrays, self.data = ([array for _, array in both] for both in (named, named_data))
        like = self.arrays[0]
        self.layout = Layout(*(operations.indices("the schedule", ids, like) for ids in layout))
        self.gather = None if gather is None else operations.indices("gather", gather, like)

    def _default_budget(self) -> int:
        on_host = self.operations.is_on_host(self.arrays[0])
        row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in self.arrays)
        return max(
            (HOST_MAILBOX_BYTES if on_host else DEVICE_MAILBOX_BYTES) // max(row_bytes, 1), 1
        )

    def _calls(self, batches: list[Batch]) -> Iterator[tuple[Block, list[Any]]]:
        """Each block, with the arguments for the user's function."""
        operations, layout = self.operations, self.layout
        for batch in batches:
            slot_counts = [block.slots for block in batch.blocks]
            node_counts = [block.nodes for block in batch.blocks]
            messages = self._take(self.arrays, layout.edges[batch.slots], self.gather)
            mailboxes = [operations.split(array, slot_counts) for array in messages]
            data = self._take(self.data, layout.nodes[batch.nodes], None)
            rows = [operations.split(array, node_counts) for array in data]
            if self.is_padded:
                lengths = operations.split(layout.lengths[batch.nodes], node_counts)
            for at, block in enumerate(batch.blocks):
                shape = (block.nodes, block.degree)
                shaped = (pieces[at].reshape(shape + pieces[at].shape[1:]) for pieces in mailboxes)
                arguments = [rebuild(self.values, shaped)]
                if self.is_padded:
                    arguments.append(lengths[at])
                if self.node_data is not None:
                    arguments.append(rebuild(self.node_data, (pieces[at] for pieces in rows)))
                yield block, arguments

    def _take(self, arrays: list[Array], rows: Array, through: Array | None) -> list[Array]:
        operations, take = self.operations, self.operations.take
        if self.is_padded and arrays:
            is_real = rows >= 0
            rows = rows * is_real
        if through is not None:
            rows, take = take(through, rows), operations.take_unchecked
        taken = [take(array, rows) for array in arrays]
        return (
            [operations.keep_rows(array, is_real) for array in taken] if self.is_padded else taken
        )

    def collect(
        self,
        function: Callable[..., Any],
        blocks: Sequence[Block],
        max_messages: int | None,
        per_edge: bool,
        count: int,
        fill: Any,
    ) -> Any:
        """The function's results as `count` rows, in the order of the edges or of the nodes."""
        budget = max_messages or self._default_budget()
        # Every gather builds a full-size gradient, so with gradients there is just one.
        at_once = any(map(self.operations.needs_gradient, self.arrays + self.data))
        batches = list(batch_blocks(cut_blocks(blocks, budget), math.inf if at_once else budget))
        pieces: dict[str, list[Array]] = {}
        for block, arguments in self._calls(batches):
            result = function(*arguments)
            leading = (block.nodes, block.degree)[: 1 + per_edge]
            named = dict(leaves(result, "result"))
            if pieces and named.keys() != pieces.keys():
                raise ValueError(
                    f"for degree {block.degree} the function returned {', '.join(named)}, but "
                    f"earlier {', '.join(pieces)}: return the same arrays for every degree"
                )
            for name, array in named.items():
                own = pieces.setdefault(name, [])
                self._check(name, array, block, leading, own[0].shape[1:] if own else None)
                if per_edge:
                    array = array.reshape((block.slots, *array.shape[2:]))
                elif len(batches) > 1:  # A view, such as mailbox[:, -1], keeps its whole batch.
                    array = self.operations.copy(array)
                own.append(array)

        rows = self.layout.edges if per_edge else self.layout.nodes
        if self.is_padded:  # Padding goes to one more row, which is dropped.
            rows = rows % (count + 1)
        results = (
            self.operations.spread(pieces[name], rows, count + self.is_padded, fill)
            for name in named
        )
        return rebuild(result, (array[:count] if self.is_padded else array for array in results))

    def _check(
        self, name: str, array: Any, block: Block, leading: tuple[int, ...], trailing: Any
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
