"""Lazy rows as tensors."""

from __future__ import annotations

import itertools
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from ...arrays.protocols import Array
from ..trees import map_leaves
from . import views
from .formula import Formula
from .handlers import ELEMENTWISE, PLAIN, follow
from .recording import Edges, Recording, Rows, UnrecordableError, Use
from .views import Shape

Wrapper = TypeVar("Wrapper", bound=Tensor)

SPELLINGS: dict[str, str] = {
    **{name: name for name in (*PLAIN, "gelu", "leaky_relu", "elu", "softplus", "masked_fill")},
    **{name: name for name in ("select", "narrow", "unbind", "detach", "stack", "sum", "mean")},
    **{name: name for name in ("zeros_like", "ones_like", "full_like")},
    "add": "add __add__ __radd__",
    "sub": "sub subtract __sub__",
    "mul": "mul multiply __mul__ __rmul__",
    "div": "div divide true_divide __truediv__",
    "pow": "pow __pow__ __ipow__",
    "neg": "neg negative __neg__",
    "abs": "abs absolute __abs__",
    "reversed sub": "rsub __rsub__",
    "reversed div": "__rtruediv__",
    "reversed pow": "__rpow__",
    **{name: name for name in ("index_select", "index_add", "scatter_add", "scatter_reduce")},
    "linear": "linear",
    "matmul": "matmul mm __matmul__",
    "max": "max",
    "min": "min",
    "identity": "positive __pos__",
    "dropout": "dropout",
    "same view": "contiguous",
    "clamp": "clamp clip",
    "sigmoid": "sigmoid expit",
    "lt": "lt less __lt__",
    "le": "le less_equal __le__",
    "gt": "gt greater __gt__",
    "ge": "ge greater_equal __ge__",
    "eq": "eq __eq__",
    "ne": "ne not_equal __ne__",
    "logical_and": "logical_and bitwise_and __and__ __rand__ __iand__",
    "logical_or": "logical_or bitwise_or __or__ __ror__ __ior__",
    "logical_not": "logical_not bitwise_not __invert__",
    "cast": "to long float double half bfloat16 type_as clone cpu",
    "cat": "cat concat concatenate",
    "reshape": "reshape reshape_as view view_as flatten unflatten squeeze unsqueeze",
    "expand": "expand expand_as broadcast_to",
    "permute": "permute transpose swapaxes swapdims movedim moveaxis",
    "index": "__getitem__",
    "split": "split split_with_sizes tensor_split chunk",
}
"""For each handler, the functions and methods that it stands for."""
METADATA = "shape ndim dtype device layout is_cuda is_cpu is_sparse is_nested is_meta itemsize"
QUERIES = (
    "size dim ndimension numel nelement __len__ is_floating_point is_complex element_size "
    "get_device"
)
FACTORIES = "new_zeros new_ones new_full new_empty new_tensor"
NEED_THE_TENSOR = (
    "grad backward register_hook retain_grad requires_grad_ detach_ "
    "unsqueeze_ squeeze_ transpose_ swapaxes_ swapdims_ t_ resize_ resize_as_ as_strided_ set_"
)
"""They hook into a tensor or change its shape, which formulas and wrappers would not follow."""


class Meaning(NamedTuple):
    """Of torch's functions of one name. Dynamo cannot guard a dictionary of functions."""

    functions: tuple[object, ...] = ()
    handler: str = ""
    in_place: bool = False


def _meanings() -> dict[str, Meaning]:
    changing = [name for name in dir(Tensor) if re.fullmatch(r"[a-z]\w*_", name)]
    changing += ["__setitem__", "__iand__", "__ior__", "__ixor__", "__ipow__"]
    handlers = dict.fromkeys(changing, "")
    others = {"query": QUERIES, "factory": FACTORIES, "unrecordable": NEED_THE_TENSOR}
    for handler, spellings in (SPELLINGS | others).items():
        for name in spellings.split():
            handlers |= dict.fromkeys((name, name + "_"), handler)
    modules = (torch, functional, torch.special, torch.autograd, Tensor)
    meanings: dict[str, Meaning] = {}
    for (name, handler), module in itertools.product(handlers.items(), modules):
        if callable(function := getattr(module, name, None)):
            key = function.__name__  # That of `special.erf` is "special_erf", and of `**` "pow".
            meaning = meanings.get(key, Meaning((), handler, name in changing))
            meanings[key] = meaning._replace(functions=(*meaning.functions, function))
    getters = tuple(getattr(Tensor, name).__get__ for name in METADATA.split())
    return meanings | {"__get__": Meaning(getters, "query")}


