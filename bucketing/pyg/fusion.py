"""`fuse`: make the layers of an unchanged model aggregate on our kernels.

A layer keeps its class and its parameters. It gets attributes of its own in place of `propagate`,
`edge_updater` and its aggregation's `forward`. The first two run the class's method on marked
edges, so that it gets lazy rows. They hand a call back to PyG wherever they could differ from it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr

from ..arrays.untraced import is_dynamo_tracing, outside_torch_compile
from ..reducing.autodiff.torch_binding import TORCH_BINDING
from ..reducing.autodiff.torch_operators import is_forward_mode_nested
from ..reducing.messages.exposed import is_changeable, shares_memory_with
from ..reducing.messages.first_try import FirstTry, unguarded
from ..reducing.messages.marked_index import mark_of, real
from ..reducing.messages.recording import is_worth_a_second_try
from ..reducing.old_pickles import OldFusionMethods
from ..reducing.reducer import Reducer
from ..reducing.schedule import Schedule
from ..reducing.trees import flattened
from . import break_even, equivalents, fusibility
from .aggregation import plain
from .fusibility import are_floats
from .recording import Edges, Outcome, record

Module = TypeVar("Module", bound=torch.nn.Module)

PICKLE_VERSION = 3
RECORDED_METHODS = ("propagate", "edge_updater")
COPYING_METHODS = ("__getstate__", "_replicate_for_data_parallel")


def fuse(model: Module) -> Module:
    """Change `model`, or one layer, in place so that it aggregates on our kernels, and return it.

    Its `state_dict`, outputs and gradients stay, up to rounding and ties. A layer that cannot be
    fused is left as it is; `fusion_report` tells which. Raises `TypeError` for what is no module.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"fuse takes a torch.nn.Module, got {type(model).__name__}")
    for _, layer in _layers(model):
        fusion = _fusion_of(layer)
        if fusion is None and fusibility.why_not_fused(layer) is None:
            fusion = Fusion(layer)
        if fusion is not None:
            fusion.install()
    return model


def fusion_report(model: torch.nn.Module) -> dict[str, str]:
    """For the name of each message-passing layer: "fused", or else "aggregation only" or
    "unchanged", followed by a colon and the reason.

    Before any call, "fused" means that the layer will get lazy rows. Afterwards it is the outcome
    of the last call, unless that was left to PyG only for its size.
    """
    report = {}
    for name, layer in _layers(model):
        fusion, reason = _fusion_of(layer), fusibility.why_not_fused(layer)
        if reason is None and fusion is not None:
            report[name] = fusion.outcome
        else:
            report[name] = f"unchanged: {reason or 'fuse was not called on it'}"
    return report


def _layers(model: torch.nn.Module) -> Iterator[tuple[str, MessagePassing]]:
    return (pair for pair in model.named_modules() if isinstance(pair[1], MessagePassing))


def _fusion_of(layer: MessagePassing) -> Fusion | None:
    owner = getattr(vars(layer).get("__prepare_scriptable__"), "__self__", None)
    return owner if isinstance(owner, Fusion) else None


