"""Both passes of a program on any target that takes NumPy arrays, as a binding would run them."""

import numpy as np

from bucketing.reducing.autodiff.gradients import Differentiation, OperandSpec
from bucketing.reducing.kernel_calls import (
    EVALUATE,
    LAY_OUT_BY_SOURCE,
    SOURCES,
    Evaluation,
    IndexArrays,
)
from bucketing.reducing.messages import programs
from bucketing.reducing.messages.formula import Formula
from bucketing_kernels.formulas.program import parse


def share_small_kernels(monkeypatch):
    monkeypatch.setattr("bucketing_kernels.jit.threads.POOL_GRAIN", 2000)
    monkeypatch.setattr("bucketing_kernels.jit.threads.TEAM_GRAIN", 2000)
    monkeypatch.setattr("bucketing_kernels.llvm.loops.SHARE_VALUES", 3000)


class OnTarget:
    """One graph. Each forward pass that saves is remembered for one backward pass, last first."""

    def __init__(self, target, index, num_nodes, gather=None, num_sources=0):
        self.target, self.num_nodes, self.num_sources = target, num_nodes, num_sources
        arrays = list(target.lay_out(index, num_nodes))
        if gather is not None:
            arrays += self.call(SOURCES, [gather, *arrays], num_sources)
            arrays += self.call(LAY_OUT_BY_SOURCE, arrays, num_sources, num_nodes)
        self.index_arrays, self.passes = IndexArrays(*arrays), []

    def call(self, kernel, arrays, *settings):
        return kernel.run(self.target, arrays, *settings)

    def evaluate(self, evaluation, index_arrays, operands, saves=False):
        return self.call(EVALUATE, [*index_arrays, *operands], *evaluation, saves)

    def run(self, program, formula, numbers=(), fill=0.0, saves=True):
        operands, counts = formula.operands, (self.num_nodes, self.num_sources)
        evaluation = Evaluation(program, numbers or formula.numbers, formula.shape, *counts, fill)
        outputs = self.evaluate(evaluation, self.index_arrays, operands, saves)
        if saves:
            specs = [OperandSpec(operand.shape, operand.dtype) for operand in operands]
            wanted = range(len(specs))
            derivatives = Differentiation(evaluation, specs, wanted, self.evaluate, self.call)
            self.passes.append((derivatives, derivatives.to_save([*operands, *outputs])))
        return outputs[: parse(program, saves).asked]

    def gradients(self, upstreams):
        derivatives, saved = self.passes.pop()
        return derivatives.backward(self.index_arrays, saved, upstreams)

    def reduce(self, statistics, values, weights=None, fill=0.0, saves=True):
        """Values are `(rows, features)`, and weights `(edges, heads)`."""
        heads, self.features = 1 if weights is None else weights.shape[1], values.shape[1]
        self.shape = (heads, self.features // heads)
        place = "edge" if self.index_arrays.sources is None else "source"
        formula = Formula.of(place, values.reshape(len(values), *self.shape))
        formula = formula if weights is None else formula.times(weights, values.dtype)
        program, numbers = programs.folds(formula, statistics)
        results = self.run(program, formula, numbers, fill, saves)
        return [result.reshape(len(result), self.features) for result in results]

    def backward(self, upstreams):
        """The gradients of the last `reduce`: of its values, and of its weights if it had any."""
        by_head = [upstream.reshape(len(upstream), *self.shape) for upstream in upstreams]
        of_values, *of_weights = self.gradients(by_head)
        return of_values.reshape(len(of_values), self.features), *of_weights

    def softmax(self, scores):
        shares = programs.softmax(Formula.of("edge", scores), self.run)
        return self.run(programs.by_edge(shares), shares)[0]

    def softmax_backward(self, upstream):
        directly, _, of_totals = self.gradients([upstream])
        return np.add(directly, *self.gradients([None, of_totals]))
