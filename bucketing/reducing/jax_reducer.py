"""A reducer under JAX's transformations. It runs on the CPU, as a callback."""

from typing import Any

import jax
import numpy as np

from bucketing_kernels.ordering import Array

from .layout import Layout
from .reducer_job import Job


def _on_host(method: Any, rows: int, values: Array, gather: Array | None, *others: Any) -> Array:
    def call(*arguments: Any) -> Array:
        values, gather, *others = jax.tree.map(np.asarray, arguments)
        if gather is not None:  # A traced index is unchecked, so a bad one reads a row of NaN.
            gather = np.where((gather < 0) | (gather >= len(values)), len(values), gather)
            values = np.concatenate([values, np.full((1, values.shape[1]), np.nan, values.dtype)])
        return method(values, gather, *others)

    result = jax.ShapeDtypeStruct((rows, values.shape[1]), values.dtype)
    return jax.pure_callback(call, result, values, gather, *others, vmap_method="sequential")


def apply(job: Job, values: Array, gather: Array | None, layout: Layout) -> Array:
    def reduce(*inputs: Any) -> Array:
        return _on_host(job.forward, job.num_nodes, *inputs)

    def backward(inputs: Any, upstream: Array) -> tuple[Array | None, ...]:
        job.check_gradient()
        values, gather, _ = inputs
        gradient = _on_host(
            job.backward, len(values if gather is None else gather), *inputs, upstream
        )
        if gather is not None:
            gradient = jax.numpy.zeros_like(values).at[gather].add(gradient)
        return gradient, None, None

    differentiable = jax.custom_vjp(reduce)
    differentiable.defvjp(lambda *inputs: (reduce(*inputs), inputs), backward)
    return differentiable(values, gather, layout)