class Fusion(OldFusionMethods):
    """What `fuse` attaches to one layer."""

    __module__ = "bucketing.pyg"

    def __init__(self, layer: MessagePassing) -> None:
        self.layer, self.is_hooked, self.is_installed = layer, False, False
        self.aggregation: aggr.Aggregation = None
        self.outcome = "fused"
        self.failure: str | None = None
        """Why lazy rows could not follow the layer's code. It is not tried again."""
        self.shared_edges: Edges | None = None
        """From its `edge_updater` until its `propagate`."""
        self.kept_rows: dict[tuple[str, bool], set[int]] = {}
        """For each method and `training`, the numbers of the lazy rows that the layer keeps."""
        self.has_aggregated = False
        self.is_helped = True
        """Whether lazy rows saved any work in the last call that got them."""
        self.is_input = shares_memory_with(())
        """Of the layer's latest call."""

    def install(self) -> None:
        layer, self.is_installed = self.layer, True
        self.hook()
        layer.__prepare_scriptable__ = self.prepare_scripting
        if (aggregation := fusibility.replaceable_aggregation(layer)) is not None:
            self.aggregation, aggregation.forward = aggregation, self.aggregate
        if isinstance(getattr(vars(layer).get("edge_update"), "__self__", None), Fusion):
            del layer.edge_update
        if not layer.explain and layer.decomposed_layers == 1:
            for name in RECORDED_METHODS:
                if fusibility.has_no_foreign(layer, name):
                    setattr(layer, name, getattr(self, name))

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

    def before_forward(self, layer: MessagePassing, inputs: object) -> None:
        if layer is not self.layer:
            _fuse_shallow_copy(layer, inputs)
        elif not torch.compiler.is_compiling():
            self.shared_edges = None
            self.is_input = shares_memory_with(filter(is_changeable, flattened(inputs)))
            # PyG puts its own method back after explaining.
            if not self.is_installed or getattr(layer.propagate, "__self__", None) is layer:
                self.install()

    def propagate(self, edge_index: Tensor, *arguments: Any, **inputs: Any) -> Any:
        return self._call("propagate", edge_index, arguments, inputs)

    def edge_updater(self, edge_index: Tensor, *arguments: Any, **inputs: Any) -> Any:
        return self._call("edge_updater", edge_index, arguments, inputs)

    def _call(self, name: str, edge_index: Any, arguments: Any, inputs: dict[str, Any]) -> Any:
        layer = self.layer
        self.hook()
        if not torch.jit.is_tracing() and break_even.is_too_small(
            layer, self.aggregation, edge_index, [*inputs.values()], self.is_helped
        ):
            return getattr(type(layer), name)(layer, _as_int64(edge_index), *arguments, **inputs)
        if _needs_torchs_operators():
            return getattr(type(layer), name)(layer, edge_index, *arguments, **inputs)
        reason = self.failure or fusibility.why_not_recorded(layer, edge_index)
        if reason is None and is_dynamo_tracing() and TORCH_BINDING.is_tracing(edge_index):
            reason = "a strict export would keep the values of every lazy step"
        if reason is not None:
            return self._hand_back(name, edge_index, arguments, inputs, reason)
        first_try = FirstTry(layer, flattened([arguments, inputs]), edge_index)
        try:
            record_call = (
                self._record if is_dynamo_tracing() else self._record_outside_torch_compile
            )
            return record_call(name, edge_index, arguments, inputs, first_try)
        except Exception as error:
            if not is_worth_a_second_try(error):
                raise
            reason = "lazy rows cannot follow it" + ("" if is_dynamo_tracing() else f": {error}")
        first_try.undo()
        result = self._hand_back(name, edge_index, arguments, inputs, reason)
        # A checkpoint's second pass must save the same tensors, so it has to fail again.
        if not torch.compiler.is_compiling() and not _has_saved_tensors_hooks():
            self.failure = reason
        return result

    def _record(
        self,
        name: str,
        edge_index: Any,
        arguments: Any,
        inputs: dict[str, Any],
        first_try: FirstTry,
    ) -> Any:
        layer, is_eager = self.layer, not torch.compiler.is_compiling()
        edges = self.shared_edges if is_eager else None
        if edges is None or not edges.are_still(edge_index, layer.flow):
            edges = Edges(edge_index, _as_int64(plain(edge_index)), layer.flow, self.is_input)
        if isinstance(edge_index, EdgeIndex):  # PyG takes these in place of a given size.
            arguments, inputs = (), {**inputs, "size": (edge_index.num_rows, edge_index.num_cols)}
        method, given = getattr(type(layer), name), flattened([arguments, inputs])

        def call(marked: Tensor) -> Any:
            with first_try.guarded():
                return method(layer, marked, *arguments, **inputs)

        def run(kept: Collection[int]) -> Outcome:
            return record(layer, edges, call, given, kept)

        outcome = self._try(run, name, first_try) if first_try.can_undo else run(())
        if name == "propagate":
            self.outcome = outcome.report(edges.built_arrays)
            if is_eager and not _has_saved_tensors_hooks():
                self.is_helped = self.outcome == "fused" or outcome.has_moved_linear
        if is_eager:
            edges.built_arrays += outcome.built_arrays
            self.shared_edges = edges if name == "edge_updater" else None
        return outcome.result

    def _try(
        self, run: Callable[[Collection[int]], Outcome], name: str, first_try: FirstTry
    ) -> Outcome:
        """Rows that the layer keeps must lie on the way of their gradient, for hooks to see it.
        Only the end of a call shows which those are."""
        key = name, self.layer.training
        kept = self.kept_rows.get(key, set()) if torch.is_grad_enabled() else set()
        outcome = run(kept)
        if not outcome.bypassed:
            return outcome
        kept = kept | outcome.bypassed
        del outcome
        first_try.undo()
        if not _has_saved_tensors_hooks():
            self.kept_rows[key] = kept
        return run(kept)

    _record_outside_torch_compile = outside_torch_compile(_record)

    def _hand_back(self, name: str, edge_index: Any, arguments: Any, inputs: Any, why: str) -> Any:
        """The aggregation may still be ours."""
        layer, is_reported = self.layer, name == "propagate"
        if is_reported:
            self.has_aggregated = False
        result = getattr(type(layer), name)(layer, _as_int64(edge_index), *arguments, **inputs)
        if is_reported:
            self.outcome = f"{'aggregation only' if self.has_aggregated else 'unchanged'}: {why}"
        return result

    @torch.jit.unused  # type: ignore[untyped-decorator]  # Then TorchScript takes the class's `forward`.
    def aggregate(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        self.hook()
        if mark_of(index) is None and not break_even.repays_on_messages(self.aggregation, x):
            return self._aggregate_in_pyg(x, index, ptr, dim_size, dim)
        with unguarded():
            return self._aggregate(x, index, ptr, dim_size, dim)

    def _aggregate_in_pyg(self, x: Tensor, index: Tensor | None, *arguments: object) -> Tensor:
        return type(self.aggregation).forward(self.aggregation, x, _as_int64(index), *arguments)

    def _aggregate(
        self, x: Tensor, index: Tensor | None, ptr: Tensor | None, dim_size: int | None, dim: int
    ) -> Tensor:
        aggregation, mark = self.aggregation, mark_of(index)
        if (
            index is None
            or dim_size is None
            or index.ndim != 1
            or _needs_torchs_operators()
            or x.shape[dim] != index.shape[0]
            or not are_floats(x)
            or equivalents.why_not(aggregation) is not None
            or not equivalents.keeps_type(aggregation, x)
            or fusibility.must_be_called(list(aggregation.modules())[1:])
        ):
            return self._aggregate_in_pyg(x, index, ptr, dim_size, dim)
        self.has_aggregated = True
        axis, ids = dim % x.ndim, plain(index)
        is_by_node = mark is not None and mark.end == "node" and mark.recording.is_open

        def reduce(wanted: list[Reducer]) -> list[Tensor]:
            if mark is not None and is_by_node and mark.recording.has_nodes(dim_size, x, axis):
                return mark.recording.reduce(wanted, x, axis, dim_size)
            results: list[Tensor] = Schedule(ids, dim_size).reduce(wanted, real(x).movedim(axis, 0))
            return [each.movedim(0, axis).contiguous() for each in results] if axis else results

        return equivalents.aggregate(aggregation, ids, dim_size, axis, reduce)

    def __getstate__(self) -> dict[str, Any]:
        return {"version": PICKLE_VERSION, "layer": self.layer, "aggregation": self.aggregation}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > PICKLE_VERSION:
            raise ValueError("a later release of bucketing pickled this fused model: upgrade")
        Fusion.__init__(self, state["layer"])
        self.aggregation = state["aggregation"]
        self.layer.__prepare_scriptable__ = self.prepare_scripting  # The first pickles lack it.


@outside_torch_compile
def _fuse_shallow_copy(layer: MessagePassing, inputs: object) -> None:
    """Such as a replica of DataParallel, whose methods still belong to the original."""
    for name in (*RECORDED_METHODS, "edge_update"):
        if isinstance(getattr(vars(layer).get(name), "__self__", None), Fusion):
            delattr(layer, name)
    Fusion(layer).before_forward(layer, inputs)  # It installs itself.


def _needs_torchs_operators() -> bool:
    """Whether an exporter or a transform is running that cannot take ours."""
    if torch.jit.is_tracing() or torch.onnx.is_in_onnx_export():
        return True
    return not torch.compiler.is_compiling() and is_forward_mode_nested()


def _has_saved_tensors_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def _as_int64(index: Any) -> Any:
    """With int32, torch's scatter on a CPU has a wrong gradient. Sparse matrices stay."""
    is_narrow = isinstance(index, Tensor) and index.dtype == torch.int32
    return index.long() if is_narrow and index.layout == torch.strided else index
