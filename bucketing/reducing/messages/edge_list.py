"""The edges of a layer's call in torch. They are laid out once, when a kernel needs that."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...arrays.protocols import Array
from ..connection import Connection
from ..kernel_calls import LAY_OUT, IndexArrays, is_wide, to_one_node
from ..operations import TORCH
from .exposed import IsExposed, with_copies
from .formula import Formula
from .recording import UnrecordableError
from .views import Message, evaluate_parts, formulas_in


class EdgeList:
    """The numbers of sources and of nodes are those of the first table that is used with each.

    Given a `connection`, it needs no layout of its own.
    """

    operations = TORCH

    def __init__(
        self,
        src: Tensor,
        dst: Tensor,
        is_exposed: IsExposed,
        connection: Connection | None = None,
    ) -> None:
        self.ends, self.num_edges = {"source": src, "node": dst}, src.shape[0]
        self.counts: dict[str, int] = {}
        is_eager = not torch.compiler.is_compiling()
        self._protect = functools.partial(with_copies, is_exposed) if is_eager else None
        self._connections: dict[bool, Connection] = {}
        self._has_edges: dict[str, Tensor] = {}
        self._versions: list[tuple[Tensor, int]] = []
        if connection is not None:
            self.counts = {"source": connection.num_sources, "node": connection.num_nodes}
            self._connections[True] = connection._replace(protect=self._protect)

    def fits(self, end: str, count: int) -> bool:
        """Whether a table of that many rows can be `resized` to this end's count. A softmax that is
        not told the number of nodes, for one, leaves out the last ones without edges."""
        if end not in self.counts:
            self.counts[end] = count
        known = self.counts[end]
        if torch.compiler.is_compiling() or isinstance(known, torch.SymInt):
            return bool(torch.fx.experimental.symbolic_shapes.guard_or_false(known == count))
        return count >= known or not self.has_edges(end)[count:].any()

    def has_edges(self, end: str) -> Tensor:
        """For each source or node, whether any edge has it at that end."""
        if end not in self._has_edges:
            ids = self.ends[end].long()
            none = ids.new_zeros(self.counts[end], dtype=torch.bool)
            self._has_edges[end] = none.index_fill(0, ids, True)
        return self._has_edges[end]

    @property
    def is_laid_out(self) -> bool:
        return True in self._connections

    def watch(self, tensor: Tensor) -> Tensor:
        """For a formula to read later. If a change could not be noticed, that is a copy."""
        if torch.compiler.is_dynamo_compiling() or tensor.is_inference():
            return tensor.clone()
        self._versions.append((tensor, tensor._version))
        return tensor

    def stop_watching(self) -> None:
        self._versions = []

    def check_unchanged(self) -> None:
        if any(tensor._version != version for tensor, version in self._versions):
            raise UnrecordableError("it changes a tensor in place that lazy rows have yet to read")

    def connect(self, message: Message, folds: bool = False) -> Connection:
        """By node where that layout is needed or certain to be, and else in the edges' order."""
        self.check_unchanged()
        places = [step.operation for formula in formulas_in(message) for step in formula.steps]
        is_by_node = folds or "node" in places or ("source" in places and "node" in self.counts)
        if is_by_node not in self._connections:
            self._connections[is_by_node] = self._by_node() if is_by_node else self._in_order()
        connection = self._connections[is_by_node]
        if "source" in places and connection.index_arrays.sources is None:
            count = self.counts["source"]
            connection = connection.with_gather(self.ends["source"], count, count)
            self._connections[is_by_node] = connection
        return connection

    def _by_node(self) -> Connection:
        count = self.counts["node"]
        layout = TORCH.binding().call(LAY_OUT, [self.ends["node"]], count)
        return Connection(TORCH, IndexArrays(*layout), count, protect=self._protect)

    def _in_order(self) -> Connection:
        count = self.num_edges
        slots = TORCH.arange(count + 1, self.ends["node"], "int64" if is_wide(count) else "int32")
        return Connection(TORCH, to_one_node(slots, torch.cat), 1, protect=self._protect)

    def run(self, program: str, formula: Formula, numbers: Sequence[float] = ()) -> list[Array]:
        return self.connect(formula).run(program, formula, numbers)

    def stored(self, formula: Formula) -> Formula:
        return self.connect(formula).stored(formula)

    def build(self, message: Message) -> Array:
        return evaluate_parts(TORCH, message, lambda part: [self._build(part)])[0]

    def _build(self, formula: Formula) -> Any:
        place = formula.steps[0].operation
        if not formula.is_operand or place == "shared":
            return self.connect(formula).build(formula)
        self.check_unchanged()
        rows = formula.operands[0].to(formula.dtype)  # torch gathers plain rows without a layout.
        return rows if place == "edge" else rows.index_select(0, self.ends[place])


def resized(table: Tensor, count: int, fill: float = 0.0) -> Tensor:
    """Cut or filled up to that many rows."""
    if torch.compiler.is_compiling() or table.shape[0] == count:
        return table
    if table.shape[0] > count:
        return table[:count]
    return torch.cat([table, table.new_full((count - table.shape[0], *table.shape[1:]), fill)])
