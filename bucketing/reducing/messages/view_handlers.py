"""The handlers of views. Most learn what a function does by trying it on a blank array."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from . import views
from .recording import Recording, Rows, Use
from .views import Message


def inner_axis(dim: object, ndim: int) -> int | None:
    """`None` for the axis of the edges, and for what is no axis."""
    return dim % ndim - 1 if type(dim) is int and -ndim < dim < ndim and dim != 0 else None


def _subject(use: Use) -> Rows | None:
    rows = use.arguments[0] if use.arguments else None
    is_lazy = isinstance(rows, Rows) and rows.built is None and 0 not in rows.message.shape
    return rows if is_lazy else None


def tried(recording: Recording, use: Use) -> Any:
    """The result with blank arrays for the lazy rows."""
    return use.on(
        lambda each: (
            recording.blank(each.shape, each.message.dtype) if isinstance(each, Rows) else each
        )
    )


def _lends_only_its_shape(use: Use) -> bool:
    """As in `x.expand_as(rows)`."""
    return len(use.arguments) > 0 and not isinstance(use.arguments[0], Rows)


def _reshape(recording: Recording, use: Use) -> Any:
    if _lends_only_its_shape(use):
        return tried(recording, use)
    has_order = any(isinstance(each, str) for each in (*use.arguments, *use.options.values()))
    if (rows := _subject(use)) is None or has_order:
        return None
    result = tried(recording, use)
    shape = tuple(result.shape)
    if not shape or shape[0] != recording.num_edges or result.dtype != rows.message.dtype:
        return None
    if math.prod(shape[1:]) != math.prod(rows.message.shape):  # Without edges, anything fits.
        return None
    return recording.view(
        rows, views.reshape(rows.message, shape[1:]), lambda array: array.reshape(shape)
    )


def _expand(recording: Recording, use: Use) -> Any:
    if _lends_only_its_shape(use):
        return tried(recording, use)
    if (rows := _subject(use)) is None:
        return None
    shape, broadcast_to = tuple(tried(recording, use).shape), recording.operations.xp.broadcast_to
    if len(shape) != len(rows.shape) or shape[0] != recording.num_edges:
        return None
    message = views.expand(rows.message, shape[1:])
    return recording.view(rows, message, lambda array: broadcast_to(array, shape))


def _permute(recording: Recording, use: Use) -> Rows | None:
    if (rows := _subject(use)) is None:
        return None
    numbered = recording.blank(tuple(range(len(rows.shape))), rows.message.dtype)
    axes = list(use.on(lambda each: numbered if each is rows else each).shape)
    if axes[0] != 0:
        return None
    recording.has_permuted = True
    message = views.permute(rows.message, [axis - 1 for axis in axes[1:]])
    return recording.view(rows, message, lambda array: recording.operations.permute(array, axes))


def _index(recording: Recording, use: Use) -> Rows | None:
    rows, key = _subject(use), use.arguments[1]
    return (
        None if rows is None else _view_at(recording, rows, key if type(key) is tuple else (key,))
    )


def _view_at(recording: Recording, rows: Rows, key: tuple[Any, ...]) -> Rows | None:
    if not all(_is_basic(item) for item in key):
        return None
    ellipses = [at for at, item in enumerate(key) if item is Ellipsis]
    missing = len(rows.shape) - len([item for item in key if item is not None]) + len(ellipses)
    if missing < 0 or len(ellipses) > 1:
        return None
    at = ellipses[0] if ellipses else len(key)
    spelled_out: list[Any] = [*key[:at], *[slice(None)] * missing, *key[at + 1 :]]
    first, *items = spelled_out
    if not isinstance(first, slice) or (first.start, first.stop, first.step) != (None, None, None):
        return None
    return recording.view(rows, _indexed(rows.message, items), lambda array: array[key])


def _is_basic(item: object) -> bool:
    if isinstance(item, slice):
        return all(end is None or type(end) is int for end in (item.start, item.stop, item.step))
    return item is None or item is Ellipsis or type(item) is int


def _indexed(message: Message, items: Sequence[int | slice | None]) -> Message | None:
    """There is an item for each axis, and `None` for each new one."""
    shape, axis = [], 0
    for item in items:
        if item is None:
            shape.append(1)
            continue
        size = message.shape[axis]
        if isinstance(item, slice):
            start, stop = _clipped(item.start, size, 0), _clipped(item.stop, size, size)
            step = 1 if item.step is None else item.step
        else:
            start, step = item + size if item < 0 else item, 1
            stop = start + 1
        is_inside = 0 <= start < stop <= size and step > 0
        narrowed = views.narrow(message, axis, start, stop, step) if is_inside else None
        if narrowed is None:
            return None
        shape += [narrowed.shape[axis]] if isinstance(item, slice) else []
        message, axis = narrowed, axis + 1
    return views.reshape(message, tuple(shape))


def _clipped(end: int | None, size: int, default: int) -> int:
    return default if end is None else max(end + size, 0) if end < 0 else min(end, size)


def _along(recording: Recording, rows: Rows, axis: int, items: Sequence[int | slice]) -> Any:
    parts = [_view_at(recording, rows, (*[slice(None)] * (1 + axis), item)) for item in items]
    return None if any(part is None for part in parts) else parts


def _split(recording: Recording, use: Use) -> Sequence[Rows] | None:
    """Any function that cuts one axis into consecutive pieces."""
    if (rows := _subject(use)) is None:
        return None
    pieces, shape = tried(recording, use), rows.message.shape
    if any(piece.shape[0] != recording.num_edges for piece in pieces):
        return None
    for axis, size in enumerate(shape):
        stops = [0]
        for piece in pieces:
            stops.append(stops[-1] + piece.shape[1 + axis])
        if stops[-1] == size:
            items = [slice(stops[at], stops[at + 1]) for at in range(len(pieces))]
            parts = _along(recording, rows, axis, items)
            return tuple(parts) if parts is not None and isinstance(pieces, tuple) else parts
    return None


def _along_an_axis(
    names: Sequence[str], items: Callable[..., Sequence[int | slice]], is_one: bool = True
) -> Callable[[Recording, Use], Any]:
    """`items` gives the views, from the size of the axis and the named arguments."""

    def handle(recording: Recording, use: Use) -> Any:
        rows, given = _subject(use), use.bound("input", "dim", *names)
        if rows is None or given is None or (axis := inner_axis(given[1], len(rows.shape))) is None:
            return None
        tried(recording, use)  # It raises for what is out of range.
        parts = _along(recording, rows, axis, items(rows.message.shape[axis], *given[2:]))
        return None if parts is None else parts[0] if is_one else tuple(parts)

    return handle


def _same_view(recording: Recording, use: Use) -> Rows | None:
    """The same values, in an array that may or may not be the same."""
    rows = _subject(use) if len(use.arguments) == 1 and not use.options else None
    return (
        None
        if rows is None
        else recording.view(rows, rows.message, lambda array: array.contiguous())
    )


def _detach(recording: Recording, use: Use) -> Rows | None:
    if (rows := _subject(use)) is None:
        return None
    message = views.map_formulas(rows.message, lambda part: part.with_operands(use.function))
    return recording.view(rows, message, use.function)


HANDLERS: dict[str, Callable[[Recording, Use], Any]] = {
    "reshape": _reshape,
    "expand": _expand,
    "permute": _permute,
    "index": _index,
    "split": _split,
    "same view": _same_view,
    "detach": _detach,
    "select": _along_an_axis(["index"], lambda size, index: [index]),
    "narrow": _along_an_axis(
        ["start", "length"], lambda size, start, length: [slice(start, start % size + length)]
    ),
    "unbind": _along_an_axis([], lambda size: list(range(size)), is_one=False),
}
