"""The derivatives of the shipped reducers in torch, of any order and in both modes.

A plain backward pass is one kernel call. Whatever is differentiated again, and forward mode, are
written in torch's own operations on a row for each edge, which torch can differentiate itself.
"""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from array_api_compat import torch as xp
from torch import Tensor
from torch.autograd import forward_ad

from bucketing_kernels.reducers.contract import Statistic, reads_values
from bucketing_kernels.reducers.slopes import slopes, times

from ..kernel_calls import (
    LAY_OUT,
    RECEIVERS,
    REDUCE,
    REDUCE_BACKWARD,
    SOFTMAX,
    SOFTMAX_BACKWARD,
    WIRES,
    Arrays,
    Wiring,
    statistics_of,
)
from .binding import Reduction
from .torch_operators import LIBRARY, call, call_for_each, is_forward_mode_nested, is_transformed


def has_tangent(tensors: Arrays) -> bool:
    present = (tensor for tensor in tensors if tensor is not None)
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in present)


def is_differentiated(tensors: Arrays) -> bool:
    if torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors):
        return True
    return is_transformed() or has_tangent(tensors)


def reduce(
    arrays: Arrays, num_nodes: int, kinds: str, settings: Sequence[float], fill: float, keeps: bool
) -> list[Tensor]:
    """The operator `REDUCE`, with derivatives. It keeps what those need, whatever `keeps` says."""
    (values, weights, *_), reduction = arrays, Reduction(num_nodes, kinds, settings, fill)
    if is_differentiated([values, weights]):
        _refuse_nested_forward_mode()
        return list(_Reduce.apply(_Settings(reduction), *arrays))
    return call(REDUCE, arrays, *reduction, keeps)


def softmax(arrays: Arrays) -> list[Tensor]:
    if is_differentiated(arrays[:1]):
        _refuse_nested_forward_mode()
        return [_Softmax.apply(*arrays)]
    return call(SOFTMAX, arrays)


def _refuse_nested_forward_mode() -> None:
    if is_forward_mode_nested():
        raise TypeError(
            "a reducer has no forward derivative of a forward derivative: make one of the two "
            "a reverse one, as torch.func.hessian does"
        )


class _Settings:
    """`torch.func` would take a tuple apart."""

    def __init__(self, reduction: Reduction) -> None:
        self.reduction = reduction


