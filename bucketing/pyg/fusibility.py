"""Which parts of a layer our kernels can stand in for."""

from collections.abc import Iterable

import torch
from torch_geometric.nn import MessagePassing, aggr

from . import equivalents
from .aggregation import BucketAggregation
from .message_forms import message_form

SKIPPED_STEPS = ("message", "aggregate", "update")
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
    if message_form(layer.message) is None:
        return "its message is more than the source's row times a weight"
    for name in ("aggregate", "update"):
        if not is_inherited(layer, name, MessagePassing):
            return f"it has its own {name}"
    return None if _has_pygs_propagate(layer) else "it has its own propagate"


def why_no_gather(aggregation: aggr.Aggregation) -> str | None:
    is_own = isinstance(aggregation, BucketAggregation)
    if is_own and type(aggregation).forward is BucketAggregation.forward:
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


def is_inherited(layer: MessagePassing, name: str, base: type) -> bool:
    return getattr(getattr(layer, name), "__func__", None) is getattr(base, name)


def _has_pygs_propagate(layer: MessagePassing) -> bool:
    """PyG gives each class a method that it generates, and keeps the one that was there."""
    owners = (vars(own) for own in type(layer).__mro__)
    written = [own.get("_orig_propagate", own["propagate"]) for own in owners if "propagate" in own]
    foreign = [
        own
        for own in written
        if own is not MessagePassing.propagate and not own.__module__.endswith("_propagate")
    ]
    return not foreign and _has_no_foreign(layer, "propagate")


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


def steps_of(layer: MessagePassing) -> list[object]:
    """What fusing skips, so that replacing any of it later can be noticed."""
    return [getattr(type(layer), name) for name in SKIPPED_STEPS]


def has_same_steps(layer: MessagePassing, steps: list[object]) -> bool:
    pairs = zip(SKIPPED_STEPS, steps, strict=True)
    return all(name not in vars(layer) and getattr(type(layer), name) is own for name, own in pairs)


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
