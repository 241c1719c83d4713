"""Lazy rows: what a user's function gets in place of arrays with a row for each edge.

The function runs as it is, on every call. An operation that `handlers` knows extends a formula.
Any other builds its arguments, once, and runs on those. So what is not understood is only slower.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bucketing_kernels.formulas.program import FLOATS, working_dtype

from ...arrays.libraries import name_of
from ...arrays.protocols import Array
from ...arrays.untraced import is_dynamo_tracing
from ..operations import Operations
from ..trees import flattened, map_leaves
from . import views
from .formula import Formula
from .views import Message, Shape

MOST_STEPS = 48
MOST_OPERANDS = 12
"""A larger formula is built in parts, which bounds the time to compile one."""


class UnrecordableError(RuntimeError):
    """The function did something that lazy rows cannot follow. It is run again on real arrays."""


def is_worth_a_second_try(error: Exception) -> bool:
    """On real arrays a function works, or raises an error that speaks of those. But torch's
    checkpoint ends its second pass with an exception."""
    return is_dynamo_tracing() or type(error).__name__ != "_StopRecomputationError"


class Edges(Protocol):
    """Where formulas are evaluated. `Connection` has these methods."""

    @property
    def operations(self) -> Operations: ...
    @property
    def num_edges(self) -> int: ...
    def run(self, program: str, formula: Formula) -> list[Array]: ...
    def stored(self, formula: Formula) -> Formula: ...
    def build(self, message: Message) -> Array: ...


class Rows:
    """They are a `message` until they are built. From then on the array may be changed in place,
    so only that counts. A view has a `parent`, and is built with it."""

    def __init__(
        self, recording: Recording, message: Message, parent: Rows | None = None, axis: int = 0
    ) -> None:
        self.recording, self.message, self.parent = recording, message, parent
        self.axis = axis
        """That of the edges. In a batch of torch, it is not the first."""
        self.built: Array | None = None
        self.has_views = False
        self.number: int | None = None
        """Their place among those of a layer's call, unless they are a view."""
        self.is_bypassed = False
        """Whether a formula was made from them, or from a view, before they were built."""
        self.is_callers: bool = parent is not None and parent.is_callers
        """Whether they are an array of the call, or a view of one."""

    @property
    def shape(self) -> Shape:
        inner = self.message.shape
        return (*inner[: self.axis], self.recording.num_edges, *inner[self.axis :])

    @property
    def root(self) -> Rows:
        return self if self.parent is None else self.parent.root

    def current(self) -> Message:
        built: Any = self.built
        if built is None:
            return self.message
        return Formula.of("edge", built.movedim(self.axis, 0) if self.axis else built)

    def build(self) -> Array:
        return self.recording.build(self)


class Use:
    """One call of a library's function, with `Rows` among its arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        options: Mapping[str, Any],
        name: str = "",
    ) -> None:
        self.function, self.arguments, self.options = function, arguments, options
        self.name = name
        """For a report."""
        self.leaves = flattened([*arguments, *options.values()])
        self.rows = [leaf for leaf in self.leaves if isinstance(leaf, Rows)]

    def on(self, change: Callable[[Any], Any]) -> Any:
        """The function's result, with each argument changed."""
        options = map_leaves(change, self.options) if self.options else {}
        return self.function(*map_leaves(change, self.arguments), **options)

    def bound(self, *names: str, **defaults: Any) -> list[Any] | None:
        """These arguments in order, unless the call has others. NumPy's names count as torch's."""
        options = {SYNONYMS.get(name, name): value for name, value in self.options.items()}
        for name in ("out", "dtype"):  # CuPy passes them on even so.
            if name in options and options[name] is None:
                del options[name]
        values = list(self.arguments)
        for name in [*names, *defaults][len(values) :]:
            if name not in options and name not in defaults:
                return None
            values.append(options.pop(name) if name in options else defaults[name])
        return None if options or len(values) > len(names) + len(defaults) else values


SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "a_min": "min", "a_max": "max"}


