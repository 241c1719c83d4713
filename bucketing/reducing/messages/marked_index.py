"""The edges that a layer gets, as a *marked* tensor.

What that selects stays lazy, and a scatter by it is a fold. To anything else it is the plain
tensor. No address tells which end an index is, since both share one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ..reducer import Reducer
from ..trees import map_leaves
from .recording import UnrecordableError, Use
from .torch_rows import LazyTensor, Meaning, answer, meaning_of, name_of_function, rows_of
from .views import Shape


class IndexRecording(Protocol):
    """What follows the uses of a marked index. `LayerRecording` has these methods."""

    num_edges: int
    is_open: bool

    def blank(self, shape: Shape, dtype: Any) -> Tensor: ...
    def wrapped(self, value: object) -> Any: ...
    def follow_index(self, meaning: Meaning, use: Use) -> Any: ...
    def has_nodes(self, count: int, messages: Tensor, axis: int) -> bool: ...
    def reduce(
        self, wanted: list[Reducer], messages: Tensor, axis: int, num_nodes: int
    ) -> list[Tensor]: ...


class Mark:
    """`end` is "source" or "node", whose ids run along `axis`; or a pair of those, one for each
    row of an `edge_index`."""

    def __init__(
        self, recording: IndexRecording, ids: Tensor, end: str | tuple[str, str], axis: int = 0
    ) -> None:
        self.recording, self.ids, self.end, self.axis = recording, ids, end, axis


class MarkedIndex(Tensor):  # type: ignore[misc]
    mark: Mark
    """Dynamo unpacks `row, col = edge_index` by itself, into tensors of this class without one."""

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Sequence[type],
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        meaning, options = meaning_of(function), options or {}
        if meaning.handler == "query":
            return answer(function, arguments, options)
        use = Use(function, arguments, options, name_of_function(function))
        marks = [mark for mark in map(mark_of, use.leaves) if mark is not None]
        if not marks:
            return use.on(unmarked)
        recording = marks[0].recording
        if meaning.in_place and mark_of(arguments[0]) is not None:
            raise UnrecordableError("it changes its edges in place")
        result = recording.follow_index(meaning, use) if recording.is_open else None
        return use.on(unmarked) if result is None else map_leaves(recording.wrapped, result)


def mark_of(value: object) -> Mark | None:
    return value.mark if isinstance(value, MarkedIndex) and hasattr(value, "mark") else None


def unmarked(value: Any) -> Any:
    if not isinstance(value, MarkedIndex):
        return value
    if hasattr(value, "mark"):
        return value.mark.ids
    with torch._C.DisableTorchFunctionSubclass():
        return torch.detach(value)


def real(value: Any) -> Any:
    """The tensor that lazy rows or a marked index stand for."""
    return rows_of(value).build() if isinstance(value, LazyTensor) else unmarked(value)


def view_of_index(mark: Mark, name: str, use: Use) -> Any:
    """The result of a function of the marked index itself, or `None` if it is to run as usual."""
    recording, before = mark.recording, mark.ids

    def plain(value: Any) -> Any:
        return (
            recording.blank(tuple(value.shape), value.dtype) if _is_lazy(value) else unmarked(value)
        )

    if name in ("cast", "same view") and not any(map(_is_lazy, use.leaves)):
        result = use.on(unmarked)  # A copy could be changed, so it is no longer these edges.
        return mark if result is before else result
    if not isinstance(mark.end, str):
        return _rows_of_pair(mark, name, use)
    if name not in ("reshape", "expand", "index"):
        return None
    if name == "index" and not all(_keeps_all(item) for item in items_of(use.arguments[1])):
        return None
    ids = use.on(plain)
    if name == "expand":
        axis = mark.axis + ids.ndim - before.ndim
    else:
        axes = [axis for axis, size in enumerate(ids.shape) if size != 1]
        is_flat = len([size for size in before.shape if size != 1]) == 1
        axis = axes[0] if is_flat and len(axes) == 1 else -1
    is_kept = axis >= 0 and ids.shape[axis] == recording.num_edges and ids.dtype == before.dtype
    return Mark(recording, ids, mark.end, axis) if is_kept else ids


def _rows_of_pair(mark: Mark, name: str, use: Use) -> Mark | tuple[Mark, ...] | None:
    if name == "index":
        row, *others = items_of(use.arguments[1]) or (None,)
        if type(row) is int and -2 <= row < 2 and are_whole_axes(others, 1):
            return Mark(mark.recording, mark.ids[row], mark.end[row])
    given = use.bound("input", dim=0) if name == "unbind" else None
    if given is not None and given[1] == 0:
        return tuple([Mark(mark.recording, mark.ids[row], mark.end[row]) for row in (0, 1)])
    return None


def items_of(key: object) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def are_whole_axes(items: Sequence[object], most: int) -> bool:
    """Whether these last items of a key change nothing."""
    return len(items) <= most and all(item is not None and _keeps_all(item) for item in items)


def _keeps_all(item: object) -> bool:
    if isinstance(item, slice):
        return item.start is None and item.stop is None and item.step is None
    return item is None or item is Ellipsis


def _is_lazy(value: object) -> bool:
    return isinstance(value, LazyTensor)
