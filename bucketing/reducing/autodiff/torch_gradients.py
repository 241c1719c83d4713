"""The derivatives of an evaluation in torch, of any order and in both modes.

Each is made of further evaluations, which are differentiated in the same way.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.weak import WeakIdKeyDictionary

from bucketing_kernels.formulas.program import parse

from ..kernel_calls import EVALUATE, INDEX_ARRAYS, Arrays, Evaluation, IndexArrays, KernelCall
from .gradients import Differentiation, OperandSpec
from .torch_operators import LIBRARY, call, call_for_each, is_forward_mode_nested, is_transformed

is_batch_of_gradients = torch._C._functorch.is_legacy_batchedtensor
"""As `is_grads_batched` makes them, with an older vmap that knows no outside operators."""


def has_tangent(tensors: Arrays) -> bool:
    if forward_ad._current_level < 0:
        return False
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


def is_differentiated(tensors: Arrays) -> bool:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return True
    return is_transformed() or has_tangent(tensors)


def evaluate(
    evaluation: Evaluation, index_arrays: Arrays, operands: Arrays, saves: bool = False
) -> list[Tensor]:
    """The operator `EVALUATE`, with derivatives."""
    if any(map(is_batch_of_gradients, operands)):
        return _evaluate_each_gradient(evaluation, index_arrays, operands)
    if not is_differentiated(operands):
        return call(EVALUATE, [*index_arrays, *operands], *evaluation, saves)
    if is_forward_mode_nested():
        raise TypeError(
            "a reducer has no forward derivative of a forward derivative: make one of the two "
            "a reverse one, as torch.func.hessian does"
        )
    function = _EvaluateUnderTransform if is_transformed() else _Evaluate
    outputs = function.apply(_Settings(evaluation), *index_arrays, *operands)
    return list(outputs if saves else outputs[: parse(evaluation.program, True).asked])


def _evaluate_each_gradient(
    evaluation: Evaluation, index_arrays: Arrays, operands: Arrays
) -> list[Tensor]:
    levels = torch._C._vmapmode_increment_nesting()
    torch._C._vmapmode_decrement_nesting()
    for level in reversed(range(1, levels)):
        # An operand that is not batched at this level gets an axis of no members.
        batches = [torch._remove_batch_dim(operand, level, 0, 0) for operand in operands]
        if count := max(map(len, batches)):
            break
    axes = [0 if len(batch) else None for batch in batches]
    arrays = [batch if len(batch) else each for batch, each in zip(batches, operands, strict=True)]
    results = call_for_each(
        lambda each: evaluate(evaluation, index_arrays, each), count, axes, arrays
    )
    return [torch._add_batch_dim(result, 0, level) for result in results]


class _Settings:
    """`torch.func` would take a tuple apart."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation


_layouts_by_source = WeakIdKeyDictionary()


def _call_once(kernel: KernelCall, by_node: Arrays, *counts: int) -> list[Tensor]:
    """Every backward pass over the same edges shares their layout by source. It lives as long as
    autograd keeps the sources. A compiler merges equal calls by itself."""
    sources = by_node[-1]
    if type(sources) is not Tensor or is_transformed() or torch._C._len_torch_dispatch_stack():
        return call(kernel, by_node, *counts)
    known = _layouts_by_source.setdefault(sources, {})
    if counts not in known:
        known[counts] = call(kernel, by_node, *counts)
    layout: list[Tensor] = known[counts]
    return layout


def _save(context: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
    settings, *arrays = inputs
    operands = arrays[INDEX_ARRAYS:]
    specs = [OperandSpec(operand.shape, operand.dtype) for operand in operands]
    # Under a transform, an operand does not show that an outer one differentiates it.
    wanted = [
        at
        for at, operand in enumerate(operands)
        if operand.requires_grad or (is_transformed() and operand.is_floating_point())
    ]
    context.derivatives = Differentiation(settings.evaluation, specs, wanted, evaluate, _call_once)
    differentiable = context.derivatives.program.differentiable
    if len(differentiable) < len(outputs):
        constants = [output for at, output in enumerate(outputs) if at not in differentiable]
        context.mark_non_differentiable(*constants)
    context.set_materialize_grads(False)
    saved = context.derivatives.to_save([*operands, *outputs])
    context.save_for_backward(*arrays[:INDEX_ARRAYS], *saved)
    if forward_ad._current_level >= 0:
        context.save_for_forward(*arrays, *outputs)


class _Evaluate(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Tensor, ...]:
        outputs = _EvaluateUnderTransform.forward(*inputs)
        _save(context, inputs, outputs)
        return outputs

    @staticmethod
    def backward(context: Any, *upstreams: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, derivatives = context.saved_tensors, context.derivatives
        index_arrays, is_needed = IndexArrays(*saved[:INDEX_ARRAYS]), context.needs_input_grad
        derivatives = derivatives.only(is_needed[1 + INDEX_ARRAYS :])
        gradients = derivatives.backward(index_arrays, saved[INDEX_ARRAYS:], upstreams)
        for at, *_ in derivatives.wanted:  # A caller of `autograd.grad` expects zeros.
            if gradients[at] is None and any(upstream is not None for upstream in upstreams):
                shape, dtype = derivatives.specs[at]
                gradients[at] = torch.zeros(shape, dtype=dtype, device=saved[0].device)
        return None, *[None] * INDEX_ARRAYS, *gradients

    @staticmethod
    def jvp(context: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, derivatives = context.saved_tensors, context.derivatives
        index_arrays, tables = IndexArrays(*saved[:INDEX_ARRAYS]), saved[INDEX_ARRAYS:]
        results = derivatives.forward(index_arrays, tables, tangents[1 + INDEX_ARRAYS :])
        for at in derivatives.program.differentiable:
            if results[at] is None:
                results[at] = torch.zeros_like(tables[len(derivatives.specs) + at])
        return tuple(results)


class _EvaluateUnderTransform(_Evaluate):
    """In the form that `torch.func` needs, which takes torch longer to call."""

    @staticmethod
    def forward(*inputs: Any) -> tuple[Tensor, ...]:
        return tuple(call(EVALUATE, inputs[1:], *inputs[0].evaluation, True))

    setup_context = staticmethod(_save)

    @staticmethod
    def vmap(batch: Any, axes: Any, settings: _Settings, *arrays: Any) -> tuple[Any, Any]:
        def of_member(member: Arrays) -> list[Tensor]:
            return evaluate(settings.evaluation, member[:INDEX_ARRAYS], member[INDEX_ARRAYS:], True)

        results = call_for_each(of_member, batch.batch_size, axes[1:], arrays)
        return tuple(results), (0,) * len(results)


def _evaluate_as_operator(arrays: Arrays, *settings: Any) -> list[Tensor]:
    evaluation, saves = Evaluation(*settings[:-1]), settings[-1]
    return evaluate(evaluation, arrays[:INDEX_ARRAYS], arrays[INDEX_ARRAYS:], saves)


# torch asks for it on every call, which takes longer than a small graph does.
_forward = _EvaluateUnderTransform.forward
vars(_forward)["__signature__"] = inspect.signature(_forward)

DERIVATIVE_KEYS = ("Autograd", "FuncTorchDynamicLayerFrontMode")
# A compiled or exported program holds the bare operator, and needs the same derivatives.
for _key in DERIVATIVE_KEYS:
    LIBRARY.impl(EVALUATE.name, _evaluate_as_operator, _key)
