"""`BucketAggregation`: any reduce function as an aggregation of PyG."""

from collections.abc import Callable
from typing import Any, Self, cast

import torch
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation
from torch_geometric.nn.inits import reset

from .. import reducers
from ..arrays.protocols import Tree
from ..arrays.untraced import outside_torch_compile
from ..reducing.autodiff.torch_binding import TORCH_BINDING
from ..reducing.messages.formula import Formula
from ..reducing.messages.layer_recording import LayerRecording
from ..reducing.messages.marked_index import Mark, mark_of, real, unmarked
from ..reducing.messages.recording import Rows
from ..reducing.messages.torch_rows import rows_of
from ..reducing.reducer import Reducer
from ..reducing.reuse import check_schedule, padded_once
from ..reducing.schedule import Schedule
from ..reducing.trees import map_arrays, map_leaves
from . import per_node


def plain(ids: Tensor) -> Tensor:
    """PyG's `Index` and `EdgeIndex` are wrappers around a tensor, and so is a marked index."""
    ids = unmarked(ids)
    return ids.as_tensor() if type(ids) is not Tensor and hasattr(ids, "as_tensor") else ids


def _as_gathered(x: Tensor, axis: int, mark: Mark | None) -> tuple[Tensor, dict[str, Any]]:
    """The values and keywords of `Schedule.reduce`. Lazy rows stay unbuilt if they are only the
    rows of the sources, perhaps weighted."""
    rows = rows_of(x)
    if mark is None or not isinstance(rows, Rows) or rows.axis != axis:
        return real(x).movedim(axis, 0), {}
    recording, message = cast("LayerRecording", mark.recording), rows.current()
    recording.note_fold(message, [])
    found = message.as_weighted_rows() if isinstance(message, Formula) else None
    if found is None or found[0].steps[0].operation != "source":
        recording.operation = "BucketAggregation"
        return real(x).movedim(axis, 0), {}
    recording.connection.check_unchanged()
    (table,), weights = found[0].operands, found[1]
    return table.to(x.dtype), {"gather": recording.connection.ends["source"], "weights": weights}


class BucketAggregation(Aggregation):  # type: ignore[misc]
    """Aggregates with `fn(mailbox)`, from `(nodes, degree, ...)` to `(nodes, ...)`.

    `fn` is a function, a module, a reducer, or one of PyG's aggregations that treats each node
    alone; any other raises `TypeError`, as does a call that normalizes by the batch's statistics.
    The index need not be sorted. With `max_waste`, buckets are
    padded and the call is `fn(mailbox, lengths)`. Nodes without messages get `fill`, or what PyG's
    aggregation gives them.

    A schedule is built on every call, since no cache can tell that an index has changed. For a
    fixed graph, give one here or set the `schedule` attribute. It moves with the module.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        schedule: Schedule | None = None,
        *,
        max_waste: float | None = None,
        fill: float = 0,
    ) -> None:
        super().__init__()
        if isinstance(fn, Aggregation):
            per_node.check_treats_nodes_alone(fn)
            if max_waste is not None or fill != 0:
                raise ValueError(f"{fn} knows no padding and no fill: leave max_waste and fill out")
        self.fn, self.schedule, self.max_waste, self.fill = fn, schedule, max_waste, fill

    def reset_parameters(self) -> None:
        reset(self.fn)

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        schedule: Schedule | None = None,
        *,
        edge_data: Tree | None = None,
        node_data: Tree | None = None,
    ) -> Tensor:
        """Reduce the axis `dim` of `x` from edges to nodes.

        `edge_data` and `node_data` have a row for each edge and node, and go to `fn` as in
        `Schedule.reduce`. Raises `ValueError` if a given schedule is another graph's.
        """
        if index is None and ptr is not None:
            index = torch.repeat_interleave(plain(ptr).diff())
            x = x.narrow(dim, int(ptr[0]), len(index))
            if edge_data is not None:
                edge_data = map_leaves(
                    lambda rows: rows.narrow(0, int(ptr[0]), len(index)), edge_data
                )
        axis, chosen = dim % x.ndim, self._schedule_for(index, dim_size, schedule)
        data = map_arrays(real, {"edge_data": edge_data, "node_data": node_data})
        values, gathering = _as_gathered(x, axis, mark_of(index))
        out = self._reduce(chosen, values, **gathering, **data)
        return out.movedim(0, axis).contiguous()

    def _schedule_for(
        self, index: Tensor | None, num_nodes: int | None, given: Schedule | None = None
    ) -> Schedule:
        given = self.schedule if given is None else given
        index = None if index is None else plain(index)
        max_waste = None if isinstance(self.fn, Reducer) else self.max_waste  # Kernels need none.
        if given is not None:
            check_schedule(given, index, num_nodes)
            return given if max_waste is None or given.is_padded else padded_once(given, max_waste)
        if index is None:
            raise ValueError("the aggregation has no schedule: give index or ptr")
        if TORCH_BINDING.is_tracing(index) and not isinstance(self.fn, Reducer):
            raise RuntimeError(
                "a trace would hold this graph's buckets for every later graph: use a shipped "
                "reducer or torch.compile, or give the aggregation the schedule of a fixed graph"
            )
        built = Schedule(index, num_nodes)
        return built if max_waste is None else built.padded(max_waste)

    def _reduce(self, schedule: Schedule, values: Tensor, **inputs: Any) -> Tensor:
        """`inputs` are the keywords of `Schedule.reduce`."""
        if isinstance(self.fn, Aggregation):
            return self._reduce_with_pyg(schedule, values, **inputs)
        if isinstance(self.fn, Reducer):
            return schedule.reduce(self.fn, values, fill=self.fill, **inputs)
        return self._reduce_with_function(schedule, values, **inputs)

    @outside_torch_compile
    def _reduce_with_function(self, schedule: Schedule, values: Tensor, **inputs: Any) -> Tensor:
        with per_node.refusing_batch_statistics():
            out = schedule.reduce(self.fn, values, fill=self.fill, **inputs)
        if not isinstance(out, Tensor):
            raise TypeError(
                f"fn must return one tensor, got {type(out).__name__}: from max or median, take "
                "`.values`"
            )
        return out

    @outside_torch_compile
    def _reduce_with_pyg(self, schedule: Schedule, values: Tensor, **inputs: Any) -> Tensor:
        has_data = inputs.get("edge_data") is not None or inputs.get("node_data") is not None
        if schedule.is_padded or has_data:
            raise ValueError(
                f"{self.fn} sees only messages: give it no padding and no further data"
            )
        out = schedule.reduce(
            lambda mailbox: per_node.on_mailbox(self.fn, mailbox), values, **inputs
        )
        ones = torch.ones(schedule.edge_capacity, device=values.device)
        is_busy = schedule.reduce(reducers.max, ones).bool().reshape(-1, *[1] * (out.ndim - 1))
        return torch.where(is_busy, out, per_node.without_messages(self.fn, values))

    def _apply(self, fn: Callable[[Tensor], Tensor], *more: Any, **options: Any) -> Self:
        """What `to`, `cuda` and `cpu` call. It tells where tensors go by moving one."""
        if self.schedule is not None:
            ids: Any = self.schedule._structure.any_array
            before = torch.empty(
                0, dtype=torch.int32, device=ids.device if torch.is_tensor(ids) else "cpu"
            )
            if (after := fn(before)).device != before.device:
                self.schedule = self.schedule.to(after)
        module: Self = super()._apply(fn, *more, **options)
        return module

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self.fn, '__name__', self.fn)})"


BucketAggregation.__module__ = "bucketing.pyg"  # Pickles hold the public name.
