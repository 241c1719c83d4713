"""The derivatives of one evaluation as further evaluations, in any library that has gradients."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from array_api_compat import array_namespace, device

from bucketing_kernels.formulas import derivatives
from bucketing_kernels.formulas.derivatives import Pass, Wanted
from bucketing_kernels.formulas.program import parse, working_dtype

from ...arrays.libraries import name_of
from ...arrays.protocols import Array
from ..kernel_calls import LAY_OUT_BY_SOURCE, Arrays, Evaluation, IndexArrays, to_one_node


class OperandSpec(NamedTuple):
    shape: Sequence[int]
    dtype: object


class Differentiation:
    """`evaluate` and `call` are those of the library's binding. The *tables* that the methods take
    are the operands, and then the outputs with the saved ones."""

    def __init__(
        self,
        evaluation: Evaluation,
        specs: Sequence[OperandSpec],
        wanted: Iterable[int],
        evaluate: Callable[[Evaluation, IndexArrays, Arrays], list[Array]],
        call: Callable[..., list[Array]],
    ) -> None:
        self.evaluation, self.specs, self.evaluate, self.call = evaluation, specs, evaluate, call
        self.program = parse(evaluation.program, True)
        self.wanted = tuple([self._wanted(operand) for operand in wanted])

    def _wanted(self, operand: int) -> Wanted:
        (_, *shape), dtype = self.specs[operand]
        place, kept_axes = self.program.places[operand], ""
        if place == "edge":
            kept_axes = "".join(["0" if size == 1 else "1" for size in shape])
        # What is still to be summed is not rounded yet.
        is_final = place != "shared" and shape == list(self.evaluation.shape)
        name = name_of(dtype)
        return Wanted(operand, kept_axes, name if is_final else working_dtype(name))

    def only(self, is_needed: Sequence[bool]) -> "Differentiation":
        """The same for fewer gradients."""
        wanted = [operand for operand, *_ in self.wanted if is_needed[operand]]
        if len(wanted) == len(self.wanted):
            return self
        return Differentiation(self.evaluation, self.specs, wanted, self.evaluate, self.call)

    def to_save(self, tables: Arrays) -> list[Array | None]:
        """Those that a backward pass may read."""
        read = derivatives.tables_read(self.program, self.wanted)
        return [table if at in read else None for at, table in enumerate(tables)]

    def backward(self, index_arrays: IndexArrays, tables: Arrays, upstreams: Arrays) -> list[Any]:
        """The gradient of each wanted operand, perhaps in a wider type. It is `None` for the
        others, and where it is zero by its formula."""
        changed = [at for at in self.program.differentiable if at < len(upstreams)]
        changed = [at for at in changed if upstreams[at] is not None]
        arrays, gradients = [*tables, *upstreams], [None] * len(self.specs)
        for each in derivatives.backward(self.program, tuple(changed), self.wanted):
            if each.side == "source":
                index_arrays = self._with_layout_by_source(index_arrays)
            for operand, gradient in self._run(each, index_arrays, arrays):
                gradients[operand] = self._fitted(gradient, operand, index_arrays)
        return gradients

    def forward(
        self, index_arrays: IndexArrays, tables: Arrays, tangents: Arrays
    ) -> list[Array | None]:
        """The tangent of each output, or `None` where it is zero by its formula."""
        changed = tuple(at for at, tangent in enumerate(tangents) if tangent is not None)
        results: list[Array | None] = [None] * len(self.program.outputs)
        for each in derivatives.forward(self.program, changed):
            for output, tangent in self._run(each, index_arrays, [*tables, *tangents]):
                results[output] = tangent
        return results

    def _run(
        self, derived: Pass, index_arrays: IndexArrays, arrays: Arrays
    ) -> Iterable[tuple[int, Array]]:
        (text, operands, numbers), original = derived.program, self.evaluation
        evaluation = Evaluation(text, [original.numbers[at] for at in numbers], *original[2:5], 0.0)
        results = self.evaluate(evaluation, index_arrays, [arrays[at] for at in operands])
        return zip(derived.gives, results, strict=True)

    def _with_layout_by_source(self, index_arrays: IndexArrays) -> IndexArrays:
        if index_arrays.receivers is not None:
            return index_arrays
        by_node, counts = index_arrays[:4], (self.evaluation.num_sources, self.evaluation.num_nodes)
        return IndexArrays(*by_node, *self.call(LAY_OUT_BY_SOURCE, by_node, *counts))

    def _fitted(self, gradient: Any, operand: int, index_arrays: IndexArrays) -> Any:
        """Summed over the axes along which the operand was broadcast."""
        shape = tuple(self.specs[operand].shape)
        if self.program.places[operand] == "shared":
            gradient = self._sum_of_rows(gradient, index_arrays.edges)
        if gradient.shape == shape:
            return gradient
        axes = [axis for axis in range(1, gradient.ndim) if axis >= len(shape) or shape[axis] == 1]
        return gradient.sum(tuple(axes)).reshape(shape)

    def _sum_of_rows(self, table: Array, ids: Array) -> Array:
        """As one node's fold. The bits of the library's own sum would depend on its threads."""
        xp = array_namespace(table)
        slots = xp.arange(table.shape[0] + 1, dtype=ids.dtype, device=device(table))
        program = f"edge -> node:sum:0:{name_of(table.dtype)}"
        evaluation = Evaluation(program, [], table.shape[1:], 1, 0, 0.0)
        return self.evaluate(evaluation, to_one_node(slots, xp.concat), [table])[0]
