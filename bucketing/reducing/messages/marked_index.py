"""Lazy rows for a layer that gathers and scatters by itself.

The layer gets its edges as a *marked* tensor. What that selects stays lazy, and a scatter by it is
a fold. To anything else it is the plain tensor. No address tells which end an index is, since both
share one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bucketing_kernels.formulas.program import FLOATS
from bucketing_kernels.reducers.contract import Kind, Statistic

from ...arrays.libraries import name_of
from ..reducer import Reducer, StatisticReducer, reduce_message
from ..trees import map_leaves
from . import linear, views
from .edge_list import EdgeList
from .formula import Formula
from .handlers import ELEMENTWISE
from .programs import ORDER_STATISTICS
from .recording import Rows, UnrecordableError, Use
from .torch_rows import LazyTensor, Meaning, TorchRecording, answer, meaning_of, rows_of
from .views import Message, Shape

KINDS: dict[str, Kind] = {"sum": "sum", "mean": "mean", "amin": "min", "amax": "max"}
FOLDS: dict[str, Reducer] = {
    name: StatisticReducer(Statistic(kind), "") for name, kind in KINDS.items()
}
"""By their names in `scatter_reduce`."""
LINEAR = {"linear": linear.linear, "matmul": linear.matmul}


class Mark:
    """`end` is "source" or "node", whose ids run along `axis`; or a pair of those, one for each
    row of an `edge_index`."""

    def __init__(
        self, recording: LayerRecording, ids: Tensor, end: str | tuple[str, str], axis: int = 0
    ) -> None:
        self.recording, self.ids, self.end, self.axis = recording, ids, end, axis


class MarkedIndex(Tensor):  # type: ignore[misc]
    mark: Mark

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Sequence[type],
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        meaning, options = meaning_of(function), options or {}
        if meaning.handler == "query":
            return answer(function, arguments, options)
        use = Use(function, arguments, options)
        marks = [mark_of(value) for value in use.leaves]
        recording = [mark.recording for mark in marks if mark is not None][0]  # noqa: RUF015
        if meaning.in_place and mark_of(arguments[0]) is not None:
            raise UnrecordableError("it changes its edges in place")
        result = recording.follow_index(meaning, use) if recording.is_open else None
        return use.on(unmarked) if result is None else map_leaves(recording.wrapped, result)


def mark_of(value: object) -> Mark | None:
    return value.mark if isinstance(value, MarkedIndex) else None


def unmarked(value: Any) -> Any:
    return value.mark.ids if isinstance(value, MarkedIndex) else value


def real(value: Any) -> Any:
    """The tensor that lazy rows or a marked index stand for."""
    return rows_of(value).build() if isinstance(value, LazyTensor) else unmarked(value)


class Built(NamedTuple):
    """An array with a row for each edge."""

    operation: str
    features: int


class LayerRecording(TorchRecording):
    connection: EdgeList

    def __init__(self, edges: EdgeList) -> None:
        super().__init__(edges, edges.ends["node"])
        self.is_open, self.operation = True, ""
        self.built_arrays: list[Built] = []
        self.folded_features: int | None = None
        """Of the widest messages that our kernels have folded."""

    def wrapped(self, value: object) -> Any:
        if not isinstance(value, Mark):
            return super().wrapped(value)
        marked = value.ids.as_subclass(MarkedIndex)
        marked.mark = value
        return self.remembered(marked)

    def unwrap(self, value: object) -> Any:
        return rows_of(unmarked(value))

    def stand_in_for(self, wrapper: Any) -> Tensor:
        self.operation = "storing rows"
        return real(wrapper)

    def close(self) -> None:
        super().close()
        self.is_open = False
        self.connection.stop_watching()

    def snapshot(self, array: Tensor) -> Tensor:
        return self.connection.watch(array)

    def note_built(self, shape: Shape) -> None:
        self.built_arrays.append(Built(self.operation, math.prod(shape)))

    def apply(self, operation: str, arguments: Sequence[Message], dtype: Any) -> Message | None:
        """What is computed for each head, such as a softmax, is stored before it meets the
        features. Otherwise every later pass would compute it again."""
        has_features = any(each.shape and each.shape[-1] > 1 for each in arguments)
        stored = [
            self.connection.stored(each)
            if has_features and isinstance(each, Formula) and _is_costly_head(each)
            else each
            for each in arguments
        ]
        return super().apply(operation, stored, dtype)

    def follow(self, meaning: Meaning, use: Use) -> Any:
        self.operation = f"{use.function.__name__}"
        axis = max(rows.axis for rows in use.rows)
        result = None
        if self.is_recording() and not meaning.in_place and not use.options.get("inplace"):
            if axis and meaning.handler in ELEMENTWISE:
                result = self._with_edges_first(ELEMENTWISE[meaning.handler], use, axis)
            elif not axis and meaning.handler in LINEAR:
                result = LINEAR[meaning.handler](self, use)
        return super().follow(meaning, use) if result is None else result

    def _with_edges_first(self, handler: Callable[..., Any], use: Use, axis: int) -> Rows | None:
        """An elementwise operation on a batch, whose edges are not its first axis."""
        ndim = max(len(rows.shape) for rows in use.rows)
        for value in use.leaves:
            if isinstance(value, Rows):
                if value.built is not None or value.axis != axis or len(value.shape) != ndim:
                    return None
            elif isinstance(value, Tensor) and value.ndim > ndim:
                return None

        def moved(value: Any) -> Any:
            if isinstance(value, Rows):
                return Rows(self, value.message)
            if not isinstance(value, Tensor) or value.ndim == 0:
                return value
            return value[(None,) * (ndim - value.ndim)].movedim(axis, 0)

        result = handler(self, Use(use.function, *map_leaves(moved, (use.arguments, use.options))))
        return None if result is None else Rows(self, result.message, axis=axis)

    def follow_index(self, meaning: Meaning, use: Use) -> Any:
        """`None` if the function is to run on the plain index."""
        self.check_modes()
        self.operation, name = f"{use.function.__name__}", meaning.handler
        first = mark_of(use.arguments[0]) if use.arguments else None
        if first is not None:
            return self._view_of_index(first, name, use)
        if name == "index" and mark_of(use.arguments[1]) is not None:
            return self._gather(use.arguments[0], 0, use.arguments[1])
        if name == "index_select":
            given = use.bound("input", "dim", "index")
            return None if given is None else self._gather(*given)
        if name in ("scatter_add", "index_add"):
            given = use.bound("input", "dim", "index", "src" if name == "scatter_add" else "source")
            given = None if given is None else [*given, "sum", True]
        elif name == "scatter_reduce":
            given = use.bound("input", "dim", "index", "src", "reduce", include_self=True)
        else:
            given = None
        return None if given is None else self._scatter(name, meaning.in_place, *given)

    def _view_of_index(self, mark: Mark, name: str, use: Use) -> Any:
        if not isinstance(mark.end, str):
            row = use.arguments[1] if name == "index" else None
            if type(row) is int and -2 <= row < 2:
                return Mark(self, mark.ids[row], mark.end[row])
            given = use.bound("input", dim=0) if name == "unbind" else None
            if given is not None and given[1] == 0:
                return tuple(Mark(self, mark.ids[row], mark.end[row]) for row in (0, 1))
            return None
        if name not in ("reshape", "expand", "index"):
            return None
        if name == "index" and not _only_adds_axes(use.arguments[1]):
            return None

        def plain(value: Any) -> Any:
            is_lazy = isinstance(value, LazyTensor)
            return self.blank(tuple(value.shape), value.dtype) if is_lazy else unmarked(value)

        ids, before = use.on(plain), mark.ids
        if name == "expand":
            axis = mark.axis + ids.ndim - before.ndim
        else:
            axes = [axis for axis, size in enumerate(ids.shape) if size != 1]
            is_flat = len([size for size in before.shape if size != 1]) == 1
            axis = axes[0] if is_flat and len(axes) == 1 else -1
        is_kept = axis >= 0 and ids.shape[axis] == self.num_edges and ids.dtype == before.dtype
        return Mark(self, ids, mark.end, axis) if is_kept else ids

    def _is_table(self, table: Any, dim: object) -> bool:
        if isinstance(table, LazyTensor) or not self.is_plain_array(table):
            return False
        return (
            name_of(table.dtype) in FLOATS and type(dim) is int and -table.ndim <= dim < table.ndim
        )

    def _gather(self, table: Any, dim: int, index: Tensor) -> Rows | None:
        mark = mark_of(index)
        if mark is None or not isinstance(mark.end, str) or mark.ids.ndim != 1:
            return None
        if not self._is_table(table, dim) or torch.is_grad_enabled() > self.has_gradients:
            return None
        if not self.connection.has_count(mark.end, table.shape[dim]):
            return None
        table, axis = self.connection.watch(table), dim % table.ndim
        table = table if torch.is_grad_enabled() else table.detach()
        return Rows(
            self, Formula.of(mark.end, table.movedim(axis, 0) if axis else table), axis=axis
        )

    def _scatter(
        self,
        name: str,
        in_place: bool,
        out: Any,
        dim: int,
        index: Tensor,
        messages: Any,
        how: str,
        includes_out: bool,
    ) -> Tensor | None:
        mark = mark_of(index)
        if mark is None or mark.end != "node" or how not in FOLDS or not self._is_table(out, dim):
            return None
        is_lazy, axis = isinstance(messages, LazyTensor), dim % out.ndim
        if not is_lazy and not (self.is_plain_array(messages) and self.connection.is_laid_out):
            return None
        shape = (*out.shape[:axis], self.num_edges, *out.shape[axis + 1 :])
        wanted = (axis, shape) if name != "index_add" else (0, (self.num_edges,))
        if (mark.axis, tuple(mark.ids.shape)) != wanted or tuple(messages.shape) != shape:
            return None
        if messages.dtype != out.dtype or (includes_out and how != "sum"):
            return None
        if not self.has_nodes(out.shape[axis], messages, axis):
            return None
        (result,) = self.reduce([FOLDS[how]], messages, axis)
        if includes_out:
            return out.add_(result) if in_place else out + result
        has_edges = self.connection.has_edges("node")
        result = torch.where(has_edges.view(-1, *[1] * (out.ndim - 1 - axis)), result, out)
        return out.copy_(result) if in_place else result

    def has_nodes(self, count: int, messages: Tensor, axis: int) -> bool:
        """Whether `reduce` takes these messages, and gives that many nodes."""
        return messages.shape[axis] == self.num_edges and self.connection.has_count("node", count)

    def reduce(
        self, wanted: list[Reducer], messages: Tensor, axis: int, fill: float = 0.0
    ) -> list[Tensor]:
        """Of messages, lazy or not, whose edges run along `axis`. So do the results' nodes."""
        self.check_modes()
        rows = rows_of(messages)
        if isinstance(rows, Rows) and rows.axis == axis and rows.recording is self:
            message = rows.current()
        else:
            message = Formula.of("edge", real(messages).movedim(axis, 0))
        self.note_fold(message, wanted)
        connection = self.connection.connect(message, True)
        results: list[Any] = reduce_message(wanted, connection, message, None, fill)
        return [result.movedim(0, axis).contiguous() for result in results] if axis else results

    def note_fold(self, message: Message, wanted: Sequence[Reducer]) -> None:
        self.folded_features = max(self.folded_features or 0, math.prod(message.shape))
        selects = any(getattr(reducer, "__name__", "") in ORDER_STATISTICS for reducer in wanted)
        if selects and any(part.as_weighted_rows() is None for part in views.formulas_in(message)):
            self.operation = "an order statistic"
            self.note_built(message.shape)


def _is_costly_head(formula: Formula) -> bool:
    return formula.shape[-1:] == (1,) and len(formula.steps) > 5


def _only_adds_axes(key: object) -> bool:
    def is_whole(item: object) -> bool:
        if isinstance(item, slice):
            return item.start is None and item.stop is None and item.step is None
        return item is None or item is Ellipsis

    return all(map(is_whole, key if type(key) is tuple else (key,)))
