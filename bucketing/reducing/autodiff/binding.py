"""What a library's binding offers, and the binding of NumPy and CuPy, which have no gradients."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from bucketing_kernels.reducers.capturing import captured_values
from bucketing_kernels.reducers.contract import Loop

from ...arrays.protocols import Array
from ...backends import run_on_target
from ..kernel_calls import (
    EVALUATE,
    RUN_LOOP,
    Arrays,
    Evaluation,
    IndexArrays,
    KernelCall,
    run_kernel,
)


class UserLoop(NamedTuple):
    function: Callable[..., float]
    gradient: Callable[..., None] | None
    arguments: tuple[float, ...]

    @property
    def forward(self) -> Loop:
        return Loop(self.function, self.arguments)

    def backward(self) -> Loop:
        """Raises `TypeError` if the reducer has no gradient."""
        if self.gradient is None:
            name = self.function.__name__
            raise TypeError(
                f"the reducer {name} has no gradient, but its input requires one: add it with "
                f"@{name}.gradient, or detach the input"
            )
        return Loop(self.gradient, self.arguments)

    def captured(self) -> Hashable:
        """All that the gradient reads, besides the messages."""
        numbers = tuple(getattr(each, "tobytes", each.__repr__)() for each in self.arguments)
        return captured_values(self.backward().function), numbers

    def changed_error(self) -> RuntimeError:
        """For a backward pass that finds other `captured` values than its forward pass did."""
        return RuntimeError(
            f"a value that the gradient of {self.function.__name__} reads has changed since the "
            "forward pass: change it after the backward pass, or pass it by with_arguments"
        )


class Binding:
    def call(self, kernel: KernelCall, arrays: Arrays, *settings: Any) -> list[Array]:
        return run_kernel(kernel, arrays, settings)

    def is_tracing(self, ids: Array) -> bool:
        """Whether a program is being recorded that must hold for other ids too."""
        return False

    def guard(self, ids: Array, limit: int, name: str) -> tuple[Array, Array | None]:
        """Where a kernel could not raise: ids that are in range, and whether the given ones are."""
        return ids, None

    def evaluate(
        self, evaluation: Evaluation, index_arrays: IndexArrays, operands: Sequence[Array]
    ) -> list[Array]:
        """The outputs of a program, which the library can differentiate if it has gradients."""
        return self.call(EVALUATE, [*index_arrays, *operands], *evaluation, False)

    def run_loop(
        self, loop: UserLoop, values: Array, index_arrays: IndexArrays, num_nodes: int, fill: float
    ) -> Array:
        """Values are `(rows, features)`, in float32 or float64."""
        return run_on_target(
            RUN_LOOP.run, [values, *index_arrays], (loop.forward, num_nodes, fill)
        )[0]


PLAIN = Binding()
