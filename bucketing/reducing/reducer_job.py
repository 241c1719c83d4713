"""Run a reducer's kernel, or its gradient's, on the device of the values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bucketing_kernels.ordering import Array
from bucketing_kernels.reducers.work import CompileError, FaultError, Rows, Work

from ..arrays.libraries import to_host
from .blocks import Block, batch_blocks, cut_blocks
from .layout import Layout
from .operations import operations_for


class Job(NamedTuple):
    """A reducer on one schedule. Arrays are passed beside it, where autodiff can see them."""

    function: Callable[..., float]
    gradient_function: Callable[..., None] | None
    arguments: tuple[float, ...]
    is_trusted: bool
    blocks: Sequence[Block]
    num_nodes: int
    fill: float

    def forward(self, values: Array, gather: Array | None, layout: Layout) -> Array:
        return self._run(self.function, values, gather, layout, None)

    def check_gradient(self) -> Callable[..., None]:
        if self.gradient_function is None:
            name = self.function.__name__
            raise TypeError(
                f"the reducer {name} has no gradient, but its input requires one: add it with "
                f"@{name}.gradient, or detach the input"
            )
        return self.gradient_function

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
        work = Work(function, self.arguments, self.is_trusted, self._batches, *flat)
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
