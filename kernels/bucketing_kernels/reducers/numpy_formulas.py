"""A program's maps and folds in NumPy, on a few mailboxes at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..formulas.expression import Block, Step
from ..formulas.kernel import WEAK
from ..formulas.operations import OPERATIONS
from ..formulas.plan import Plan, numpy_dtype, plan_for
from ..ordering import Ids, Numbers
from .contract import Call, Layout

MAILBOX_VALUES = 1 << 16


def host_plan(call: Call[Numbers]) -> Plan:
    operands = [(array.dtype, array.shape[1:], array.strides) for array in call.operands]
    return plan_for(call.program, call.shape, call.others.dtype, *operands)


def widened(array: Numbers) -> Numbers:
    """Half precision as float32."""
    if array.dtype == np.uint16:
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if array.dtype == np.float16 else array


@np.errstate(over="ignore")
def stored(array: Numbers, dtype: np.dtype[Any]) -> Numbers:
    """Rounded to the nearest of that type."""
    if dtype != np.uint16:
        return array.astype(dtype, copy=False)
    bits = array.astype(np.float32).view(np.uint32)
    return np.where(np.isnan(array), 0x7FC0, (bits + (bits >> 16 & 1) + 0x7FFF) >> 16).astype(dtype)


def mailboxes(layout: Layout[Ids], features: int) -> Iterator[tuple[Ids, Ids]]:
    """A few nodes of one degree, and their slots in the shape `(nodes, degree)`."""
    degrees = np.diff(layout.starts)
    for first, stop in pairwise(np.flatnonzero(np.diff(degrees, prepend=0, append=0))):
        step = max(MAILBOX_VALUES // max(int(degrees[first]) * features, 1), 1)
        for row in range(first, stop, step):
            rows = slice(row, min(row + step, stop))
            yield layout.nodes[rows], layout.starts[rows, None] + np.arange(degrees[first])


def evaluate(call: Call[Numbers]) -> list[Numbers]:
    """All outputs, of which the order statistics are only filled."""
    plan, layout, results = host_plan(call), call.layout, []
    for output, (is_by_edge, inner_shape, name) in zip(
        call.program.outputs, plan.results, strict=True
    ):
        shape = (len(layout.edges) if is_by_edge else call.rows, *inner_shape)
        is_zero = is_by_edge or output.dtype == "index"
        results.append(
            np.full(shape, stored(np.array(0 if is_zero else call.fill), numpy_dtype(name)))
        )
        if output.how == "degree":
            results[-1][layout.nodes[layout.nodes >= 0]] = np.diff(layout.starts)[layout.nodes >= 0]
    if plan.written and not plan.is_empty:
        _Walk(call, plan, [results[at] for at in plan.written]).run()
    return results


class _Walk:
    def __init__(self, call: Call[Numbers], plan: Plan, outputs: list[Numbers]) -> None:
        self.call, self.kernel = call, plan.kernel
        self.maps, self.folds = outputs[: len(self.kernel.maps)], outputs[len(self.kernel.maps) :]
        self.operands = list(map(self._with_all_axes, call.operands))
        self.numbers = list(map(np.float64, call.numbers))

    def _with_all_axes(self, table: Numbers) -> Numbers:
        return table[(..., *[None] * (1 + len(self.call.shape) - table.ndim))]

    def run(self) -> None:
        features = math.prod(self.call.shape)
        piece = max(MAILBOX_VALUES // features, 1)
        for nodes, slots in mailboxes(self.call.layout, features):
            state, degree = self._visit(nodes, slots[:, :piece]), slots.shape[1]
            for first in range(piece, degree, piece):
                later = self._visit(nodes, slots[:, first : first + piece])
                state = self._merge(state, first, later, min(piece, degree - first))
            results = _run(self.kernel.finish, {"earlier": state, "count": [np.int64(degree)]})
            for table, result in zip(self.folds, results, strict=True):
                table[nodes] = stored(result[:, 0], table.dtype)

    def _visit(self, nodes: Ids, slots: Ids) -> list[Numbers]:
        """Writes the maps, and returns the state of these slots."""
        call, edges = self.call, self.call.layout.edges[slots]
        rows = dict.fromkeys(("source", "node"), call.others[slots])
        rows |= {self.kernel.side: nodes[:, None], "edge": edges, "shared": np.zeros((1, 1), int)}
        tables = zip(self.operands, call.program.places, strict=True)
        leaves: dict[str, Sequence[Any]] = {
            "operand": [widened(table[rows[place]]) for table, place in tables],
            "number": self.numbers,
            "id": [edges[(..., *[None] * len(call.shape))]],
        }
        shape = (*slots.shape, *call.shape)
        values = [np.broadcast_to(each, shape) for each in _run(self.kernel.read, leaves)]
        for table, value in zip(map(self._with_all_axes, self.maps), values, strict=False):
            axes = [axis for axis in range(2, len(shape)) if table.shape[axis - 1] < shape[axis]]
            total = value.sum(tuple(axes), keepdims=True) if axes else value
            table[edges] = stored(total, table.dtype)
        return self._fold(values[len(self.maps) :]) if self.folds else []

    def _fold(self, state: list[Numbers]) -> list[Numbers]:
        """Merges neighbours until one is left. An odd one joins those left over before."""
        rest: list[Numbers] = []
        count, rest_count = 1, 0
        while (length := state[0].shape[1]) > 1:
            if length % 2:
                last = [part[:, -1:] for part in state]
                rest = self._merge(last, count, rest, rest_count) if rest else last
                rest_count += count
            earlier, later = (
                [part[:, odd : length - 1 + odd : 2] for part in state] for odd in (0, 1)
            )
            state, count = self._merge(earlier, count, later, count), 2 * count
        return self._merge(state, count, rest, rest_count) if rest else state

    def _merge(
        self, earlier: list[Numbers], count: int, later: list[Numbers], later_count: int
    ) -> list[Numbers]:
        counts = {"count": [np.int64(count)], "later_count": [np.int64(later_count)]}
        return _run(self.kernel.merge, {"earlier": earlier, "later": later, **counts})


def _run(block: Block, leaves: Mapping[str, Sequence[Any]]) -> list[Numbers]:
    def compute(step: Step, arguments: list[Any]) -> Any:
        if step.operation in leaves:
            return leaves[step.operation][int(step.value)]
        if step.operation in ("constant", "cast"):
            dtype = "float64" if step.dtype == WEAK else step.dtype
            return np.asarray(arguments[0] if arguments else step.value, dtype)
        name = OPERATIONS[step.operation].numpy
        if hasattr(np, name):
            return getattr(np, name)(*arguments)
        from scipy import special

        return getattr(special, name)(*arguments)

    return block.run(compute)
