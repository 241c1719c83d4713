"""The binding for torch: operators for the shipped reducers, and autograd for a user's loop."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...arrays.protocols import Array
from ...arrays.untraced import outside_torch_compile
from ...backends import run_on_target
from ..kernel_calls import EVALUATE, RUN_LOOP_GRADIENT, Arrays, Evaluation, IndexArrays, KernelCall
from . import released_operators, torch_gradients
from .binding import PLAIN, Binding, UserLoop
from .torch_operators import call, is_transformed, operator_of

released_operators.register()

REMEDY = "use a shipped reducer, or a torch function on the mailbox"


class TorchBinding(Binding):
    def call(self, kernel: KernelCall, arrays: Arrays, *settings: Any) -> list[Array]:
        _refuse_jit_trace()
        return call(kernel, arrays, *settings)

    def is_tracing(self, ids: Array) -> bool:
        if torch.compiler.is_dynamo_compiling():  # It breaks its graph where it has to.
            # In torch 2.11, Dynamo takes `is_exporting()` to be always true.
            return bool(torch.compiler._is_exporting_flag)
        proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
        return bool(torch.jit.is_tracing() or (proxies and proxies.get_proxy_mode() is not None))

    def evaluate(
        self, evaluation: Evaluation, index_arrays: IndexArrays, operands: Sequence[Array]
    ) -> list[Array]:
        _refuse_jit_trace()
        if (
            not torch.compiler.is_compiling()
        ):  # Going straight to the derivatives spares a dispatch.
            return torch_gradients.evaluate(evaluation, index_arrays, operands)
        program, numbers, shape, *counts = evaluation
        arrays = [*index_arrays, *operands]
        return list(
            operator_of(EVALUATE)(arrays, program, list(numbers), list(shape), *counts, False)
        )

    @outside_torch_compile
    def run_loop(
        self, loop: UserLoop, values: Array, index_arrays: IndexArrays, num_nodes: int, fill: float
    ) -> Array:
        name = loop.function.__name__
        if self.is_tracing(values):
            raise RuntimeError(f"a trace would keep the result of {name} as a constant: {REMEDY}")
        if is_transformed() or torch_gradients.has_tangent([values]):
            raise TypeError(f"{name} does not work under torch.func or in forward mode: {REMEDY}")
        if not torch_gradients.is_differentiated([values]):
            return PLAIN.run_loop(loop, values, index_arrays, num_nodes, fill)
        result: Array = _RunLoop.apply(loop, num_nodes, fill, values, *index_arrays)
        return result


def _refuse_jit_trace() -> None:
    if torch.jit.is_tracing():
        raise RuntimeError(
            "torch.jit.trace would keep this graph's size, and cannot record our kernels: use "
            "torch.compile or torch.export"
        )


class _RunLoop(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, loop: UserLoop, num_nodes: int, fill: float, values: Tensor, *ids: Tensor
    ) -> Tensor:
        context.loop, context.captured = loop, loop.captured()
        context.save_for_backward(values, *ids)
        return PLAIN.run_loop(loop, values, IndexArrays(*ids), num_nodes, fill)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        loop, (values, *ids) = context.loop, context.saved_tensors
        name = loop.function.__name__
        if torch.is_grad_enabled():
            raise TypeError(f"{name} has no second derivative, which create_graph asks: {REMEDY}")
        if loop.captured() != context.captured:
            raise loop.changed_error()
        arrays = [upstream, values, *ids]
        (gradient,) = run_on_target(RUN_LOOP_GRADIENT.run, arrays, (loop.backward(),))
        return None, None, None, gradient, *[None] * len(ids)


TORCH_BINDING = TorchBinding()
