"""A linear layer on gathered rows is a gather of mapped rows: once a node, not once an edge."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..autodiff.torch_operators import is_watched
from .edge_list import EdgeList
from .formula import Formula, Step
from .recording import Recording, Rows, Use
from .views import Joined, Message

GATHERED = ("source", "node")
LEAST_DEGREE = 3
"""With fewer edges for each node, as in molecules, mapping the edges is as quick."""


def linear(recording: Recording, use: Use) -> Rows | None:
    rows, weight, bias = use.bound("input", "weight", bias=None) or (None, None, None)
    return _mapped(recording, rows, weight, bias)


def matmul(recording: Recording, use: Use) -> Rows | None:
    rows, matrix = use.bound("input", "other") or (None, None)
    is_matrix = recording.is_plain_array(matrix) and matrix is not None and matrix.ndim == 2
    return _mapped(recording, rows, matrix.t(), None) if is_matrix and matrix is not None else None


def _mapped(recording: Recording, rows: Any, weight: Any, bias: Any) -> Rows | None:
    is_lazy = isinstance(rows, Rows) and rows.built is None and len(rows.shape) > 1
    has_plain_bias = bias is None or (recording.is_plain_array(bias) and bias.ndim == 1)
    if not (is_lazy and has_plain_bias and recording.is_plain_array(weight) and weight.ndim == 2):
        return None
    parts = _columns(rows.message)
    moving = [_moves(part, recording.num_edges) for part in parts]
    if not any(moving):
        return None
    empty = recording.blank((0, rows.shape[-1]), rows.message.dtype)
    dtype = functional.linear(empty, weight, bias).dtype  # It checks them, and knows autocast.
    shape = (*rows.message.shape[:-1], weight.shape[0])
    blocks = weight.split_with_sizes([part.shape[-1] for part in parts], 1)

    terms: list[Message] = []
    staying = [at for at in range(len(parts)) if not moving[at]]
    if staying:
        built = [recording.build_part(parts[at]) for at in staying]
        block = torch.cat([blocks[at] for at in staying], 1)
        if block.shape[1] < block.shape[0]:  # Else a CPU takes 8 times as long for its gradient.
            block = block.t().contiguous().t()
        recording.note_built(shape)
        terms.append(Formula.of("edge", _on_edges(recording.operations.join(built, -1), block)))
    edges = cast("EdgeList", recording.connection)
    for part, block, moves in zip(parts, blocks, moving, strict=True):
        if moves and isinstance(part, Formula):
            terms.append(_on_nodes(part, block, bias if part.is_operand else None, dtype, edges))
            bias = None if part.is_operand else bias
    if bias is not None:
        terms.append(Formula.of("shared", bias.to(dtype, copy=True).view(*[1] * len(shape), -1)))
    total: Any = terms[0]
    for term in terms[1:]:
        total = recording.apply("add", [total, term], dtype)
    return Rows(recording, total)


def _on_edges(rows: Any, weight: Tensor) -> Tensor:
    """With few features, most of the time goes to the result's fresh pages. NumPy asks for huge
    ones, which take a third as long, and torch does not."""
    is_plain = not torch.compiler.is_compiling() and not is_watched([rows, weight])
    is_exact = rows.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (is_plain and is_exact and rows.is_cpu and rows.ndim == 2):
        return functional.linear(rows, weight)
    result = torch.from_numpy(np.empty((len(rows), len(weight)), np.float32))
    return result.addmm_(rows, weight.t(), beta=0)


def _columns(message: Message) -> list[Message]:
    """The parts that lie side by side along the last axis."""
    if isinstance(message, Joined) and message.axis == len(message.shape) - 1:
        return [column for part in message.parts for column in _columns(part)]
    return [message]


def _has_features(step: Step, shape: tuple[int, ...]) -> bool:
    is_operand = not step.arguments and step.operation != "number"
    return is_operand and step.leaf.ndim == 1 + len(shape) and step.leaf.shape[-1] == shape[-1]


def _moves(message: Message, num_edges: int) -> bool:
    """Whether it is a sum of gathered rows, each perhaps scaled, from far fewer nodes than edges. A
    compiled model must not depend on that."""
    if not isinstance(message, Formula):
        return False
    is_linear: list[bool] = []  # Any other step is one number for all features.
    for step in message.steps:
        linear = [is_linear[at] for at in step.arguments]
        if _has_features(step, message.shape):
            is_fewer = (
                torch.compiler.is_compiling() or step.leaf.shape[0] * LEAST_DEGREE <= num_edges
            )
            if step.operation not in GATHERED or not is_fewer:
                return False
            linear = [True]
        elif any(linear) and linear not in LINEAR_IN.get(step.operation, ()):
            return False
        is_linear.append(any(linear))
    return is_linear[-1]


LINEAR_IN = {
    "add": ([True, True],),
    "sub": ([True, True],),
    "neg": ([True],),
    "mul": ([True, False], [False, True]),
    "div": ([True, False],),
}
"""Which arguments of each operation may be rows."""


def _on_nodes(
    formula: Formula, weight: Tensor, bias: Tensor | None, dtype: Any, edges: EdgeList
) -> Formula:
    """Rows that are added may cancel, as the positions of close points do. They are mapped in
    float64, so that the difference keeps its digits. A table that both ends read is mapped once."""
    steps = list(formula.steps)
    gathers = [at for at, step in enumerate(steps) if _has_features(step, formula.shape)]
    may_cancel = len(gathers) > 1
    while gathers:
        table = steps[gathers[0]].leaf
        readers = [at for at in gathers if steps[at].leaf is table]
        gathers = [at for at in gathers if at not in readers]
        if weight.requires_grad and torch.is_grad_enabled():
            table = _without_unread_rows(table, [steps[at].operation for at in readers], edges)
        if may_cancel:  # Autocast leaves float64 alone.
            mapped = functional.linear(table.double(), weight.double())
        else:
            mapped = functional.linear(table.to(formula.dtype), weight, bias)
        for at in readers:
            steps[at] = Step(steps[at].operation, (), mapped)
    result = Formula(steps, (*formula.shape[:-1], weight.shape[0]), dtype)
    narrows = may_cancel and dtype != torch.float64
    return Formula.apply("float32", [result], result.shape, dtype) if narrows else result


def _without_unread_rows(table: Tensor, ends: list[str], edges: EdgeList) -> Tensor:
    """A NaN at a node without edges must not reach the weight's gradient, as zero times NaN."""
    is_read = edges.has_edges(ends[0])
    for end in ends[1:]:
        is_read = is_read | edges.has_edges(end)
    return torch.where(is_read.view(-1, *[1] * (table.ndim - 1)), table, 0)