class _Reduce(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(*inputs: Any) -> tuple[Tensor, ...]:
        settings, *arrays = inputs
        return tuple(call(REDUCE, arrays, *settings.reduction, True))

    @staticmethod
    def setup_context(context: Any, inputs: Any, outputs: Sequence[Tensor]) -> None:
        settings, *arrays = inputs
        context.reduction = settings.reduction
        kept = outputs[len(context.reduction.settings) :]
        context.mark_non_differentiable(*kept)
        context.set_materialize_grads(False)
        context.save_for_forward(*arrays, *kept)
        values, weights, *wiring = arrays
        context.features = values.shape[1]
        if not _reads_values(context.reduction, weights):
            values = values.new_empty((values.shape[0], 0))
        context.save_for_backward(values, weights, *wiring, *kept)

    @staticmethod
    def vmap(batch: Any, axes: Any, settings: _Settings, *arrays: Any) -> tuple[Any, Any]:
        results = call_for_each(
            lambda own: _Reduce.apply(settings, *own), batch.batch_size, axes[1:], arrays
        )
        return tuple(results), (0,) * len(results)

    @staticmethod
    def backward(context: Any, *upstreams: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, (_, kinds, settings, _) = context.saved_tensors, context.reduction
        inputs, (degrees, *kept) = saved[: 2 + WIRES], saved[2 + WIRES :]
        _, for_values, for_weights = context.needs_input_grad[:3]
        used = [at for at in range(len(settings)) if upstreams[at] is not None]
        of_values = of_weights = None
        values, weights, *_ = inputs
        if used and _needs_plain_operations([values, weights, *upstreams]):
            of_values, of_weights = _EdgeByEdge(context, saved).backward(upstreams)
        elif used:
            outputs = [*(upstreams[at] for at in used), degrees]
            outputs += [array for at in used for array in kept[2 * at : 2 * at + 2]]
            gradients = call(
                REDUCE_BACKWARD,
                [*inputs, *outputs],
                " ".join(kinds.split()[at] for at in used),
                [settings[at] for at in used],
                for_values,
                for_weights,
            )
            of_values = gradients[0] if for_values else None
            of_weights = gradients[-1] if for_weights else None
        return None, of_values, of_weights, *[None] * WIRES

    @staticmethod
    def jvp(context: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        _, of_values, of_weights = tangents[:3]
        results = _EdgeByEdge(context, context.saved_tensors).forward(of_values, of_weights)
        return *results, None, *[None, None] * len(results)


def _reads_values(reduction: Reduction, weights: Tensor | None) -> bool:
    # Under a transform, weights do not show that an outer one differentiates them.
    for_weights = weights is not None and (weights.requires_grad or is_transformed())
    return reads_values(statistics_of(reduction.kinds, reduction.settings), for_weights)


def _is_batch_of_gradients(tensor: Tensor | None) -> bool:
    """As `is_grads_batched` makes them, with an older vmap that knows no outside operators."""
    return tensor is not None and bool(torch._C._functorch.is_legacy_batchedtensor(tensor))


def _needs_plain_operations(tensors: Arrays) -> bool:
    return is_differentiated(tensors) or any(map(_is_batch_of_gradients, tensors))


def _add_by_node(per_edge: Tensor, wiring: Wiring, num_nodes: int) -> Tensor:
    if _is_batch_of_gradients(per_edge):
        totals = torch.zeros(
            num_nodes, per_edge.shape[1], dtype=per_edge.dtype, device=per_edge.device
        )
        return totals.index_add(0, call(RECEIVERS, wiring.layout)[0], per_edge)
    return reduce([per_edge, None, *wiring], num_nodes, "sum", [0.0], 0.0, False)[0]


class _EdgeByEdge:
    """One call of `_Reduce`, with a row for each of its slots."""

    def __init__(self, context: Any, saved: Sequence[Tensor]) -> None:
        """`saved` is passed in, since a checkpoint lets it be read only once."""
        self.reduction = context.reduction
        self.inputs, (self.degrees, *self.kept) = saved[: 2 + WIRES], saved[2 + WIRES :]
        self.values, self.weights, *wires = self.inputs
        if self.values.shape[1] == 0:  # They were not saved, and any others will do.
            self.values = self.values.new_zeros(()).expand(self.values.shape[0], context.features)
        self.wiring = wiring = Wiring(*wires)
        self.edges: Tensor = wiring.edges
        self.sources: Tensor = wiring.edges if wiring.sources is None else wiring.sources
        self.index = call(RECEIVERS, wiring.layout)[0]
        self.nodes = self.index[self.edges]
        self.gathered = self.values[self.sources]

    def weighted(self, rows: Tensor, weights: Tensor | None) -> Tensor:
        if weights is None:
            return rows
        return (self.by_head(rows) * weights[self.edges][..., None]).reshape(rows.shape)

    def by_head(self, rows: Tensor) -> Tensor:
        heads = self.weights.shape[1]
        return rows.reshape(rows.shape[0], heads, rows.shape[1] // heads)

    def all_slopes(self) -> Iterator[tuple[Statistic, Tensor]]:
        num_nodes, kinds, settings, _ = self.reduction
        messages = self.weighted(self.gathered, self.weights)
        arrived = (messages, self.edges[:, None], self.degrees[self.nodes][:, None].double())
        for at, statistic in enumerate(statistics_of(kinds, settings)):
            chosen, marks = self.kept[2 * at : 2 * at + 2]
            if statistic.kind in ("var", "std"):  # These marks have derivatives themselves.
                marks = reduce(self.inputs, num_nodes, "mean std", [0.0, 0.0], 0.0, False)
                marks = torch.stack(marks[:2])
            kept = (chosen[:, self.nodes], marks[:, self.nodes])
            yield statistic, slopes(xp, statistic, *arrived, *kept)

    def backward(self, upstreams: Sequence[Tensor | None]) -> tuple[Tensor, Tensor | None]:
        parts = sum(
            times(xp, statistic, slope, upstream[self.nodes])
            for (statistic, slope), upstream in zip(self.all_slopes(), upstreams, strict=False)
            if upstream is not None
        )
        rows = self.values.shape[0]
        by_source = Wiring(*call(LAY_OUT, [self.sources], rows))
        of_values = _add_by_node(self.weighted(parts, self.weights), by_source, rows)
        if self.weights is None:
            return of_values, None
        return of_values, self.by_head(parts * self.gathered).sum(2)[self.edges.argsort()]

    def forward(self, of_values: Tensor | None, of_weights: Tensor | None) -> list[Tensor]:
        change = torch.zeros_like(self.gathered)
        if of_values is not None:
            change = change + self.weighted(of_values[self.sources], self.weights)
        if of_weights is not None:
            change = change + self.weighted(self.gathered, of_weights)
        slots = torch.arange(len(self.edges), dtype=self.edges.dtype, device=self.edges.device)
        by_slot = Wiring(self.wiring.nodes, self.wiring.starts, slots)
        return [
            _add_by_node(times(xp, statistic, slope, change), by_slot, self.reduction.num_nodes)
            for statistic, slope in self.all_slopes()
        ]


class _Softmax(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(*arrays: Tensor) -> Tensor:
        return call(SOFTMAX, arrays)[0]

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Tensor], shares: Tensor) -> None:
        _, *layout = inputs
        context.save_for_backward(shares, *layout)
        context.save_for_forward(shares, *layout)

    @staticmethod
    def vmap(batch: Any, axes: Any, *arrays: Tensor) -> tuple[Tensor, int]:
        return call_for_each(softmax, batch.batch_size, axes, arrays)[0], 0

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _Softmax.jvp(context, upstream), None, None, None  # The Jacobian is symmetric.

    @staticmethod
    def jvp(context: Any, change: Tensor, *_: None) -> Tensor:
        shares, *layout = context.saved_tensors
        if not _needs_plain_operations([shares, change]):
            return call(SOFTMAX_BACKWARD, [shares, change, *layout])[0]
        nodes, starts, edges = layout
        rows = torch.arange(len(nodes), dtype=nodes.dtype, device=nodes.device)
        by_row = Wiring(torch.where(nodes < 0, nodes, rows), starts, edges)
        expected = _add_by_node(shares * change, by_row, len(rows))
        return shares * (change - expected[call(RECEIVERS, by_row.layout)[0]])


# torch asks for these on every call, which takes longer than a small graph does.
for _forward in (_Reduce.forward, _Softmax.forward):
    vars(_forward)["__signature__"] = inspect.signature(_forward)

# A compiled or exported program holds the bare operators, and needs the same derivatives.
for _key in ("Autograd", "FuncTorchDynamicLayerFrontMode"):
    LIBRARY.impl(REDUCE.name, reduce, _key)
    LIBRARY.impl(SOFTMAX.name, softmax, _key)
