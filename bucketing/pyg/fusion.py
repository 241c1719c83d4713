"""`fuse`: make the layers of an unchanged model aggregate on our kernels.

A layer keeps its class and its parameters. It gets attributes of its own in place of `propagate`
and of its aggregation's `forward`. They hand a call back to PyG wherever they could differ from it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, aggr

from .. import reducers
from ..arrays.untraced import outside_torch_compile
from ..reducing.autodiff.torch_operators import is_forward_mode_nested
from ..reducing.schedule import Schedule
from . import equivalents, fusibility
from .aggregation import BucketAggregation, plain
from .gathering import are_floats, read_gathering
from .message_forms import MessageForm
from .stock import has_stock_attention

Module = TypeVar("Module", bound=torch.nn.Module)

PICKLE_VERSION = 2
COPYING_METHODS = ("__getstate__", "_replicate_for_data_parallel")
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
    owner = getattr(vars(layer).get("__prepare_scriptable__"), "__self__", None)
    return owner if isinstance(owner, Fusion) else None


class Fusion:
    """What `fuse` attaches to one layer."""

    __module__ = "bucketing.pyg"

    def __init__(self, layer: MessagePassing) -> None:
        self.layer, self.is_hooked = layer, False
        self.aggregation: aggr.Aggregation = None

    def read_class(self) -> None:
        self.steps = fusibility.steps_of(type(self.layer))
        self.form: MessageForm | None = fusibility.fusible_form(type(self.layer))

    def install(self) -> None:
        layer = self.layer
        self.read_class()
        self.hook()
        layer.__prepare_scriptable__ = self.prepare_scripting
        self.aggregation = fusibility.replaceable_aggregation(layer)
        if self.aggregation is not None:
            self.aggregation.forward = self.aggregate
        is_whole = not layer.explain and layer.decomposed_layers == 1
        if is_whole and fusibility.why_not_fused(layer) is None:
            layer.propagate = self.propagate
        if has_stock_attention(type(layer)):
            vars(layer).setdefault("edge_update", self.attend)

    def hook(self) -> None:
        if not self.is_hooked and not torch.compiler.is_compiling():
            self.is_hooked = True
            for name in COPYING_METHODS:
                vars(self.layer).pop(name, None)
            if not self._hook_keys():
                self.layer.register_forward_pre_hook(self.before_forward)

    def _hook_keys(self) -> list[int]:
        hooks = self.layer._forward_pre_hooks.items()
        return [key for key, hook in hooks if isinstance(getattr(hook, "__self__", None), Fusion)]

    def prepare_scripting(self) -> MessagePassing:
        """TorchScript takes methods from the class, and so gets PyG's. But it would compile our
        hook, which is therefore gone until the next call or copy. Returning a copy would not do,
        since `torch.jit.script` puts what this returns into the user's model."""
        for key in self._hook_keys():
            del self.layer._forward_pre_hooks[key]
        self.is_hooked = False
        for name in COPYING_METHODS:  # A copy needs the hook from its first call on.
            vars(self.layer)[name] = functools.partial(self._hook_and_call, name)
        return self.layer

    def _hook_and_call(self, name: str) -> object:
        self.hook()
        return getattr(type(self.layer), name)(self.layer)

    refuse_scripting = prepare_scripting  # The pickles of 0.3.0 name it.

    def before_forward(self, layer: MessagePassing, _inputs: object) -> None:
        if layer is not self.layer:
            _fuse_shallow_copy(layer)
        elif torch.compiler.is_compiling() or self.form is None:
            return
        elif getattr(layer.propagate, "__self__", None) is layer:
            self.install()  # PyG puts its own method back after explaining.

    def propagate(
        self, edge_index: Tensor, size: Sequence[int | None] | None = None, **inputs: object
    ) -> Tensor:
        layer, aggregation, found = self.layer, self.layer.aggr_module, None
        self.hook()
        if self.form is not None and not _needs_torchs_operators():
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
        return out.movedim(0, axis).contiguous()

    @torch.jit.unused  # type: ignore[untyped-decorator]  # Then TorchScript takes the class's `forward`.
    def aggregate(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        aggregation = self.aggregation
        self.hook()
        if (
            index is None
            or dim_size is None
            or index.ndim != 1
            or _needs_torchs_operators()
            or not are_floats(x)
            or not _repays(aggregation, x.shape[dim], x, dim)
            or equivalents.why_not(aggregation) is not None
            or fusibility.must_be_called(list(aggregation.modules())[1:])
        ):
            return type(aggregation).forward(aggregation, x, _as_int64(index), ptr, dim_size, dim)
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
            or _needs_torchs_operators()
            or not has_stock_attention(type(layer))
            or not are_floats(alpha_j)
            or _is_small(alpha_j.numel() * layer.out_channels, alpha_j.device)
        ):
            named = {"edge_attr": edge_attr, "ptr": ptr, "dim_size": dim_size}
            return type(layer).edge_update(
                layer, alpha_j=alpha_j, alpha_i=alpha_i, index=_as_int64(index), **named
            )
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
        return {"version": PICKLE_VERSION, "layer": self.layer, "aggregation": self.aggregation}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > PICKLE_VERSION:
            raise ValueError("a later release of bucketing pickled this fused model: upgrade")
        self.layer, self.aggregation = state["layer"], state["aggregation"]
        self.is_hooked = False
        self.read_class()  # Version 1 also holds a form, but the class may have been edited since.
        self.layer.__prepare_scriptable__ = self.prepare_scripting  # The first pickles lack it.


@outside_torch_compile
def _fuse_shallow_copy(layer: MessagePassing) -> None:
    """Such as a replica of DataParallel, whose methods still belong to the original."""
    for name in ("propagate", "edge_update"):
        if isinstance(getattr(vars(layer).get(name), "__self__", None), Fusion):
            delattr(layer, name)
    Fusion(layer).install()


def _needs_torchs_operators() -> bool:
    """Whether an exporter or a transform is running that cannot take ours."""
    if torch.jit.is_tracing() or torch.onnx.is_in_onnx_export():
        return True
    return not torch.compiler.is_compiling() and is_forward_mode_nested()


def _as_int64(index: Tensor | None) -> Tensor | None:
    """With int32, torch's scatter on a CPU has a wrong gradient."""
    return index.long() if index is not None and index.dtype == torch.int32 else index


def _is_small(values: int, device: torch.device) -> bool:
    """A compiled model must not depend on the size of its graph."""
    is_known = not torch.compiler.is_compiling() and isinstance(values, int)
    return is_known and values < LEAST_SUMMED_VALUES[device.type]


def _repays(aggregation: aggr.Aggregation, edges: int, rows: Tensor, axis: int) -> bool:
    if not equivalents.is_only_sums(aggregation) or torch.compiler.is_compiling():
        return True
    return not _is_small(edges * rows.numel() // max(rows.shape[axis], 1), rows.device)
