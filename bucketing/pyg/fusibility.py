"""Which layers can get lazy rows, and which calls must be left to PyG."""

from collections.abc import Iterable
from typing import TypeGuard

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr

from bucketing_kernels.formulas.program import FLOATS

from ..arrays.libraries import name_of
from . import equivalents
from .stock import is_written_by_pyg, module_of

HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)


def why_not_fused(layer: MessagePassing) -> str | None:
    """Why the layer gets no lazy rows in any call, if it does not."""
    if not has_no_foreign(layer, "propagate"):
        return "its propagate was replaced"
    parts = [] if layer.aggr_module is None else equivalents.parts_of(layer.aggr_module)
    recurrent = [part for part in parts if type(part) in equivalents.RECURRENT]
    return equivalents.why_not(recurrent[0]) if recurrent else None


def why_not_recorded(layer: MessagePassing, edge_index: object) -> str | None:
    """Why this call is left to PyG whatever its size, if it is."""
    if not is_edge_list(edge_index):
        return "its edges are not a dense edge_index on a CPU or a CUDA device"
    if isinstance(edge_index, EdgeIndex) and not _can_do_without(layer, edge_index):
        return "its own code takes an EdgeIndex"
    if layer.explain or layer.decomposed_layers != 1:
        return "it is being explained or decomposed"
    modules = () if layer.aggr_module is None else layer.aggr_module.modules()
    if any(getattr(layer, name) for name in HOOKS) or must_be_called(modules):
        return "a hook or a replaced aggregation needs its messages"
    return None


def replaceable_aggregation(layer: MessagePassing) -> aggr.Aggregation | None:
    """The one that our reducers can stand in for."""
    aggregation = layer.aggr_module
    if type(aggregation) is aggr.DegreeScalerAggregation:
        aggregation = aggregation.aggr
    if aggregation is None or equivalents.why_not(aggregation) is not None:
        return None
    return aggregation if has_no_foreign(aggregation, "forward") else None


def are_floats(rows: object) -> TypeGuard[Tensor]:
    return _has_kernels(rows) and name_of(rows.dtype) in FLOATS


def _has_kernels(tensor: object) -> TypeGuard[Tensor]:
    if not isinstance(tensor, Tensor):
        return False
    return bool(tensor.layout == torch.strided and (tensor.is_cpu or tensor.is_cuda))


def is_edge_list(edge_index: object) -> bool:
    return bool(
        _has_kernels(edge_index)
        and edge_index.dtype in (torch.int32, torch.int64)
        and edge_index.ndim == 2
        and edge_index.shape[0] == 2
    )


def _can_do_without(layer: MessagePassing, edge_index: EdgeIndex) -> bool:
    """Whether the plain tensor and its size give the same. On sorted edges PyG may call
    `message_and_aggregate`, which ignores the flow."""
    methods = [
        vars(base)[name]
        for base in type(layer).__mro__
        for name in ("propagate", "_orig_propagate", "edge_updater", "_orig_edge_updater")
        if name in vars(base)
    ]
    if not all(map(_is_pygs, methods)):
        return False
    if not (edge_index.is_sorted_by_col and layer.fuse and layer.SUPPORTS_FUSED_EDGE_INDEX):
        return True
    is_stock = is_written_by_pyg(type(layer).message_and_aggregate)
    return (
        is_stock and "message_and_aggregate" not in vars(layer) and layer.flow == "source_to_target"
    )


def _is_pygs(method: object) -> bool:
    """PyG gives each class methods that it generates, and keeps those that were there."""
    return module_of(method).endswith(("_propagate", "_edge_updater")) or is_written_by_pyg(method)


def has_no_foreign(module: torch.nn.Module, name: str) -> bool:
    """Whether any attribute of this name is ours, or the one that PyG's explainer leaves."""
    method = vars(module).get(name)
    if method is None or type(getattr(method, "__self__", None)).__name__ == "Fusion":
        return True
    left = [getattr(type(module), f"_{kind}_{name}", module) for kind in ("jinja", "orig")]
    return getattr(method, "__func__", None) in left


def must_be_called(modules: Iterable[torch.nn.Module]) -> bool:
    """Whether any has a hook, or a `forward` that someone else has set."""
    shared = torch.nn.modules.module
    if shared._global_forward_hooks or shared._global_forward_pre_hooks:
        return True
    return any(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or not has_no_foreign(module, "forward")
        for module in modules
    )
