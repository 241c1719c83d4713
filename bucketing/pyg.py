"""Aggregations for PyTorch Geometric."""

from collections.abc import Callable
from typing import Any

try:
    import torch
    from torch_geometric.nn.aggr import Aggregation
    from torch_geometric.nn.inits import reset
except ImportError as error:
    raise ImportError("bucketing.pyg needs PyG: pip install torch torch_geometric") from error

from .reducing.reuse import check_schedule
from .reducing.schedule import Schedule
from .reducing.untraced import outside_torch_compile

__all__ = ["BucketAggregation", "GRUAggregation", "LSTMAggregation"]


class BucketAggregation(Aggregation):  # type: ignore[misc]
    """Aggregates with `fn(mailbox)`, from `(nodes, degree, ...)` to `(nodes, ...)`.

    The index need not be sorted. With `max_waste`, buckets are padded and the call is
    `fn(mailbox, lengths)`. A schedule is built on every call, since no cache can tell that an
    index has changed. For a fixed graph, give one here or set the `schedule` attribute.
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
        self.fn, self.schedule, self.max_waste, self.fill = fn, schedule, max_waste, fill

    def reset_parameters(self) -> None:
        reset(self.fn)

    @outside_torch_compile
    def forward(
        self,
        x: torch.Tensor,
        index: torch.Tensor | None = None,
        ptr: torch.Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        schedule: Schedule | None = None,
    ) -> torch.Tensor:
        schedule = self.schedule if schedule is None else schedule
        if index is None and ptr is not None:
            index = torch.repeat_interleave(ptr.diff())
            x = x.narrow(dim, int(ptr[0]), len(index))
        if schedule is not None:
            check_schedule(schedule, index, dim_size)
        elif torch.jit.is_tracing():
            raise RuntimeError(
                "a trace would hold this graph's buckets for every later graph: use torch.compile, "
                "or give the aggregation the schedule of a fixed graph"
            )
        else:
            schedule = Schedule(index, dim_size)
        if self.max_waste is not None and not schedule.is_padded:
            schedule = schedule.padded(self.max_waste)
        axis = dim % x.ndim
        out = schedule.reduce(self.fn, x.movedim(axis, 0), fill=self.fill)
        if not isinstance(out, torch.Tensor):
            raise TypeError(
                f"fn must return one tensor, got {type(out).__name__}: from max or median, take "
                "`.values`"
            )
        return out.movedim(0, axis)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self.fn, '__name__', self.fn)})"


class _LastState(torch.nn.Module):  # type: ignore[misc]
    """A recurrent network's output after each node's last message. Padding comes later."""

    def __init__(self, network: torch.nn.RNNBase) -> None:
        super().__init__()
        self.network = network

    def forward(self, mailbox: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        steps = mailbox.transpose(0, 1)  # Further axes, such as heads, join the batch.
        states = self.network(steps.flatten(1, -2))[0].unflatten(1, steps.shape[1:-1])
        return states[lengths - 1, torch.arange(len(lengths), device=lengths.device)]


class _RecurrentAggregation(BucketAggregation):
    network: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_layers: int = 1,
        schedule: Schedule | None = None,
        *,
        max_waste: float = 0.25,
    ) -> None:
        fn = _LastState(self.network(in_channels, out_channels, num_layers))
        super().__init__(fn, schedule, max_waste=max_waste)
        self.in_channels, self.out_channels = in_channels, out_channels

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


class LSTMAggregation(_RecurrentAggregation):
    """An LSTM over each node's messages, in edge order."""

    network = torch.nn.LSTM


class GRUAggregation(_RecurrentAggregation):
    """A GRU over each node's messages, in edge order."""

    network = torch.nn.GRU
