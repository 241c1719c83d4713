"""A reducer in torch's autograd."""

from typing import Any

import torch

from bucketing_kernels.ordering import Array

from .layout import Layout
from .reducer_job import Job


class _Reduce(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, job: Job, values: Array, gather: Array | None, layout: Layout
    ) -> Array:
        context.job, context.layout = job, layout
        context.save_for_backward(values, gather)
        return job.forward(values, gather, layout)

    @staticmethod
    def backward(context: Any, upstream: Array) -> tuple[Array | None, ...]:
        if torch.is_grad_enabled():
            raise TypeError(
                "a reducer has no second derivative: with create_graph=True, "
                "use a torch function on the mailbox instead"
            )
        values, gather = context.saved_tensors
        gradient = context.job.backward(values, gather, context.layout, upstream)
        if gather is not None:
            gradient = torch.zeros_like(values).index_add_(0, gather, gradient)
        return None, gradient, None, None


def apply(job: Job, values: Array, gather: Array | None, layout: Layout) -> Array:
    job.check_gradient()
    return _Reduce.apply(job, values, gather, layout)