class Recording:
    """The lazy rows of one call. Each array library has a subclass."""

    can_lend = False
    """Whether a change to the caller's arrays would be noticed. If not, they are copied before the
    function gets hold of them."""

    def __init__(self, connection: Edges, like: Array) -> None:
        self.connection, self.operations, self.like = connection, connection.operations, like
        self.num_edges: int = connection.num_edges
        self.is_open, self.has_permuted = True, False
        self._unbuilt_views: list[tuple[Rows, Callable[[Any], Array]]] = []

    def wrap(self, rows: Rows) -> Any:
        """As the library's kind of array."""
        raise NotImplementedError

    def unwrap(self, value: object) -> Any:
        """The `Rows` of what `wrap` made. Anything else stays."""
        raise NotImplementedError

    def is_plain_array(self, value: object) -> bool:
        """Whether a kernel of this call can read it."""
        raise NotImplementedError

    def blank(self, shape: Shape, dtype: Any) -> Any:
        """An array that takes no memory, to learn what a function does to shapes and types."""
        raise NotImplementedError

    def lend(self, array: Array) -> Array:
        return array

    def snapshot(self, array: Array) -> Array:
        """A copy, since the function may change its own arrays before a formula is evaluated."""
        return self.operations.copy(array)

    def note_built(self, shape: Shape) -> None:
        """An array with a row of this shape for each edge has been made."""

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """The function's result, in which `Rows` stand for lazy ones, as in the arguments."""
        result = function(*map_leaves(self.wrapped, arguments))
        return map_leaves(self.unwrap, result)

    def check_unchanged(self) -> None:
        """Raises `RuntimeError` if it is known that the function changed an array of the call."""

    def close(self) -> None:
        """Breaks the cycles, which would keep arrays alive until a garbage collection."""
        self.is_open = False
        if not is_dynamo_tracing():  # There, rows that were stored are built when they are used.
            self._unbuilt_views = []

    def wrapped(self, value: object) -> Any:
        return self.wrap(value) if isinstance(value, Rows) else value

    def read(self, place: str, array: Array) -> Rows:
        rows = Rows(self, Formula.of(place, array))
        rows.is_callers = place == "edge"
        return rows

    def view(
        self, rows: Rows, message: Message | None, take: Callable[[Any], Array]
    ) -> Rows | None:
        """`take` makes the same view of an array."""
        if message is None:
            return None
        rows.has_views = True
        view = Rows(self, message, rows)
        self._unbuilt_views.append((view, take))
        return view

    def build(self, rows: Rows) -> Array:
        if rows.built is None and rows.is_callers and self.can_lend:
            return self.lend(self.connection.build(rows.message))
        root = rows.root
        if root.built is None:
            built: Any = self.build_part(root.message)
            if _is_by_edge(root.message):
                built = self.operations.copy(built)  # Other formulas read the original.
            root.built = built.movedim(0, root.axis).contiguous() if root.axis else built
            for view, take in self._unbuilt_views:
                if view.built is None and view.parent is not None and view.parent.built is not None:
                    view.built = take(view.parent.built)
        if rows.built is None:
            raise UnrecordableError("a view of lazy rows was used after its function had returned")
        return rows.built

    def build_part(self, message: Message) -> Array:
        if not _is_by_edge(message):
            self.note_built(message.shape)
        return self.connection.build(message)

    def built(self, value: object) -> Any:
        return value.build() if isinstance(value, Rows) else value

    def message_of(self, value: Any, ndim: int, dtype: Any) -> Message | None:
        """Any argument of an operation whose result has that many axes, and that type."""
        if isinstance(value, Rows):
            if value.built is None and value.recording is self:
                return value.message if len(value.shape) == ndim else None
            value = value.build()
        if is_number(value):
            return Formula.of_number(float(value))
        if not self.is_plain_array(value) or value.ndim > ndim:
            return None
        is_by_edge = value.ndim == ndim and value.shape[0] != 1
        if is_by_edge and value.shape[0] != self.num_edges:
            return None
        copy = self.snapshot(value)
        if name_of(copy.dtype) not in (*FLOATS, "bool") or copy.ndim == 0:
            is_mask = name_of(copy.dtype) == "bool"
            copy = copy if is_mask else self.operations.astype(copy, working_dtype(name_of(dtype)))
        if not is_by_edge:
            copy = copy.reshape((*[1] * (ndim - copy.ndim), *copy.shape))
        return Formula.of("edge" if is_by_edge else "shared", copy)

    def apply(self, operation: str, arguments: Sequence[Message], dtype: Any) -> Message | None:
        """An elementwise operation, on arguments with equally many axes, or numbers."""
        shape = broadcast([argument.shape for argument in arguments])
        if shape is None:
            return None

        def apply_to_part(parts: list[Formula], part_shape: Shape) -> Formula:
            if name_of(dtype) == "float64":
                parts = [_in_float64(part, dtype) for part in parts]
            formula = Formula.apply(operation, parts, part_shape, dtype)
            for at in sorted(range(len(parts)), key=lambda at: -len(parts[at].steps)):
                if len(formula.steps) > MOST_STEPS or len(formula.operands) > MOST_OPERANDS:
                    self.note_built(parts[at].shape)
                    parts[at] = self.connection.stored(parts[at])
                    formula = Formula.apply(operation, parts, part_shape, dtype)
            return formula

        return views.elementwise(arguments, shape, apply_to_part)


def _is_by_edge(message: Message) -> bool:
    """Whether it is one array that has a row for each edge already."""
    first, *others = views.formulas_in(message)
    return not others and first.is_operand and first.steps[0].operation == "edge"


def _in_float64(formula: Formula, dtype: Any) -> Formula:
    if formula.dtype is None or formula.dtype_name in ("float64", "bool"):
        return formula
    return Formula.apply("float64", [formula], formula.shape, dtype)


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.integer, np.floating))


def broadcast(shapes: Sequence[Shape]) -> Shape | None:
    """Of shapes with equally many axes, or none."""
    result: Shape = ()
    for shape in shapes:
        if result and shape:
            pairs = list(zip(result, shape, strict=True))
            if any(one != 1 and other != 1 and one != other for one, other in pairs):
                return None
            shape = tuple([other if one == 1 else one for one, other in pairs])
        result = shape or result
    return result
