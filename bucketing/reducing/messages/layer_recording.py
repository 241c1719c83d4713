"""Lazy rows for a layer that gathers and scatters by itself, with a marked index."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bucketing_kernels.formulas.program import FLOATS
from bucketing_kernels.reducers.contract import Kind, Statistic

from ...arrays.libraries import name_of
from ..reducer import Reducer, StatisticReducer, reduce_message
from ..trees import flattened, map_leaves
from . import linear, views
from .edge_list import EdgeList, resized
from .exposed import shares_memory_with
from .formula import Formula
from .handlers import ELEMENTWISE
from .marked_index import (
    Mark,
    MarkedIndex,
    are_whole_axes,
    items_of,
    mark_of,
    real,
    unmarked,
    view_of_index,
)
from .programs import ORDER_STATISTICS
from .recording import Rows, Use
from .torch_rows import (
    LazyTensor,
    Meaning,
    TorchRecording,
    requires_grad,
    rows_of,
)
from .views import Message, Shape

KINDS: dict[str, Kind] = {"sum": "sum", "mean": "mean", "amin": "min", "amax": "max"}
FOLDS: dict[str, Reducer] = {
    name: StatisticReducer(Statistic(kind), "") for name, kind in KINDS.items()
}
"""By their names in `scatter_reduce`."""
LINEAR = {"linear": linear.linear, "matmul": linear.matmul}


class Built(NamedTuple):
    """An array with a row for each edge."""

    operation: str
    features: int


class LayerRecording(TorchRecording):
    connection: EdgeList
    may_run_again = False
    """Whether rows that the layer stores cause a second call, in which they are `kept`."""

    def __init__(
        self, edges: EdgeList, inputs: Sequence[object] = (), kept: Collection[int] = ()
    ) -> None:
        """`kept` are the numbers of the rows to build at once, as `bypassed` gives them."""
        super().__init__(edges, edges.ends["node"])
        self.inputs, self.kept, self.count, self.operation = inputs, kept, 0, ""
        self.bypassed: set[int] = set()
        """The numbers of the rows that the layer stored or returned, and whose array would get
        only a part of their gradient, since formulas were made from them before it was built."""
        self.built_arrays: list[Built] = []
        self.folded_features: int | None = None
        """Of the widest messages that our kernels have folded."""
        self.has_moved_linear = False

    def wrap(self, rows: Rows) -> Any:
        if rows.parent is None and rows.number is None:
            rows.number, self.count = self.count, self.count + 1
            if rows.number in self.kept:
                self.operation = "storing rows"
                return rows.build()
        return super().wrap(rows)

    def wrapped(self, value: object) -> Any:
        if not isinstance(value, Mark):
            return super().wrapped(value)
        marked = value.ids.as_subclass(MarkedIndex)
        marked.mark = value
        return self.remembered(marked)

    def unwrap(self, value: object) -> Any:
        return rows_of(unmarked(value))

    def collect_garbage(self) -> None:
        """A compiler's exceptions leave cycles that hold the layer's frames. Rows in those must not
        pass for stored ones, or the layer would build them in every call."""
        if self.may_run_again and any(_has_slopes(reference()) for reference in self._wrappers):
            gc.collect()

    def stand_in_for(self, wrapper: Any) -> Tensor:
        """The wrapper becomes a view of this, which no earlier use has gone through."""
        if isinstance(rows := rows_of(wrapper), Rows) and rows.built is not None:
            rows.root.is_bypassed = True
        return self.handed_out(wrapper, "storing rows")

    def handed_out(self, value: Any, operation: str) -> Any:
        """What outlives the call, as a real tensor."""
        rows, self.operation = self.unwrap(value), operation
        if isinstance(rows, Rows) and rows.root.is_bypassed and requires_grad(rows):
            self.bypassed.add(rows.root.number or 0)
        return self.built(rows)

    def close(self) -> None:
        super().close()
        self.connection.stop_watching()
        self.inputs = ()

    def snapshot(self, array: Tensor) -> Tensor:
        """A buffer may change in ways that its version does not count, as a running mean does."""
        is_by_edge = array.ndim > 0 and array.shape[0] == self.num_edges > 1
        return self.connection.watch(array) if is_by_edge else array.clone()

    def note_built(self, shape: Shape) -> None:
        self.built_arrays.append(Built(self.operation, math.prod(shape)))

    def follow(self, meaning: Meaning, use: Use) -> Any:
        self.operation = use.name
        axis = max(rows.axis for rows in use.rows)
        result = None
        if self.is_open and self.is_recording():
            if meaning.handler in ELEMENTWISE:
                self._build_costly_heads(use)
            if meaning.in_place or use.options.get("inplace"):
                pass
            elif axis and meaning.handler in ELEMENTWISE:
                result = self._with_edges_first(ELEMENTWISE[meaning.handler], use, axis)
            elif not axis and meaning.handler in LINEAR:
                result = LINEAR[meaning.handler](self, use)
                self.has_moved_linear = self.has_moved_linear or result is not None
        result = super().follow(meaning, use) if result is None else result
        roots = [each.root for each in flattened(result) if isinstance(each, Rows)]
        for rows in use.rows:
            if rows.built is None and not any(root is rows.root for root in roots):
                rows.root.is_bypassed = True
        return result

    def _build_costly_heads(self, use: Use) -> None:
        """What is computed for each head, such as a softmax, is built before it meets the features.
        Otherwise every later pass would compute it again."""
        arrays = [each for each in use.leaves if isinstance(each, (Rows, Tensor))]
        if any(len(each.shape) > 1 and each.shape[-1] > 1 for each in arrays):
            for rows in use.rows:
                if rows.built is None and _is_costly_head(rows):
                    rows.build()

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
        self.operation, name = use.name, meaning.handler
        first = mark_of(use.arguments[0]) if use.arguments else None
        if first is not None:
            return view_of_index(first, name, use)
        if name == "index":
            table, (index, *others) = use.arguments[0], items_of(use.arguments[1])
            is_by_row = are_whole_axes(others, table.ndim - 1)
            return self._gather(table, 0, index) if is_by_row else None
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
        if not self.connection.fits(mark.end, table.shape[dim]):
            return None
        table, axis = self.connection.watch(table), dim % table.ndim
        table = table if torch.is_grad_enabled() else table.detach()
        table = resized(table.movedim(axis, 0) if axis else table, self.connection.counts[mark.end])
        return Rows(self, Formula.of(mark.end, table), axis=axis)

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
        (result,) = self.reduce([FOLDS[how]], messages, axis, out.shape[axis])
        if includes_out:
            return out.add_(result) if in_place else out + result
        has_edges = resized(self.connection.has_edges("node"), out.shape[axis])
        result = torch.where(has_edges.view(-1, *[1] * (out.ndim - 1 - axis)), result, out)
        return out.copy_(result) if in_place else result

    def has_nodes(self, count: int, messages: Tensor, axis: int) -> bool:
        """Whether `reduce` takes these messages, and can give that many nodes."""
        return messages.shape[axis] == self.num_edges and self.connection.fits("node", count)

    def reduce(
        self, wanted: list[Reducer], messages: Tensor, axis: int, num_nodes: int, fill: float = 0.0
    ) -> list[Tensor]:
        """Of messages, lazy or not, whose edges run along `axis`. So do the results' nodes."""
        self.check_modes()
        rows = rows_of(messages)
        if isinstance(rows, Rows) and rows.axis == axis and rows.recording is self:
            message = rows.current()
            rows.root.is_bypassed = rows.root.is_bypassed or rows.built is None
        else:
            message = Formula.of("edge", real(messages).movedim(axis, 0))
            self._note_real(real(messages), message.shape)
        self.note_fold(message, wanted)
        connection = self.connection.connect(message, True)
        results: list[Any] = reduce_message(wanted, connection, message, None, fill)
        results = [resized(result, num_nodes, fill) for result in results]
        return [result.movedim(0, axis).contiguous() for result in results] if axis else results

    def _note_real(self, messages: Tensor, shape: Shape) -> None:
        """Unless the layer was given them, it has built them, perhaps from narrower arrays."""
        if self.is_eager and not shares_memory_with(self.inputs)(messages):
            widest = max(self.built_arrays, key=lambda built: built.features, default=None)
            self.operation = "the layer's own code" if widest is None else widest.operation
            self.note_built(shape)

    def note_fold(self, message: Message, wanted: Sequence[Reducer]) -> None:
        widths = [math.prod(part.shape) for part in views.formulas_in(message)]
        self.folded_features = max([self.folded_features or 0, *widths])
        selects = any(getattr(reducer, "__name__", "") in ORDER_STATISTICS for reducer in wanted)
        if selects and any(part.as_weighted_rows() is None for part in views.formulas_in(message)):
            self.operation = "an order statistic"
            self.note_built(message.shape)


def _has_slopes(wrapper: object) -> bool:
    return isinstance(rows := rows_of(wrapper), Rows) and requires_grad(rows)


def _is_costly_head(rows: Rows) -> bool:
    """One that is cut from wider rows would be built with those."""
    message = rows.message
    is_whole = math.prod(message.shape) == math.prod(rows.root.message.shape)
    is_head = is_whole and isinstance(message, Formula) and message.shape[-1:] == (1,)
    return is_head and len(views.formulas_in(message)[0].steps) > 5
