"""The binding for torch: operators for the shipped reducers, and autograd for a user's loop."""

import sys
from typing import Any

import torch
from torch import Tensor

from bucketing_kernels.reducers.contract import Layout

from ...arrays.protocols import Array
from ...arrays.untraced import outside_torch_compile
from ...backends import run_on_target
from ..kernel_calls import REDUCE, RUN_LOOP_GRADIENT, SOFTMAX, Arrays, KernelCall, Wiring
from . import torch_gradients
from .binding import PLAIN, Binding, Reduction, UserLoop
from .torch_operators import call, is_transformed, operator_of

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

    def reduce(
        self, reduction: Reduction, values: Array, weights: Array | None, wiring: Wiring
    ) -> list[Array]:
        _refuse_jit_trace()
        num_nodes, kinds, settings, fill = reduction
        # Outside a compiler, going straight to the derivatives spares one dispatch.
        run = operator_of(REDUCE) if torch.compiler.is_compiling() else torch_gradients.reduce
        outputs = run([values, weights, *wiring], num_nodes, kinds, list(settings), fill, False)
        return list(outputs[: len(settings)])

    def softmax(self, scores: Array, layout: Layout[Array]) -> Array:
        _refuse_jit_trace()
        run = operator_of(SOFTMAX) if torch.compiler.is_compiling() else torch_gradients.softmax
        shares: Array = run([scores, *layout])[0]
        return shares

    @outside_torch_compile
    def run_loop(
        self, loop: UserLoop, values: Array, wiring: Wiring, num_nodes: int, fill: float
    ) -> Array:
        name = loop.function.__name__
        if self.is_tracing(values):
            raise RuntimeError(f"a trace would keep the result of {name} as a constant: {REMEDY}")
        if is_transformed() or torch_gradients.has_tangent([values]):
            raise TypeError(f"{name} does not work under torch.func or in forward mode: {REMEDY}")
        if not torch_gradients.is_differentiated([values]):
            return PLAIN.run_loop(loop, values, wiring, num_nodes, fill)
        result: Array = _RunLoop.apply(loop, num_nodes, fill, values, *wiring)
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
        context: Any, loop: UserLoop, num_nodes: int, fill: float, values: Tensor, *wires: Tensor
    ) -> Tensor:
        context.loop, context.captured = loop, loop.captured()
        context.save_for_backward(values, *wires)
        return PLAIN.run_loop(loop, values, Wiring(*wires), num_nodes, fill)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        loop, (values, *wires) = context.loop, context.saved_tensors
        name = loop.function.__name__
        if torch.is_grad_enabled():
            raise TypeError(f"{name} has no second derivative, which create_graph asks: {REMEDY}")
        if loop.captured() != context.captured:
            raise loop.changed_error()
        arrays = [upstream, values, *wires]
        (gradient,) = run_on_target(RUN_LOOP_GRADIENT.run, arrays, (loop.backward(),))
        return None, None, None, gradient, *[None] * len(wires)


TORCH_BINDING = TorchBinding()
