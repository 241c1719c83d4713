"""Which parts of a layer our kernels can stand in for."""

from collections.abc import Iterable
from typing import Any

import torch
from torch_geometric.nn import MessagePassing, aggr

from . import equivalents
from .aggregation import BucketAggregation
from .message_forms import MessageForm, message_form
from .stock import PROPAGATE_STEPS, is_stock, is_written_by_pyg, module_of

SKIPPED_STEPS = ("message", *PROPAGATE_STEPS)
BUCKET_FORWARD = BucketAggregation.forward
PROPAGATE_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate")
    for kind in ("pre_hooks", "hooks")
)


def why_not_fused(layer: MessagePassing) -> str | None:
    """Why the layer cannot aggregate straight from node features, if it cannot."""
    if layer.aggr_module is None:
        return "it has no aggregation module"
    if (reason := why_no_gather(layer.aggr_module)) is not None:
        return reason
    if (reason := _why_class_is_not_fused(type(layer))) is not None:
        return reason
    for name in SKIPPED_STEPS:
        if name in vars(layer):
            return f"it has its own {name}"
    return None if _has_no_foreign(layer, "propagate") else "it has its own propagate"


def _why_class_is_not_fused(cls: type) -> str | None:
    if message_form(cls) is None:
        return "its message is more than the source's row times a weight"
    for name in PROPAGATE_STEPS:
        if not is_stock(cls, name, MessagePassing):
            return f"it has its own {name}"
    return None if _has_pygs_propagate(cls) else "it has its own propagate"


def fusible_form(cls: type) -> MessageForm | None:
    return message_form(cls) if _why_class_is_not_fused(cls) is None else None


def why_no_gather(aggregation: aggr.Aggregation) -> str | None:
    is_own = isinstance(aggregation, BucketAggregation)
    if is_own and type(aggregation).forward is BUCKET_FORWARD:
        return None
    return equivalents.why_not(aggregation)


def replaceable_aggregation(layer: MessagePassing) -> aggr.Aggregation | None:
    """The one that our reducers can stand in for, on messages that the layer has built."""
    aggregation = layer.aggr_module
    if type(aggregation) is aggr.DegreeScalerAggregation:
        aggregation = aggregation.aggr
    if aggregation is None or equivalents.why_not(aggregation) is not None:
        return None
    return aggregation if _has_no_foreign(aggregation, "forward") else None


def _has_pygs_propagate(cls: type) -> bool:
    """PyG gives each class a method that it generates, and keeps the one that was there."""
    methods = [
        vars(base)[name]
        for base in cls.__mro__
        for name in ("propagate", "_orig_propagate")
        if name in vars(base)
    ]
    return all(map(_is_pygs, methods))


def _is_pygs(propagate: object) -> bool:
    return module_of(propagate).endswith("_propagate") or is_written_by_pyg(propagate)


def _has_no_foreign(module: torch.nn.Module, name: str) -> bool:
    """Whether any attribute of this name is ours, or the one that PyG's explainer leaves."""
    own = vars(module).get(name)
    if own is None or type(getattr(own, "__self__", None)).__name__ == "Fusion":
        return True
    left = [getattr(type(module), f"_{kind}_{name}", module) for kind in ("jinja", "orig")]
    return getattr(own, "__func__", None) in left


def needs_its_messages(layer: MessagePassing) -> bool:
    """Whether anything expects to see them in this call."""
    if layer.explain or layer.decomposed_layers != 1:
        return True
    has_own_hooks = any(getattr(layer, name) for name in PROPAGATE_HOOKS)
    return has_own_hooks or must_be_called(layer.aggr_module.modules())


def steps_of(cls: Any) -> list[object]:
    """What fusing skips, so that replacing any of it later can be noticed. A notebook that reloads
    a class keeps its functions, and replaces their code."""
    methods = [getattr(cls, name) for name in SKIPPED_STEPS]
    return [*methods, getattr(cls.message, "__code__", None)]


def has_same_steps(layer: MessagePassing, steps: list[object]) -> bool:
    if any(name in vars(layer) for name in SKIPPED_STEPS) or not _is_pygs(type(layer).propagate):
        return False
    return all(now is before for now, before in zip(steps_of(type(layer)), steps, strict=True))


def must_be_called(modules: Iterable[torch.nn.Module]) -> bool:
    """Whether any has a hook, or a `forward` that someone else has set."""
    shared = torch.nn.modules.module
    if shared._global_forward_hooks or shared._global_forward_pre_hooks:
        return True
    return any(
        own._forward_hooks
        or own._forward_pre_hooks
        or own._backward_hooks
        or own._backward_pre_hooks
        or not _has_no_foreign(own, "forward")
        for own in modules
    )
