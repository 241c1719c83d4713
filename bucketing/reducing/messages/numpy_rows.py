"""Lazy rows as arrays of NumPy or CuPy."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...arrays.protocols import Array
from ..trees import map_leaves
from .handlers import follow
from .recording import Edges, Recording, Rows, UnrecordableError, Use
from .views import Shape

UFUNCS = {
    **{
        name: name
        for name in [
            "add",
            "square",
            "reciprocal",
            "sqrt",
            "exp",
            "expm1",
            "log",
            "log1p",
            "logaddexp",
        ]
    },
    **{name: name for name in ["sin", "cos", "tanh", "erf", "erfc", "maximum", "minimum", "where"]},
    **{name: name for name in ("logical_and", "logical_or", "logical_not")},
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "negative": "neg",
    "power": "pow",
    "absolute": "abs",
    "fabs": "abs",
    "expit": "sigmoid",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "invert": "logical_not",
}
"""The handler of each."""
FUNCTIONS = {
    **{
        name: name
        for name in ["where", "sum", "mean", "stack", "zeros_like", "ones_like", "full_like"]
    },
    **dict.fromkeys(("reshape", "squeeze", "expand_dims"), "reshape"),
    **dict.fromkeys(("transpose", "swapaxes", "moveaxis"), "permute"),
    **dict.fromkeys(("split", "array_split", "hsplit"), "split"),
    **dict.fromkeys(("astype", "copy"), "cast"),
    "clip": "clamp",
    "concatenate": "cat",
    "broadcast_to": "expand",
}
"""The same for NumPy's functions, and for the methods of those names."""
QUERIES = (np.shape, np.ndim, np.size)


def _method(name: str) -> Callable[..., Any]:
    return lambda array, *arguments, **options: getattr(array, name)(*arguments, **options)


class LazyArray(NDArrayOperatorsMixin):
    rows: Rows
    shape: Shape

    def __init__(self, rows: Rows) -> None:
        shape, dtype = rows.shape, rows.message.dtype
        vars(self).update(
            rows=rows, shape=shape, dtype=dtype, ndim=len(shape), size=math.prod(shape)
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise UnrecordableError(f"the function sets the {name} of lazy rows")

    def __copy__(self) -> Any:
        return self.copy()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`. Compiled code looks at the real type, and asks for an array."""
        return type(self.rows.recording.like)

    def _follow(
        self,
        name: str,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        options: Mapping[str, Any],
        in_place: bool = False,
    ) -> Any:
        recording = self.rows.recording
        use = Use(function, *map_leaves(recording.unwrap, (arguments, options)))
        return map_leaves(recording.wrapped, follow(recording, name, use, in_place))

    def _ufunc(self, name: str, ufunc: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
        (out, *others) = options.get("out") or (None,)
        if out is not inputs[0] or others or len(options) > 1:
            return self._follow(name, ufunc, inputs, options)

        def in_place(first: Any, *rest: Any) -> Any:
            return ufunc(first, *rest, out=first)

        return self._follow(name, in_place, inputs, {}, True)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            return self._follow("", getattr(ufunc, method), inputs, options)
        modules = (np, sys.modules.get("scipy.special"))
        is_known = any(getattr(module, ufunc.__name__, None) is ufunc for module in modules)
        return self._ufunc(
            UFUNCS.get(ufunc.__name__, "") if is_known else "", ufunc, inputs, options
        )

    def __cupy_override_elementwise_kernel__(
        self, kernel: Any, *inputs: Any, **options: Any
    ) -> Any:
        name = kernel.name.removeprefix("cupy_").removeprefix("cupyx_scipy_special_")
        is_known = isinstance(kernel, self.rows.recording.operations.xp.ufunc)
        return self._follow(UFUNCS.get(name, "") if is_known else "", kernel, inputs, options)

    def __array_function__(
        self, function: Any, types: object, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        if function in QUERIES:
            blank = np.broadcast_to(0, self.shape)
            return function(*(blank if each is self else each for each in arguments), **options)
        is_known = getattr(np, function.__name__, None) is function
        name = FUNCTIONS.get(function.__name__, "") if is_known else ""
        return self._follow(name, function, arguments, options)

    def __getattr__(self, name: str) -> Any:
        if name == "rows" or not hasattr(type(self.rows.recording.like), name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if name in FUNCTIONS:
            return lambda *rest, **options: self._follow(
                FUNCTIONS[name], _method(name), (self, *rest), options
            )
        return getattr(self.rows.build(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.rows.build(), dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        return self._follow("index", _method("__getitem__"), (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        self._follow("", _method("__setitem__"), (self, key, value), {}, True)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows.build())

    def __bool__(self) -> bool:
        return bool(self.rows.build())

    def __repr__(self) -> str:
        return repr(self.rows.build())


class NumpyRecording(Recording):
    """CuPy's too."""

    def __init__(self, connection: Edges, like: Array) -> None:
        super().__init__(connection, like)
        self.can_lend = isinstance(like, np.ndarray)
        self._wrappers: list[weakref.ref[LazyArray]] = []

    def wrap(self, rows: Rows) -> LazyArray:
        lazy = LazyArray(rows)
        self._wrappers.append(weakref.ref(lazy))
        return lazy

    def unwrap(self, value: object) -> Any:
        return value.rows if isinstance(value, LazyArray) else value

    def is_plain_array(self, value: Any) -> bool:
        is_here = type(value) is self.operations.xp.ndarray and value.device == self.like.device  # type: ignore[attr-defined]
        return bool(is_here and value.dtype.kind in "biuf" and value.dtype.isnative)

    def blank(self, shape: Shape, dtype: Any) -> Any:
        xp = self.operations.xp
        return xp.empty(shape, dtype) if 0 in shape else xp.broadcast_to(xp.empty((), dtype), shape)

    def lend(self, array: Any) -> Any:
        view = array.view()
        view.flags.writeable = False
        return view

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        result = super().run(function, arguments)
        for reference in self._wrappers:  # What the function has stored must not change later.
            if (stored := reference()) is not None:
                stored.rows.build()
        return result
