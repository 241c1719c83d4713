"""A reducer as a Numba CUDA kernel, fused with the gather.

One thread has one node and one feature. Rows are in order of degree, so a warp's loops have one
length, and features vary fastest, so its accesses coalesce. Each thread copies its messages into
a column of global scratch, where the function may reorder them.

numba-cuda drops an exception and just ends the thread. So a thread raises a flag before it calls
the function and clears it afterwards, and a flag that is still up marks a fault.
"""

import functools
import math
import warnings
from typing import Any, Protocol

import numpy as np

from ..ordering import Array
from .work import CompileError, FaultError, Work, captured_values, compile_with_helpers

REMEDY = "pip install 'numba-cuda[cu13]' 'numpy<2.5', with cu12 if nvidia-smi shows CUDA 12"
if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
    raise ImportError(f"reducers on a GPU need numba-cuda, which needs an older NumPy: {REMEDY}")
try:
    import numba_cuda  # noqa: F401  Numba's own, retired, CUDA target has the same name.
    from numba import cuda
except ImportError as error:
    raise ImportError(f"reducers on a GPU need numba-cuda: {REMEDY}") from error

if cuda.config.ENABLE_CUDASIM:

    def checked(array: Array) -> Array:
        return array  # The simulator's arrays check their bounds.
else:
    from ..cuda.loops.checked_messages import checked

THREADS = 128
SCRATCH_BYTES = 1 << 28

# A hub's batch is small by nature.
warnings.filterwarnings("ignore", r".*Grid size \d+ will likely result in GPU under-utilization")


class Memory(Protocol):
    """The caller's library, on the device and the stream of its arrays."""

    index: int
    stream: int

    def zeros(self, shape: tuple[int, ...], like: Array, dtype: str | None = None) -> Array: ...


def run(work: Work, memory: Memory) -> None:
    values, features = work.values, work.values.shape[1]
    is_gradient = work.upstream is not None
    captured = () if work.is_trusted else captured_values(work.function)
    kernel = make_kernel(work.function, is_gradient, work.gather is not None, captured)
    room = SCRATCH_BYTES // (values.itemsize * (1 + is_gradient))
    batches = work.batches(max(room // features, 1))
    # A hub that exceeds the budget takes a few features at a time.
    slots = [rows.stop_slot - rows.first_slot for rows in batches]
    widths = [min(max(room // count, 1), features) for count in slots]
    largest = max(count * width for count, width in zip(slots, widths, strict=True))
    scratch = memory.zeros((1 + is_gradient, largest), values)
    flags = memory.zeros((len(work.nodes), features), values, "uint8")

    # An absent array is stood in for by one of its type, which the kernel never reads.
    gather = work.edges if work.gather is None else work.gather
    upstream = work.out if work.upstream is None else work.upstream
    arrays = (values, gather, *work[6:10], upstream, work.out, scratch, flags)
    with cuda.gpus[memory.index]:
        views = [_view(array) for array in arrays]
        arguments = (0.0, *work.arguments)  # An empty tuple cannot be passed.
        try:
            kernel = kernel.specialize(*views, (0,) * 5, arguments)
        except Exception as error:  # Numba raises several unrelated types.
            raise CompileError(str(error)) from None
        stream = cuda.external_stream(memory.stream) if memory.stream else 0
        for rows, width in zip(batches, widths, strict=True):
            for first in range(0, features, width):
                columns = min(width, features - first)
                blocks = math.ceil((rows.stop - rows.first) * columns / THREADS)
                place = (rows.first, rows.stop, rows.first_slot, first, columns)
                kernel[blocks, THREADS, stream](*views, place, arguments)
    if not work.is_trusted and flags.any():  # Synchronizes.
        raise FaultError(*divmod(int(flags.argmax()), features))


def _view(array: Array) -> Any:
    """No wait is needed, since the kernel runs on the stream that made the array."""
    return array if isinstance(array, np.ndarray) else cuda.as_cuda_array(array, sync=False)


@functools.lru_cache(maxsize=256)
def make_kernel(source: Any, is_gradient: bool, has_gather: bool, _captured: Any = ()) -> Any:
    function = compile_with_helpers(source, functools.partial(cuda.jit, device=True))

    def reduce_rows(
        values: Array,
        gather: Array,
        nodes: Array,
        edges: Array,
        starts: Array,
        lengths: Array,
        upstream: Array,
        out: Array,
        scratch: Array,
        flags: Array,
        place: tuple[int, int, int, int, int],
        arguments: tuple[float, ...],
    ) -> None:
        first_row, stop_row, first_slot, first_feature, columns = place
        item = cuda.grid(1)
        row, column = first_row + item // columns, item % columns
        if row >= stop_row or nodes[row] < 0:
            return
        node, start, degree, feature = nodes[row], starts[row], lengths[row], first_feature + column
        begin = (start - first_slot) * columns + column
        end = begin + (degree - 1) * columns + 1
        messages = scratch[0, begin:end:columns]
        for message in range(degree):
            source = edges[start + message]
            if has_gather:
                source = gather[source]
            messages[message] = values[source, feature] if 0 <= source < len(values) else math.nan

        flags[row, feature] = 1
        if is_gradient:
            slopes = scratch[1, begin:end:columns]
            for message in range(degree):
                slopes[message] = 0
            function(checked(messages), checked(slopes), *arguments[1:])
            for message in range(degree):
                if slopes[message] != 0:
                    out[edges[start + message], feature] = slopes[message] * upstream[node, feature]
        else:
            out[node, feature] = function(checked(messages), *arguments[1:])
        flags[row, feature] = 0

    return cuda.jit(reduce_rows)
