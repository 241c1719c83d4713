"""One call of a layer's `propagate` or `edge_updater`, on marked edges."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..reducing.messages.edge_list import EdgeList
from ..reducing.messages.exposed import IsExposed
from ..reducing.messages.layer_recording import Built, LayerRecording
from ..reducing.messages.marked_index import Mark, MarkedIndex
from ..reducing.messages.torch_rows import LazyTensor
from ..reducing.trees import map_leaves

DYNAMO_LISTS_ATTRIBUTES = bool(torch.__version__ >= "2.13")
"""Where it cannot, rows that a compiled layer stores are built when they are used."""


class Edges:
    """Those of one step of a layer, which its `edge_updater` and its `propagate` share."""

    def __init__(self, given: Tensor, edge_index: Tensor, flow: str, is_input: IsExposed) -> None:
        """`edge_index` is the plain tensor of what was `given`."""
        self.given, self.edge_index, self.flow = given, edge_index, flow
        self.version = _version_of(edge_index)
        self.ends = ("source", "node") if flow == "source_to_target" else ("node", "source")
        src, dst = (edge_index[self.ends.index(end)] for end in ("source", "node"))
        self.list = EdgeList(src, dst, is_input)
        self.built_arrays: list[Built] = []

    def are_still(self, given: Tensor, flow: str) -> bool:
        is_unchanged = self.version is not None and self.version == _version_of(self.edge_index)
        return given is self.given and flow == self.flow and is_unchanged


def _version_of(tensor: Tensor) -> int | None:
    return None if torch.compiler.is_compiling() or tensor.is_inference() else tensor._version


class Outcome(NamedTuple):
    result: Any
    built_arrays: list[Built]
    folded_features: int | None
    bypassed: set[int]
    has_moved_linear: bool

    def report(self, built_before: list[Built]) -> str:
        if (features := self.folded_features) is None:
            return "unchanged: its aggregation is none of ours, or is by a copy of its index"
        for built in [*built_before, *self.built_arrays]:
            if built.features >= features:
                return f"aggregation only: {built.operation} builds an array of edges by features"
        return "fused"


def record(
    layer: torch.nn.Module,
    edges: Edges,
    method: Callable[[Tensor], Any],
    inputs: Sequence[object],
    kept: Collection[int],
) -> Outcome:
    """`method` of the marked `edge_index`, with real tensors in its result and in the layer's
    attributes. `inputs` and `kept` are those of a `LayerRecording`."""
    recording = LayerRecording(edges.list, inputs, kept)
    recording.may_run_again = True

    def call(edge_index: Tensor) -> Any:
        result = method(edge_index)
        can_list = DYNAMO_LISTS_ATTRIBUTES or not torch.compiler.is_dynamo_compiling()
        for name, value in list(vars(layer).items()) if can_list else ():
            if isinstance(value, (LazyTensor, MarkedIndex)):
                setattr(layer, name, recording.handed_out(value, "storing rows"))
        return map_leaves(lambda value: recording.handed_out(value, "returning rows"), result)

    try:
        result = recording.run(call, [Mark(recording, edges.edge_index, edges.ends)])
        edges.list.check_unchanged()  # The backward pass may read them.
    finally:
        recording.close()
    return Outcome(
        result,
        recording.built_arrays,
        recording.folded_features,
        recording.bypassed,
        recording.has_moved_linear,
    )
