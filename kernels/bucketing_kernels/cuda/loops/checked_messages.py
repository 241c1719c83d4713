"""The `messages` of a CUDA reducer: an array view that checks every index.

numba-cuda checks no bounds. Here a bad index raises, which ends the thread before it can clear
its fault flag.
"""

import operator
from typing import Any

from numba.cuda import cgutils, types
from numba.cuda.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    overload,
    register_model,
)


class Checked(types.IterableType):  # type: ignore[misc]
    def __init__(self, array: Any) -> None:
        self.array = array
        super().__init__(f"messages({array.dtype})")

    @property
    def key(self) -> Any:
        return self.array

    @property
    def iterator_type(self) -> Any:
        return self.array.iterator_type


class _Model(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Checked) -> None:
        super().__init__(manager, kind, [("array", kind.array)])


def _wrap(_context: Any, array: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = cgutils.create_struct_proxy(signature.return_type)(context, builder)
        view.array = arguments[0]
        return view._getvalue()

    return Checked(array)(array), generate


def _iterate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    over_array = context.get_function("getiter", signature.return_type(signature.args[0].array))
    return over_array(builder, [builder.extract_value(arguments[0], 0)])


def _length(view: Any) -> Any:
    def length(view: Any) -> int:
        return len(view._array)

    return length if isinstance(view, Checked) else None


def _get(view: Any, index: Any) -> Any:
    def item(view: Any, index: Any) -> Any:
        if not -len(view._array) <= index < len(view._array):
            raise IndexError
        return view._array[index]

    def part(view: Any, index: Any) -> Any:
        return checked(view._array[index])

    if isinstance(view, Checked) and isinstance(index, types.SliceType):
        return part
    return item if isinstance(view, Checked) and isinstance(index, types.Integer) else None


def _set(view: Any, index: Any, value: Any) -> Any:
    def assign(view: Any, index: Any, value: Any) -> None:
        if not -len(view._array) <= index < len(view._array):
            raise IndexError
        view._array[index] = value

    return assign if isinstance(view, Checked) and isinstance(index, types.Integer) else None


checked = intrinsic(_wrap)
register_model(Checked)(_Model)
make_attribute_wrapper(Checked, "array", "_array")
lower_builtin("getiter", Checked)(_iterate)
for _operation, _typer in ((len, _length), (operator.getitem, _get), (operator.setitem, _set)):
    overload(_operation, target="cuda")(_typer)
