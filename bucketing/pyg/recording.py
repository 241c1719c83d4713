"""One call of a layer's `propagate` or `edge_updater`, on marked edges."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..reducing.autodiff.torch_binding import TORCH_BINDING
from ..reducing.autodiff.torch_operators import is_transformed
from ..reducing.messages.edge_list import EdgeList
from ..reducing.messages.exposed import IsExposed
from ..reducing.messages.marked_index import Built, LayerRecording, Mark
from ..reducing.trees import map_leaves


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
    report: str | None
    """`None` if nothing was folded."""


def record(edges: Edges, method: Callable[[Tensor], Any]) -> Outcome:
    """`method` of the marked `edge_index`, with real tensors in its result."""
    recording = LayerRecording(edges.list)
    try:
        result = recording.run(method, [Mark(recording, edges.edge_index, edges.ends)])
        recording.operation = "returning rows"
        result = map_leaves(recording.built, result)
    finally:
        recording.close()
    edges.built_arrays = [*edges.built_arrays, *recording.built_arrays]
    if (features := recording.folded_features) is None:
        return Outcome(result, None)
    causes = [built.operation for built in edges.built_arrays if built.features >= features]
    cause = f"aggregation only: {causes[0]} builds an array of edges by features" if causes else ""
    return Outcome(result, cause or "fused")


class Checkpoint:
    """What a layer's code may change as it runs, so that a second try begins as the first did."""

    def __init__(self, layer: torch.nn.Module, like: Tensor) -> None:
        self.buffers: list[tuple[Tensor, Tensor]] = []
        self.generator = self.state = None
        is_traced = (
            torch.compiler.is_compiling() or is_transformed() or TORCH_BINDING.is_tracing(like)
        )
        if not layer.training or is_traced:
            return
        if like.is_cuda and torch.cuda.is_current_stream_capturing():
            return
        self.buffers = [
            (buffer, buffer.clone()) for buffer in layer.buffers() if _is_statistic(buffer)
        ]
        self.generator = (
            torch.cuda.default_generators[like.get_device()]
            if like.is_cuda
            else torch.default_generator
        )
        self.state = self.generator.get_state()

    def restore(self) -> None:
        for buffer, values in self.buffers:
            buffer.data.copy_(values)
        if self.generator is not None:
            self.generator.set_state(self.state)


def _is_statistic(buffer: Tensor) -> bool:
    """As a batch normalization keeps them. A larger buffer is a table, and not worth a copy."""
    return not torch.nn.parameter.is_lazy(buffer) and bool(buffer.ndim <= 1)
