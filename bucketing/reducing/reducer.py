"""`@reducer`: a plain Python function of one node's messages, compiled for the CPU and for CUDA."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

from array_api_compat import array_namespace

from bucketing_kernels.ordering import Array

from ..arrays.libraries import is_jax, is_torch
from .blocks import Block
from .layout import Layout, mailbox_layout
from .operations import on_device_of, operations_for
from .reducer_job import Job
from .untraced import outside_torch_compile


class Reducer:
    """Pass it to `Schedule.reduce`, which fuses it with the gather, or call it on a mailbox."""

    def __init__(self, function: Callable[..., float]) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"a reducer must be a plain function, got {type(function).__name__}")
        functools.update_wrapper(self, function)
        self.function = function
        self.gradient_function: Callable[..., None] | None = None
        self.arguments: tuple[float, ...] = function.__defaults__ or ()
        self.is_trusted = False

    def gradient(self, function: Callable[..., None]) -> Callable[..., None]:
        """Decorates `function(messages, slopes)`, which sets `slopes[i]`, zero at first, to the
        derivative of the result by the `i`th message in edge order."""
        self.gradient_function = function
        return function

    def with_arguments(self, *arguments: float) -> Reducer:
        """A reducer that passes these numbers on, last, to the function and its gradient.
        Other values need no new compilation."""
        bound = copy.copy(self)
        bound.arguments = arguments
        return bound

    @outside_torch_compile
    def __call__(self, mailbox: Array, lengths: Array | None = None) -> Array:
        """Reduce `(nodes, degree, ...)` to `(nodes, ...)`, over the first `lengths` messages."""
        if mailbox.ndim < 2 or mailbox.shape[1] == 0:
            raise ValueError(
                f"a mailbox has shape (nodes, degree > 0, ...), got {tuple(mailbox.shape)}"
            )
        block = Block(mailbox.shape[1], mailbox.shape[0])
        values = mailbox.reshape((block.slots, *mailbox.shape[2:]))
        with on_device_of(mailbox):
            layout = mailbox_layout(block, lengths, mailbox)
            return apply_job(self.job((block,), block.nodes, 0), values, None, layout)

    def job(self, blocks: Sequence[Block], num_nodes: int, fill: float) -> Job:
        own = (self.function, self.gradient_function, self.arguments, self.is_trusted)
        return Job(*own, blocks, num_nodes, fill)

    def __repr__(self) -> str:
        return f"<reducer {self.function.__name__}{self.arguments or ''}>"

    def __copy__(self) -> Reducer:
        other = object.__new__(Reducer)
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: Any) -> Reducer:
        return self

    def __reduce__(self) -> Any:
        # The function's own name now stands for the reducer, so pickle cannot find it there.
        return _restore, (self.function.__module__, self.function.__qualname__, self.arguments)


def _restore(module: str, name: str, arguments: tuple[float, ...]) -> Reducer:
    found = pkgutil.resolve_name(f"{module}:{name}")
    return (found if isinstance(found, Reducer) else Reducer(found)).with_arguments(*arguments)


def reducer(function: Callable[..., float]) -> Reducer:
    """Compile `function(messages)`, which gets one node's messages for one feature, in edge order,
    and returns a number. It may reorder or overwrite them. docs/reducers.md lists what it may use.
    It is compiled again when a global that it reads changes, which `with_arguments` avoids.
    """
    return Reducer(function)


def apply_job(job: Job, values: Array, gather: Array | None, layout: Layout) -> Array:
    """For values of any shape, within their library's autodiff."""
    dtype = str(values.dtype).removeprefix("torch.")
    if dtype in ("float16", "bfloat16"):  # Under autocast, the caller has no say in that.
        xp = array_namespace(values)
        return xp.astype(
            apply_job(job, xp.astype(values, xp.float32), gather, layout), values.dtype
        )
    if dtype not in ("float32", "float64"):
        raise TypeError(f"a reducer takes floating-point values, got {dtype}: cast them")
    if is_torch(values) and sys.modules["torch"].jit.is_tracing():
        raise RuntimeError("a trace would keep a reducer's result as a constant: use torch.compile")
    apply: Callable[..., Array] = Job.forward
    if is_jax(values):
        from .jax_reducer import apply
    elif is_torch(values) and operations_for(values, "values").needs_gradient(values):
        from .torch_reducer import apply
    table = values.reshape((len(values), math.prod(values.shape[1:])))
    return apply(job, table, gather, layout).reshape((job.num_nodes, *values.shape[1:]))
