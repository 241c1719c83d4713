"""A layer's code may have to run a second time, and must then begin as it did the first time."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from ..autodiff.torch_binding import TORCH_BINDING
from ..autodiff.torch_operators import is_transformed
from .exposed import shares_memory_with
from .recording import UnrecordableError
from .torch_rows import meaning_of


class FirstTry:
    """It saves what is small: attributes, running statistics and the state of the random numbers.
    The inputs and the layer's other tensors are `guarded` instead."""

    def __init__(self, layer: object, inputs: Iterable[object], like: Tensor) -> None:
        self.can_undo = not (
            torch.compiler.is_compiling()
            or is_transformed()
            or TORCH_BINDING.is_tracing(like)
            or (like.is_cuda and torch.cuda.is_current_stream_capturing())
        )
        if not self.can_undo:
            return
        self.tensors = [each for each in inputs if isinstance(each, Tensor)]
        self.containers: list[tuple[Any, Any]] = []
        self.statistics: list[tuple[Tensor, Tensor]] = []
        for module in layer.modules() if isinstance(layer, torch.nn.Module) else ():
            self._save(module)
        self.generator = (
            torch.cuda.default_generators[like.get_device()]
            if like.is_cuda
            else torch.default_generator
        )
        self.state = self.generator.get_state()

    def _save(self, module: torch.nn.Module) -> None:
        parameters, attributes = module._parameters.values(), vars(module)
        buffers = [each for each in module._buffers.values() if each is not None]
        if any(map(is_lazy, (*parameters, *buffers))):  # It is built by its first call, for good.
            return
        self.containers.append((attributes, attributes.copy()))
        for value in attributes.values():
            if type(value) is list or type(value) is dict:
                self.containers.append((value, value.copy()))
            elif type(value) is Tensor:
                (self.tensors if value.ndim else buffers).append(value)
        self.statistics += [(each, each.clone()) for each in buffers if each.ndim <= 1]
        self.tensors += [each for each in (*parameters, *buffers) if each is not None and each.ndim]

    def guarded(self) -> contextlib.AbstractContextManager[object]:
        return _WriteGuard(self.tensors) if self.can_undo else contextlib.nullcontext()

    def undo(self) -> None:
        if not self.can_undo:
            return
        for container, saved in self.containers:
            container.clear()
            (container.extend if type(container) is list else container.update)(saved)
        for tensor, values in self.statistics:
            tensor.data.copy_(values)
        self.generator.set_state(self.state)


def unguarded() -> contextlib.AbstractContextManager[object]:
    """For our own code inside a first try, since the guard slows every call of torch."""
    if torch.compiler.is_compiling() or not isinstance(_get_current_function_mode(), _WriteGuard):
        return contextlib.nullcontext()
    lifted: contextlib.AbstractContextManager[object] = _pop_mode_temporarily()
    return lifted


class _WriteGuard(TorchFunctionMode):  # type: ignore[misc]
    """It ends the first try before that changes any of these tensors."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors
        self.is_guarded: Callable[[Any], bool] | None = None

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        options = options or {}
        if meaning_of(function).in_place or options.get("inplace"):
            self._check(arguments[0] if arguments else options.get("input"))
        elif "out" in options:
            self._check(options["out"])
        return function(*arguments, **options)

    def _check(self, target: object) -> None:
        self.is_guarded = self.is_guarded or shares_memory_with(self.tensors)
        if self.is_guarded(target):
            raise UnrecordableError("it changes an input, a parameter or a buffer in place")