MEANINGS, UNKNOWN = _meanings(), Meaning()


def meaning_of(function: Callable[..., Any]) -> Meaning:
    meaning = MEANINGS.get(f"{function.__name__}", UNKNOWN)
    if function is Tensor.where:
        return Meaning((), "where as method")
    return meaning if function in meaning.functions else UNKNOWN


def name_of_function(function: Any) -> str:
    name = f"{function.__name__}"
    return "reading an attribute" if name == "__get__" else name


def _follow_method(name: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    def method(tensor: Tensor, *arguments: Any, **options: Any) -> Any:
        return getattr(tensor, name)(*arguments, **options)

    return _follow(MEANINGS.get(name, UNKNOWN), method, arguments, options, name)


class LazyTensor(Tensor):  # type: ignore[misc]
    """A tensor to `isinstance`, with the shape and the type of its rows."""

    rows: Rows

    # torch writes these methods in Python, and Dynamo finds those only if they are overridden.
    def split(self, *arguments: Any, **options: Any) -> Any:
        return _follow_method("split", (self, *arguments), options)

    def unflatten(self, *arguments: Any, **options: Any) -> Any:
        return _follow_method("unflatten", (self, *arguments), options)

    def norm(self, *arguments: Any, **options: Any) -> Any:
        return _follow_method("norm", (self, *arguments), options)

    def register_hook(self, hook: object) -> None:
        raise UnrecordableError("register_hook needs the tensor itself")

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
        return _follow(meaning, function, arguments, options, name_of_function(function))


def answer(query: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """About the shape or the type of a wrapper, which has those of what it stands for."""
    if query is Tensor.__len__:  # Which the Dynamo of torch 2.11 cannot trace.
        return arguments[0].shape[0]
    with torch._C.DisableTorchFunctionSubclass():
        return query(*arguments, **options)


def _follow(
    meaning: Meaning,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    name: str,
) -> Any:
    use = Use(function, map_leaves(rows_of, arguments), map_leaves(rows_of, options), name)
    for rows in use.rows:
        if isinstance(rows.recording, TorchRecording):
            return map_leaves(rows.recording.wrapped, rows.recording.follow(meaning, use))
    raise UnrecordableError("a function of torch got lazy rows inside another object")


class EagerLazyTensor(LazyTensor):
    """It has no values, and notices what reaches torch's kernels by another way, such as C++ code.
    Dynamo cannot make such a tensor."""

    @classmethod
    def __torch_dispatch__(cls, function: object, *_: object, **__: object) -> None:
        raise UnrecordableError(f"{function} got lazy rows that have no values")


def rows_of(value: object) -> Any:
    if not isinstance(value, LazyTensor):
        return value
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.comptime.comptime(_refuse_if_passed_through)
    return value.rows


def _refuse_if_passed_through(compiler: Any) -> None:
    """An `autograd.Function` that returns its input calls nothing of ours, and its gradient would
    be lost. Only the graph shows it, and outside the graph it is noticed."""
    origins = compiler.get_local("value").as_proxy().node.all_input_nodes
    if any(isinstance(node.target, torch._ops.HigherOrderOperator) for node in origins):
        compiler.graph_break("lazy rows have passed through an autograd.Function unchanged")


def _detached(formula: Formula) -> Formula:
    return formula.with_operands(Tensor.detach)


def requires_grad(rows: Rows) -> bool:
    formulas = views.formulas_in(rows.current()) if rows.message.dtype != torch.bool else []
    return any(operand.requires_grad for formula in formulas for operand in formula.operands)


def _modes() -> tuple[object, ...]:
    """They differ inside a custom `autograd.Function`, and inside a transform."""
    if torch.compiler.is_dynamo_compiling():
        return (torch.is_grad_enabled(),)
    return torch._C._is_fwd_grad_enabled(), torch._C._functorch.maybe_current_level()


class TorchRecording(Recording):
    def __init__(self, connection: Edges, like: Tensor) -> None:
        super().__init__(connection, like)
        self.device, self.modes, self.has_gradients = like.device, _modes(), torch.is_grad_enabled()
        self.is_eager = self.can_lend = not torch.compiler.is_dynamo_compiling()
        self._versions: list[tuple[Tensor, int]] = []
        self._wrappers: list[weakref.ref[Tensor]] = []

    def read(self, place: str, array: Any) -> Rows:
        if self.is_eager and array.is_inference():  # It does not count its changes.
            self.can_lend = False
        elif self.is_eager:
            self._versions.append((array, array._version))
        return super().read(place, array if self.has_gradients else array.detach())

    def wrap(self, rows: Rows) -> LazyTensor:
        lazy: LazyTensor
        if self.is_eager:
            lazy = Tensor._make_wrapper_subclass(
                EagerLazyTensor,
                rows.shape,
                dtype=rows.message.dtype,
                device=self.device,
                requires_grad=requires_grad(rows),
            )
        else:  # The compiler drops these values, unless something reads them past our handlers.
            values: Any = self.connection.build(rows.current())
            lazy = (values.movedim(0, rows.axis) if rows.axis else values).as_subclass(LazyTensor)
        lazy.rows = rows
        return self.remembered(lazy)

    def remembered(self, wrapper: Wrapper) -> Wrapper:
        if self.is_eager:
            self._wrappers.append(weakref.ref(wrapper))
        return wrapper

    def collect_garbage(self) -> None:
        """Before the wrappers that are still alive are taken for stored ones."""

    def stand_in_for(self, wrapper: Any) -> Tensor:
        return wrapper.rows.build()

    def unwrap(self, value: object) -> Any:
        return rows_of(value)

    def is_plain_array(self, value: Any) -> bool:
        return bool(
            isinstance(value, Tensor)
            and value.device == self.device
            and value.layout == torch.strided
            and not (value.is_complex() or value.is_quantized or value.is_nested)
            and (type(value) in (Tensor, torch.nn.Parameter) or torch.compiler.is_compiling())
        )

    def blank(self, shape: Shape, dtype: Any) -> Tensor:
        dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        if 0 in shape[:1]:
            return torch.empty(shape, dtype=dtype, device=self.device)
        return torch.empty((), dtype=dtype, device=self.device).expand(shape)

    def build(self, rows: Rows) -> Array:
        if torch.is_grad_enabled() == self.has_gradients:
            return super().build(rows)
        with torch.set_grad_enabled(self.has_gradients):
            return super().build(rows)

    def check_modes(self) -> None:
        if _modes() != self.modes:
            raise UnrecordableError("a custom autograd.Function or a transform needs real tensors")

    def is_recording(self) -> bool:
        """Whether gradients are taken as they were at first."""
        return bool(_modes() == self.modes and torch.is_grad_enabled() == self.has_gradients)

    def follow(self, meaning: Meaning, use: Use) -> Any:
        function, first = use.function, use.arguments[0] if use.arguments else None
        if not self.is_open:
            return use.on(self.built)
        self.check_modes()
        if meaning.handler == "unrecordable":
            raise UnrecordableError(f"{function.__name__} needs the tensor itself")
        if meaning.handler == "factory" and isinstance(first, Rows):
            blank = self.blank((), first.message.dtype)
            return Use(function, [blank, *use.arguments[1:]], use.options).on(self.built)
        name, in_place = meaning.handler, meaning.in_place or use.options.get("inplace", False)
        if "inplace" in use.options and name:
            # It is the same to the handler. On an array, the function still changes it.
            options = {key: value for key, value in use.options.items() if key != "inplace"}
            use = Use(_with_inplace(function, use.options["inplace"]), use.arguments, options)
        if "out" in use.options and isinstance(use.options["out"], Rows):
            raise UnrecordableError("the function writes to lazy rows")
        if self.is_recording():
            return follow(self, name, use, in_place)
        if torch.is_grad_enabled() or in_place or name not in (*ELEMENTWISE, "detach"):
            return follow(self, "", use, in_place)
        result = follow(self, name, use)
        if isinstance(result, Rows):  # It was made under `no_grad`.
            result.message = views.map_formulas(result.message, _detached)
        return result

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        result = super().run(function, arguments)
        self.collect_garbage()
        # What the function has stored becomes the real tensor, while its operands are unchanged.
        stored = [reference() for reference in self._wrappers]
        self._wrappers = []
        for lazy in stored:
            if lazy is not None:
                torch.utils.swap_tensors(lazy, self.stand_in_for(lazy)[...])
        return result

    def check_unchanged(self) -> None:
        if any(array._version != version for array, version in self._versions):
            raise RuntimeError(
                "the message function changed values, node_data or edge_data in place, and not "
                "through its arguments: let it work on a clone"
            )


def _with_inplace(function: Callable[..., Any], inplace: bool) -> Callable[..., Any]:
    return lambda *arguments, **options: function(*arguments, **options, inplace=inplace)
