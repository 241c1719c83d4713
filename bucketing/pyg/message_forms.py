"""Tell from a layer's `message` whether it is the source's row, perhaps times an edge's weight.

It must compile to the same instructions as one of the forms here, whatever its arguments are named.
So a layer is never taken for something that it is not, and users' own layers are found too.
"""

import dis
import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from torch import Tensor

Scaling: TypeAlias = Literal["none", "by edge", "by head"]


class MessageForm(NamedTuple):
    rows: str
    """The argument of `propagate` that the messages are rows of."""
    weights: str | None
    scaling: Scaling


def _row(x_j: Tensor) -> Tensor:
    return x_j


def _row_or_scaled(x_j: Tensor, weight: Tensor | None) -> Tensor:
    return x_j if weight is None else weight.view(-1, 1) * x_j


def _scaled_from_left(x_j: Tensor, weight: Tensor) -> Tensor:
    return weight.view(-1, 1) * x_j


def _scaled_from_right(x_j: Tensor, weight: Tensor) -> Tensor:
    return x_j * weight.view(-1, 1)


def _attended_from_left(x_j: Tensor, weight: Tensor) -> Tensor:
    return weight.unsqueeze(-1) * x_j


def _attended_from_right(x_j: Tensor, weight: Tensor) -> Tensor:
    return x_j * weight.unsqueeze(-1)


FORMS: dict[Callable[..., Tensor], Scaling] = {
    _row: "none",
    _row_or_scaled: "by edge",
    _scaled_from_left: "by edge",
    _scaled_from_right: "by edge",
    _attended_from_left: "by head",
    _attended_from_right: "by head",
}


def message_form(layer_class: type) -> MessageForm | None:
    function = inspect.getattr_static(layer_class, "message")
    if not inspect.isfunction(function):
        return None
    names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
    rows = [name for name in names if name.endswith("_j")]
    others = [name for name in names if not name.endswith(("_i", "_j"))]
    if len(rows) != 1 or len(others) > 1 or len(names) != 1 + len(others):
        return None
    roles = {rows[0]: "x_j"} | dict.fromkeys(others, "weight")
    for form, scaling in FORMS.items():
        if _instructions(function, roles) == _instructions(form, {}):
            weights = others[0] if scaling != "none" else None
            return MessageForm(rows[0].removesuffix("_j"), weights, scaling)
    return None


def _instructions(function: Callable[..., Any], roles: dict[str, str]) -> list[tuple[str, Any]]:
    def renamed(value: Any) -> Any:
        return tuple(map(renamed, value)) if isinstance(value, tuple) else roles.get(value, value)

    return [
        (each.opname, renamed(each.argval) if "FAST" in each.opname else each.argval)
        for each in dis.get_instructions(function)
    ]
