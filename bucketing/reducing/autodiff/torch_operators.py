"""The kernel calls as registered operators, which every tracer and transform of torch can see."""

from collections.abc import Sequence
from typing import Any

import torch

from ...arrays.versions import require_recent
from ..kernel_calls import OPERATORS, Arrays, KernelCall, run_kernel

require_recent(torch)

LIBRARY = torch.library.Library("bucketing", "DEF")
PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter, type(None)])


def operator_of(kernel: KernelCall) -> Any:
    return getattr(torch.ops.bucketing, kernel.name).default


def is_transformed() -> bool:
    """Whether a transform of `torch.func` is running."""
    return bool(torch._C._are_functorch_transforms_active())


def is_forward_mode_nested() -> bool:
    """torch would take the outer derivative of a custom function's `jvp` to be zero."""
    if not is_transformed():
        return False
    functorch = torch._C._functorch
    kinds = [interpreter.key() for interpreter in functorch.get_interpreter_stack()]
    return kinds.count(functorch.TransformType.Jvp) > 1


def is_watched(arrays: Arrays) -> bool:
    """Whether a transform, a mode or a subclass has to see what is done with these."""
    return bool(
        is_transformed()
        or torch._C._len_torch_dispatch_stack()
        or arrays[0].is_meta
        or not PLAIN_TYPES.issuperset(map(type, arrays))
        or torch._C._is_torch_function_mode_enabled()
    )


def call(kernel: KernelCall, arrays: Arrays, *settings: Any) -> list[Any]:
    """Without gradients. Where nothing is watching, it spares the dispatcher."""
    if torch.compiler.is_dynamo_compiling():
        return list(operator_of(kernel)(list(arrays), *settings))
    if is_watched(arrays):
        with torch._C._AutoDispatchBelowAutograd():
            return list(operator_of(kernel)(list(arrays), *settings))
    return run_kernel(kernel, arrays, settings)


def call_for_each(
    function: Any, count: int, axes: Sequence[int | None], arrays: Arrays
) -> list[torch.Tensor]:
    """What `vmap` asks for: `function` of each member of the batch, stacked along axis 0."""
    pairs = list(zip(arrays, axes, strict=True))
    members = (
        [array if axis is None else array.select(axis, member) for array, axis in pairs]
        for member in range(count)
    )
    return list(map(torch.stack, zip(*map(function, members), strict=True)))


def _register(kernel: KernelCall) -> None:
    def run(arrays: Arrays, *settings: Any) -> list[Any]:
        return run_kernel(kernel, arrays, settings)

    def fake(arrays: Arrays, *settings: Any) -> list[torch.Tensor]:
        return [
            arrays[0].new_empty(
                shape, dtype=getattr(torch, kind) if isinstance(kind, str) else kind
            )
            for shape, kind in kernel.specs(arrays, *settings)
        ]

    def batched(batch: Any, axes: Any, arrays: Arrays, *settings: Any) -> tuple[Any, Any]:
        operator = operator_of(kernel)
        array_axes = axes[0] or [None] * len(arrays)
        results = call_for_each(
            lambda member: operator(member, *settings), batch.batch_size, array_axes, arrays
        )
        return results, [0] * len(results)

    arguments = ", ".join(filter(None, ("Tensor?[] arrays", kernel.settings)))
    LIBRARY.define(f"{kernel.name}({arguments}) -> Tensor[]")
    LIBRARY.impl(kernel.name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"bucketing::{kernel.name}", fake, lib=LIBRARY)
    torch.library.register_vmap(f"bucketing::{kernel.name}", batched, lib=LIBRARY)


for _kernel in OPERATORS:
    _register(_kernel)
