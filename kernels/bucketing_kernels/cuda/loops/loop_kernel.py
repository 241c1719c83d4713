"""A user's loop as a Numba CUDA kernel, fused with the gather.

One thread has one row and one feature. Rows are in order of degree, so a warp's loops have one
length, and features vary fastest, so its accesses coalesce. Each thread copies its messages into
a column of global scratch, where the function may reorder them.

numba-cuda drops an exception and just ends the thread. So a thread raises a flag before it calls
the function and clears it afterwards, and a flag that is still up marks a fault.
"""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numba.cuda.core import errors, ir, rewrites
from numba.cuda.extending import overload
from numpy.typing import NDArray

from ...reducers.capturing import Function, compile_with_helpers
from ...reducers.semantics import rewriting
from ...reducers.semantics.replacements import REPLACEMENTS
from .checked_messages import checked
from .min_and_max import replace_min_and_max
from .remainders import REMAINDERS

rewriting.register(
    rewriting.Compiler(ir, errors, rewrites, functools.partial(overload, strict=False)),
    REPLACEMENTS | REMAINDERS,
)


class LoopBatch(NamedTuple):
    """The rows and features of one launch. Their messages fit in the scratch."""

    first_row: int
    stop_row: int
    first_feature: int
    features: int


def _device_function(function: Function) -> Any:
    replace_min_and_max(function.__globals__)
    return cuda.jit(rewriting.mark(function), device=True)


@functools.lru_cache(maxsize=256)
def loop_kernel(source: Function, is_gradient: bool, _captured: Hashable) -> tuple[Any, list[Any]]:
    """A dispatcher, which compiles once it is given arguments, and the user's functions in it."""
    function, own_functions = compile_with_helpers(source, _device_function)

    def run_rows(
        nodes: NDArray[np.integer[Any]],
        starts: NDArray[np.integer[Any]],
        edges: NDArray[np.integer[Any]],
        sources: NDArray[np.integer[Any]],
        values: NDArray[np.floating[Any]],
        upstream: NDArray[np.floating[Any]],
        out: NDArray[np.floating[Any]],
        scratch: NDArray[np.floating[Any]],
        flags: NDArray[np.int32],
        num_nodes: int,
        batch: tuple[int, int, int, int],
        arguments: tuple[float, ...],
    ) -> None:
        first_row, stop_row, first_feature, columns = batch
        item = cuda.grid(1)
        row, column = first_row + item // columns, item % columns
        if row >= stop_row:
            return
        node, start, feature = nodes[row], starts[row], first_feature + column
        if 0 <= node < num_nodes:
            degree = starts[row + 1] - start
            begin = (start - starts[first_row]) * columns + column
            end = begin + (degree - 1) * columns + 1
            messages = scratch[0, begin:end:columns]
            for message in range(degree):
                messages[message] = values[sources[start + message], feature]

            flags[row, feature] = 1
            if is_gradient:
                slopes = scratch[1, begin:end:columns]
                for message in range(degree):
                    slopes[message] = 0
                function(checked(messages), checked(slopes), *arguments[1:])
                for message in range(degree):
                    if slopes[message] != 0:
                        gradient = slopes[message] * upstream[node, feature]
                        out[edges[start + message], feature] = gradient
            else:
                out[node, feature] = function(checked(messages), *arguments[1:])
        flags[row, feature] = 0

    return cuda.jit(run_rows), own_functions
