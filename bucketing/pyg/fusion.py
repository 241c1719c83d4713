"""`fuse`: make the layers of an unchanged model aggregate on our kernels.

A layer keeps its class and its parameters. It gets attributes of its own in place of `propagate`
and of its aggregation's `forward`. They hand a call back to PyG wherever they could differ from it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch_geometric.nn import GATConv, MessagePassing, aggr

from .. import reducers
from ..reducing.schedule import Schedule
from . import equivalents, fusibility
from .aggregation import BucketAggregation, plain
from .gathering import are_floats, read_gathering
from .message_forms import MessageForm, message_form

Module = TypeVar("Module", bound=torch.nn.Module)

PICKLE_VERSION = 1
LEAST_SUMMED_VALUES = {"cpu": 500_000, "cuda": 50_000_000}
"""Below this many values in all messages, PyG has added them up before a schedule is built.
The benchmarks `break-even` and `gpu-break-even` measure it. CUDA's is an estimate until then."""


def fuse(model: Module) -> Module:
    """Change `model`, or one layer, in place so that it aggregates on our kernels, and return it.

    Its `state_dict`, outputs and gradients stay, up to rounding and ties. A layer that cannot be
    fused is left as it is; `fusion_report` tells which. Raises `TypeError` for what is no module.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"fuse takes a torch.nn.Module, got {type(model).__name__}")
    for _, layer in _layers(model):
        fusion = _fusion_of(layer)
        if fusion is None and _can_gain(layer):
            fusion = Fusion(layer)
            layer.register_forward_pre_hook(fusion.before_forward)
        if fusion is not None:
            fusion.install()
    return model


def fusion_report(model: torch.nn.Module) -> dict[str, str]:
    """For the name of each message-passing layer: "fused", or else "aggregation only" or
    "unchanged", followed by a colon and the reason."""
    report = {}
    for name, layer in _layers(model):
        reason = fusibility.why_not_fused(layer)
        if not _can_gain(layer):
            report[name] = f"unchanged: {reason}"
        elif _fusion_of(layer) is None:
            report[name] = "unchanged: fuse was not called on it"
        else:
            report[name] = "fused" if reason is None else f"aggregation only: {reason}"
    return report


def _layers(model: torch.nn.Module) -> Iterator[tuple[str, MessagePassing]]:
    return (pair for pair in model.named_modules() if isinstance(pair[1], MessagePassing))


def _can_gain(layer: MessagePassing) -> bool:
    is_fusible = fusibility.why_not_fused(layer) is None
    return is_fusible or fusibility.replaceable_aggregation(layer) is not None


def _fusion_of(layer: MessagePassing) -> Fusion | None:
    owners = (getattr(hook, "__self__", None) for hook in layer._forward_pre_hooks.values())
    return next((owner for owner in owners if isinstance(owner, Fusion)), None)


class Fusion:
    """What `fuse` attaches to one layer."""

    __module__ = "bucketing.pyg"

    def __init__(self, layer: MessagePassing) -> None:
        self.layer, self.steps = layer, fusibility.steps_of(layer)
        self.aggregation: aggr.Aggregation = None
        self.form: MessageForm | None = None

    def install(self) -> None:
        layer = self.layer
        layer.__prepare_scriptable__ = self.refuse_scripting
        self.aggregation = fusibility.replaceable_aggregation(layer)
        if self.aggregation is not None:
            self.aggregation.forward = self.aggregate
        if fusibility.why_not_fused(layer) is None:
            self.form, self.steps = message_form(layer.message), fusibility.steps_of(layer)
            if not layer.explain and layer.decomposed_layers == 1:
                layer.propagate = self.propagate
        if fusibility.is_inherited(layer, "edge_update", GATConv):
            layer.edge_update = self.attend

    def refuse_scripting(self) -> None:
        raise RuntimeError(
            "torch.jit.script cannot compile a fused layer: script a copy that is not fused, or "
            "use torch.compile or torch.export"
        )

    def before_forward(self, layer: MessagePassing, _inputs: object) -> None:
        if torch.compiler.is_compiling():
            return
        if layer is not self.layer:  # A shallow copy, such as a replica of DataParallel.
            vars(layer).pop("edge_update", None)
            Fusion(layer).install()
        elif self.form is not None and getattr(layer.propagate, "__self__", None) is layer:
            self.install()  # PyG puts its own method back after explaining.

    def propagate(
        self, edge_index: Tensor, size: Sequence[int | None] | None = None, **inputs: object
    ) -> Tensor:
        layer, aggregation, found = self.layer, self.layer.aggr_module, None
        if self.form is not None and not torch.jit.is_tracing():
            found = read_gathering(layer, self.form, edge_index, size, inputs)
        if (
            found is None
            or not _repays(aggregation, found.src.shape[0], found.rows, found.axis)
            or fusibility.why_no_gather(aggregation) is not None
            or not fusibility.has_same_steps(layer, self.steps)
            or fusibility.needs_its_messages(layer)
        ):
            return type(layer).propagate(layer, edge_index, size=size, **inputs)
        rows, axis, src, dst, num_nodes, weights = found
        if not isinstance(aggregation, BucketAggregation):
            return equivalents.aggregate(aggregation, dst, num_nodes, rows, axis, src, weights)
        schedule = aggregation._schedule_for(dst, num_nodes)
        out = aggregation._reduce(schedule, rows.movedim(axis, 0), gather=src, weights=weights)
        return out.movedim(0, axis)

    def aggregate(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        aggregation = self.aggregation
        if (
            index is None
            or dim_size is None
            or index.ndim != 1
            or not are_floats(x)
            or not _repays(aggregation, x.shape[dim], x, dim)
            or equivalents.why_not(aggregation) is not None
            or fusibility.must_be_called(list(aggregation.modules())[1:])
            or torch.jit.is_tracing()
        ):
            return type(aggregation).forward(aggregation, x, index, ptr, dim_size, dim)
        return equivalents.aggregate(aggregation, plain(index), dim_size, x, dim % x.ndim)

    def attend(
        self,
        alpha_j: Tensor,
        alpha_i: Tensor | None,
        edge_attr: Tensor | None,
        index: Tensor,
        ptr: Tensor | None,
        dim_size: int | None,
    ) -> Tensor:
        """What `GATConv.edge_update` computes, with our softmax."""
        layer = self.layer
        if (
            dim_size is None
            or torch.jit.is_tracing()
            or not are_floats(alpha_j)
            or _is_small(alpha_j.numel() * layer.out_channels, alpha_j.device)
        ):
            return GATConv.edge_update(layer, alpha_j, alpha_i, edge_attr, index, ptr, dim_size)
        scores = alpha_j if alpha_i is None else alpha_j + alpha_i
        if edge_attr is not None and layer.lin_edge is not None:
            projected = layer.lin_edge(edge_attr[:, None] if edge_attr.ndim == 1 else edge_attr)
            scores = scores + (
                projected.unflatten(1, (layer.heads, layer.out_channels)) * layer.att_edge
            ).sum(-1)
        scores = torch.nn.functional.leaky_relu(scores, layer.negative_slope)
        shares = Schedule(plain(index), dim_size).group_apply(reducers.softmax, scores)
        return torch.nn.functional.dropout(shares, layer.dropout, layer.training)

    def __getstate__(self) -> dict[str, Any]:
        modules = {"layer": self.layer, "aggregation": self.aggregation}
        return {"version": PICKLE_VERSION, "form": self.form and tuple(self.form)} | modules

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > PICKLE_VERSION:
            raise ValueError("a later release of bucketing pickled this fused model: upgrade")
        self.layer, self.aggregation = state["layer"], state["aggregation"]
        self.steps = fusibility.steps_of(self.layer)
        self.form = state["form"] and MessageForm(*state["form"])


def _is_small(values: int, device: torch.device) -> bool:
    """A compiled model must not depend on the size of its graph."""
    is_known = not torch.compiler.is_compiling() and isinstance(values, int)
    return is_known and values < LEAST_SUMMED_VALUES[device.type]


def _repays(aggregation: aggr.Aggregation, edges: int, rows: Tensor, axis: int) -> bool:
    if not equivalents.is_only_sums(aggregation) or torch.compiler.is_compiling():
        return True
    return not _is_small(edges * rows.numel() // max(rows.shape[axis], 1), rows.device)
