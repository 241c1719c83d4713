"""The programs that are generated for common jobs, forward and backward, without running them."""

import numpy as np

from bucketing.reducing.kernel_calls import IndexArrays
from bucketing.reducing.messages import programs
from bucketing.reducing.messages.formula import Formula
from bucketing_kernels.cuda.generated.launches import launches_for
from bucketing_kernels.cuda.programs import Tuning
from bucketing_kernels.reducers.contract import Statistic
from bucketing_kernels.reducers.numpy_formulas import host_plan
from bucketing_kernels.reducers.numpy_target import NumpyTarget

from ..reducers.running import OnTarget


def statistics(*kinds):
    def step(graph, rows):
        graph.backward(graph.reduce(list(map(Statistic, kinds)), rows, rows[:, :4].copy()))

    return step


def softmax(graph, rows):
    graph.softmax_backward(graph.softmax(rows[:, :4].copy()))


def gated_sum(graph, rows):
    def apply(name, *arguments):
        return Formula.apply(name, arguments, rows.shape[1:], rows.dtype)

    key, query, value = (Formula.of(place, rows.copy()) for place in ("node", "source", "source"))
    message = apply("mul", apply("sigmoid", apply("add", key, query)), value)
    graph.gradients(graph.run(programs.folds(message, [Statistic("sum")])[0], message))


JOBS = {
    "weighted sum": statistics("sum"),
    "weighted mean, min, max, std": statistics("mean", "min", "max", "std"),
    "softmax": softmax,
    "gated sum": gated_sum,
}


class Planning(NumpyTarget):
    def __init__(self):
        self.programs = []

    def evaluate(self, call):
        self.programs.append(launches_for(host_plan(call), True, Tuning()).program)
        return super().evaluate(call)


def programs_of(job, dtype="float32", index_dtype="int32"):
    """For 64 features in four heads."""
    target, ids = Planning(), np.arange(3)
    graph = OnTarget(target, ids, 3, ids, 3)
    graph.index_arrays = IndexArrays(*(array.astype(index_dtype) for array in graph.index_arrays))
    JOBS[job](graph, np.ones((3, 64), dtype))
    return target.programs
