"""`@reducer`: a plain Python function of one node's messages, compiled for the CPU and for CUDA."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from bucketing_kernels.ordering import Array
from bucketing_kernels.reducers.work import CompileError, FaultError, Rows, Work

from ..arrays.libraries import is_jax, is_torch, to_host
from .blocks import Block, batch_blocks, cut_blocks
from .layout import Layout, mailbox_layout
from .operations import on_device_of, operations_for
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
        job = Job(self, (block,), block.nodes, 0)
        with on_device_of(mailbox):
            return job.apply(values, None, mailbox_layout(block, lengths, mailbox))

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


class Job(NamedTuple):
    """A reducer on one schedule. Arrays are passed beside it, where autodiff can see them."""

    reducer: Reducer
    blocks: Sequence[Block]
    num_nodes: int
    fill: float

    def apply(self, values: Array, gather: Array | None, layout: Layout) -> Array:
        dtype = str(values.dtype).removeprefix("torch.")
        if dtype in ("float16", "bfloat16"):  # Under autocast, the caller has no say in that.
            xp = array_namespace(values)
            return xp.astype(
                self.apply(xp.astype(values, xp.float32), gather, layout), values.dtype
            )
        if dtype not in ("float32", "float64"):
            raise TypeError(f"{self.reducer} takes floating-point values, got {dtype}: cast them")
        table = values.reshape((len(values), math.prod(values.shape[1:])))
        if is_jax(values):
            from .jax_reducer import apply
        elif is_torch(values) and operations_for(values, "values").needs_gradient(values):
            from .torch_reducer import apply
        else:
            return self.forward(table, gather, layout).reshape((self.num_nodes, *values.shape[1:]))
        return apply(self, table, gather, layout).reshape((self.num_nodes, *values.shape[1:]))

    def forward(self, values: Array, gather: Array | None, layout: Layout) -> Array:
        return self._run(self.reducer.function, values, gather, layout, None)

    def check_gradient(self) -> Callable[..., None]:
        if self.reducer.gradient_function is None:
            name = self.reducer.function.__name__
            raise TypeError(
                f"the reducer {name} has no gradient, but its input requires one: add it with "
                f"@{name}.gradient, or detach the input"
            )
        return self.reducer.gradient_function

    def backward(
        self, values: Array, gather: Array | None, layout: Layout, upstream: Array
    ) -> Array:
        """The gradient of each edge's message."""
        return self._run(self.check_gradient(), values, gather, layout, upstream)

    def _batches(self, budget: int) -> list[Rows]:
        return [
            Rows(
                batch.nodes.start,
                batch.nodes.stop,
                batch.slots.start,
                batch.slots.stop,
                batch.blocks[-1].degree,
            )
            for batch in batch_blocks(cut_blocks(self.blocks, budget), budget)
        ]

    def _run(
        self,
        function: Any,
        values: Array,
        gather: Array | None,
        layout: Layout,
        upstream: Array | None,
    ) -> Array:
        operations = operations_for(values, "values")
        rows = self.num_nodes if upstream is None else len(values if gather is None else gather)
        out = operations.full(values, (rows, values.shape[1]), self.fill if upstream is None else 0)
        if len(layout.nodes) == 0 or values.shape[1] == 0:
            return out
        arrays = (values, gather, *layout, upstream, out)
        flat = [None if array is None else operations.for_kernel(array) for array in arrays]
        work = Work(function, self.reducer.arguments, self.reducer.is_trusted, self._batches, *flat)
        code = function.__code__
        name = f"{function.__name__} ({code.co_filename}, line {code.co_firstlineno})"
        try:
            if operations.is_on_host(values):
                from bucketing_kernels.reducers import cpu

                cpu.run(work)
            else:
                from bucketing_kernels.reducers import cuda

                cuda.run(work, operations.gpu_memory(values))
        except CompileError as error:
            raise TypeError(f"Numba cannot compile {name}: {error}") from None
        except FaultError as error:
            fault = error
        else:
            return out
        raise _replay(work, fault, name)


def _replay(work: Work, fault: FaultError, name: str) -> BaseException:
    """Compiled code has no traceback, so run the function on the same messages in Python."""
    start, degree = int(work.starts[fault.row]), int(work.lengths[fault.row])
    rows = work.edges[start : start + degree]
    messages = to_host(
        work.values[rows if work.gather is None else work.gather[rows], fault.feature]
    )
    slopes = [] if work.upstream is None else [np.zeros_like(messages)]
    node = int(work.nodes[fault.row])
    where = f"{name} failed on feature {fault.feature} of node {node}, of degree {degree}"
    try:
        work.function(messages, *slopes, *work.arguments)
    except Exception as error:
        error.add_note(f"The reducer {where}.")
        return error
    return RuntimeError(f"the reducer {where}, but only when compiled ({fault.__cause__!r})")
