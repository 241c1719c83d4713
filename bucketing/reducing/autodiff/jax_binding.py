"""The binding for JAX. In a trace, a kernel is a callback on the program's own buffers."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from numpy.typing import NDArray

from bucketing_kernels.cuda.device import external_stream, import_cupy
from bucketing_kernels.formulas.plan import numpy_dtype
from bucketing_kernels.formulas.program import parse
from bucketing_kernels.reducers.contract import Target

from ...arrays.libraries import as_cupy, is_on_cuda, restore, to_host
from ...arrays.protocols import Array
from ...arrays.versions import require_recent
from ..kernel_calls import (
    EVALUATE,
    RUN_LOOP,
    RUN_LOOP_GRADIENT,
    Arrays,
    Evaluation,
    IndexArrays,
    KernelCall,
    out_of_range,
    run_kernel,
)
from .binding import Binding, UserLoop
from .gradients import Differentiation, OperandSpec

require_recent(jax)

DLPACK_HOST = 1


class JaxBinding(Binding):
    def call(self, kernel: KernelCall, arrays: Arrays, *settings: Any) -> list[Array]:
        return _call(kernel, arrays, *settings)

    def is_tracing(self, ids: Array) -> bool:
        return isinstance(ids, jax.core.Tracer)

    def guard(self, ids: Array, limit: int, name: str) -> tuple[Array, Array | None]:
        if self.is_tracing(ids):
            is_inside = (ids >= 0) & (ids < limit)
            return jnp.where(is_inside, ids, 0), is_inside.all()
        if is_on_cuda(ids):  # A device assertion would end JAX's use of the GPU.
            on_device: Any = as_cupy(ids)
            with on_device.device:
                if ((on_device < 0) | (on_device >= limit)).any():  # Synchronizes.
                    raise out_of_range(name, on_device, limit, "the number of its nodes")
        return ids, None

    def evaluate(
        self, evaluation: Evaluation, index_arrays: IndexArrays, operands: Sequence[Array]
    ) -> list[Array]:
        hashable = evaluation._replace(numbers=tuple(evaluation.numbers))
        specs = tuple(OperandSpec(operand.shape, operand.dtype) for operand in operands)
        return list(_differentiable(hashable, specs, index_arrays, list(operands)))

    def run_loop(
        self, loop: UserLoop, values: Array, index_arrays: IndexArrays, num_nodes: int, fill: float
    ) -> Array:
        result: Array = _run_loop(loop, num_nodes, fill, values, index_arrays)
        return result


def _call(kernel: KernelCall, arrays: Arrays, *settings: Any) -> list[Array]:
    given = [array for array in arrays if isinstance(array, jax.Array)]
    if any(isinstance(array, jax.core.Tracer) for array in given):
        return _call_back(kernel, arrays, settings)
    with jax.ensure_compile_time_eval():  # What is known stays known, even inside jit.
        like = given[0] if given else jnp.zeros(0)
        if is_on_cuda(like):  # On JAX's stream, so that it reuses no memory too early.
            return _call_back(kernel, arrays, settings)
        views = [None if array is None else np.asarray(array) for array in arrays]
        return restore(run_kernel(kernel, views, settings), like)


def _call_back(kernel: KernelCall, arrays: Arrays, settings: tuple[Any, ...]) -> list[Array]:
    from jax.experimental.buffer_callback import buffer_callback  # Older versions lack it.

    specs = [
        jax.ShapeDtypeStruct(shape, numpy_dtype(str(dtype)))
        for shape, dtype in kernel.specs(arrays, *settings)
    ]
    callback = _Callback(kernel, settings)
    return list(buffer_callback(callback, specs, vmap_method="sequential")(*arrays))


class _Callback:
    """Equal for equal work, so that JAX compiles it once."""

    def __init__(self, kernel: KernelCall, settings: tuple[Any, ...]) -> None:
        self.kernel, self.settings = kernel, settings

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Callback) and _same(
            (self.kernel, self.settings), (other.kernel, other.settings)
        )

    def __hash__(self) -> int:
        return hash(self.kernel.name)

    def __call__(self, context: Any, outputs: list[Any], *buffers: Any) -> None:
        kind, gpu = buffers[0].__dlpack_device__()
        if kind == DLPACK_HOST:
            self._run(np, outputs, buffers)
            return
        cupy = import_cupy()
        with cupy.cuda.Device(gpu), external_stream(context.stream):
            self._run(cupy, outputs, buffers)

    def _run(self, xp: Any, outputs: list[Any], buffers: tuple[Any, ...]) -> None:
        arrays = [None if buffer is None else xp.asarray(buffer) for buffer in buffers]
        results = run_kernel(self.kernel, arrays, self.settings)
        for output, result in zip(outputs, results, strict=True):
            xp.asarray(output)[...] = result


def _same(one: object, other: object) -> bool:
    """Unlike `==`, it takes a NaN for a NaN, and tells 0.0 from -0.0."""
    if one is other:
        return True
    if isinstance(one, float | np.floating):
        return repr(one) == repr(other)
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return len(one) == len(other) and all(map(_same, one, other))
    # A user's loop may have an array among its arguments.
    return type(one) is type(other) and not isinstance(one, np.ndarray) and one == other


def _evaluate(
    evaluation: Evaluation, index_arrays: IndexArrays, operands: Arrays, saves: bool = False
) -> list[Array]:
    outputs: list[Any] = _call(
        EVALUATE, [*index_arrays, *map(_as_bits, operands)], *evaluation, saves
    )
    return [
        output.view(jnp.bfloat16) if output.dtype == np.uint16 else output for output in outputs
    ]


def _as_bits(array: Any) -> Any:
    """No protocol for buffers has bfloat16."""
    return array.view(np.uint16) if array.dtype == jnp.bfloat16 else array


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _differentiable(evaluation: Evaluation, specs: object, *arrays: Any) -> list[Array]:
    return _evaluate(evaluation, *arrays)


def _differentiation(
    evaluation: Evaluation, specs: Sequence[OperandSpec], wanted: Iterable[int]
) -> Differentiation:
    return Differentiation(evaluation, specs, wanted, _evaluate, _call)


def _evaluate_and_save(
    evaluation: Evaluation, specs: Sequence[OperandSpec], *primals: Any
) -> tuple[list[Array], Any]:
    # As the keys of a dictionary, they stay known when JAX traces what is saved.
    wanted = dict.fromkeys(at for at, operand in enumerate(primals[1]) if operand.perturbed)
    index_arrays, operands = custom_vjp_primal_tree_values(primals)
    outputs = _evaluate(evaluation, index_arrays, operands, True)
    saved = _differentiation(evaluation, specs, wanted).to_save([*operands, *outputs])
    return outputs[: parse(evaluation.program, True).asked], (index_arrays, saved, wanted)


def _backward(
    evaluation: Evaluation, specs: Sequence[OperandSpec], saved: Any, upstreams: Arrays
) -> tuple[None, list[Array | None]]:
    index_arrays, tables, wanted = saved
    upstreams = [None if isinstance(each, SymbolicZero) else each for each in upstreams]
    gradients = _differentiation(evaluation, specs, wanted).backward(
        index_arrays, tables, upstreams
    )
    pairs = zip(gradients, specs, strict=True)
    return None, [None if each is None else each.astype(spec.dtype) for each, spec in pairs]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _run_loop(
    loop: UserLoop, num_nodes: int, fill: float, values: Array, index_arrays: IndexArrays
) -> Array:
    return _call(RUN_LOOP, [values, *index_arrays], loop.forward, num_nodes, fill)[0]


def _fingerprint(loop: UserLoop) -> NDArray[np.int32]:
    """It is taken when a pass runs, which under `jit` is long after it was traced."""
    return np.array([hash(loop.captured())], np.int64).view(np.int32)


def _forward_with_fingerprint(
    target: Target[Array], arrays: Arrays, loop: UserLoop, num_nodes: int, fill: float
) -> list[Array]:
    results = RUN_LOOP.run(target, arrays, loop.forward, num_nodes, fill)
    return results + restore([_fingerprint(loop)], results[0])


def _backward_if_unchanged(target: Target[Array], arrays: Arrays, loop: UserLoop) -> list[Array]:
    if not np.array_equal(to_host(arrays[-1]), _fingerprint(loop)):
        raise loop.changed_error()
    return RUN_LOOP_GRADIENT.run(target, arrays[:-1], loop.backward())


LOOP_FORWARD = RUN_LOOP._replace(
    run=_forward_with_fingerprint, specs=lambda *inputs: [*RUN_LOOP.specs(*inputs), ((2,), "int32")]
)
LOOP_BACKWARD = RUN_LOOP_GRADIENT._replace(run=_backward_if_unchanged)


def _run_loop_and_save(
    loop: UserLoop, num_nodes: int, fill: float, values: Array, index_arrays: IndexArrays
) -> tuple[Array, Any]:
    loop.backward()  # Raises here, and not in a callback, if there is no gradient.
    result, fingerprint = _call(LOOP_FORWARD, [values, *index_arrays], loop, num_nodes, fill)
    return result, (values, *index_arrays, fingerprint)


def _run_loop_backward(
    loop: UserLoop, num_nodes: int, fill: float, saved: Any, upstream: Array
) -> tuple[Array, None]:
    return _call(LOOP_BACKWARD, [upstream, *saved], loop)[0], None


_differentiable.defvjp(_evaluate_and_save, _backward, symbolic_zeros=True)
_run_loop.defvjp(_run_loop_and_save, _run_loop_backward)

JAX_BINDING = JaxBinding()
