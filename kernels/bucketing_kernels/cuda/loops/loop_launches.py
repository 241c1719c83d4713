"""`Target.run_loop` and its gradient on a GPU.

A call waits once, to learn of faults, and once more if the messages need several batches.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import cuda

from ...ordering import INT32, INT64
from ...reducers.capturing import captured_values
from ...reducers.contract import CompileError, FaultError, Layout, Loop, Messages
from ...reducers.semantics.refusals import refuse_wrong_values
from ..arguments import FlagSearch
from ..device import DeviceArray
from ..programs import elements_program
from ..workspace import Workspace, float_dtype, id_dtype
from .loop_kernel import LoopBatch, loop_kernel

THREADS = 128
FEWEST_BLOCKS = 128  # numba-cuda warns of a smaller grid.
SCRATCH_BYTES = 1 << 28


def run_loop(
    space: Workspace,
    loop: Loop,
    messages: Messages[DeviceArray],
    num_nodes: int,
    fill: float,
    upstream: DeviceArray | None,
) -> DeviceArray:
    """The results or, with `upstream`, each message's gradient."""
    layout, sources, values, _ = messages
    slots, features, floats = len(sources), values.shape[1], float_dtype(values)
    out = space.allocate((num_nodes if upstream is None else slots, features), floats)
    with np.errstate(over="ignore"):
        space.fill(space.address(out), math.prod(out.shape), floats.type(fill))
    if 0 in (slots, features, num_nodes):
        return out

    tables = 1 if upstream is None else 2  # Messages, and their slopes.
    batches = list(_batches(space, layout, features, SCRATCH_BYTES // (tables * floats.itemsize)))
    scratch = space.allocate((tables, max(size for _, size in batches)), floats)
    flags = space.allocate((len(layout.nodes), features), INT32)
    # The forward pass never reads `upstream`, but needs an array of its type.
    tables_of_floats = (values, out if upstream is None else upstream, out, scratch)
    captured = captured_values(loop.function)
    dispatcher, own_functions = loop_kernel(loop.function, upstream is not None, captured)
    arguments = (0.0, *loop.arguments)  # An empty tuple cannot be passed.
    with cuda.gpus[space.device.index]:
        views = [_view(space, array, id_dtype(array)) for array in (*layout, sources)]
        views += [_view(space, array, floats) for array in tables_of_floats]
        views.append(_view(space, flags, INT32))
        try:
            kernel = dispatcher.specialize(*views, num_nodes, tuple(batches[0][0]), arguments)
        except Exception as error:  # Numba raises several unrelated types.
            raise CompileError(str(error)) from None
        refuse_wrong_values(own_functions)
        handle = space.device.stream()
        stream = cuda.external_stream(handle) if handle else 0
        for batch, _ in batches:
            threads = (batch.stop_row - batch.first_row) * batch.features
            blocks = max(-(-threads // THREADS), FEWEST_BLOCKS)
            kernel[blocks, THREADS, stream](*views, num_nodes, tuple(batch), arguments)
    _check_flags(space, flags)
    return out


def _batches(
    space: Workspace, layout: Layout[DeviceArray], features: int, room: int
) -> Iterator[tuple[LoopBatch, int]]:
    """Each with its number of messages, which is at most `room` or one feature of one row."""
    rows, slots = len(layout.nodes), len(layout.edges)
    if slots * features <= room:
        yield LoopBatch(0, rows, 0, features), slots * features
        return
    address, dtype = space.address(layout.starts), id_dtype(layout.starts)
    starts, first = space.device.read(address, rows + 1, dtype), 0  # Synchronizes.
    while first < rows:
        limit = dtype.type(min(int(starts[first]) + room // features, slots))
        stop = max(int(starts.searchsorted(limit, side="right")) - 1, first + 1)
        own_slots = int(starts[stop] - starts[first])
        width = min(max(room // max(own_slots, 1), 1), features)
        for feature in range(0, features, width):
            yield LoopBatch(first, stop, feature, min(width, features - feature)), own_slots * width
        first = stop


def _view(space: Workspace, array: DeviceArray, dtype: np.dtype[Any]) -> Any:
    """No wait is needed, since the kernel runs on the stream that made the array."""
    interface = {
        "version": 3,
        "shape": tuple(array.shape),
        "typestr": dtype.str,
        "data": (space.address(array), False),
    }
    return cuda.from_cuda_array_interface(interface, owner=array, sync=False)


def _check_flags(space: Workspace, flags: DeviceArray) -> None:
    """Raises `FaultError` for the first flag that is up."""
    count, first = math.prod(flags.shape), space.carve(first=8)["first"]
    space.fill(first, 1, np.int64(count))
    search = FlagSearch(space.address(flags), count, first)
    space.launch_over(count, elements_program(space.device.tuning), "find_first_flag", search)
    found = int(space.device.read(first, 1, INT64)[0])  # Synchronizes.
    if found < count:
        raise FaultError(*divmod(found, flags.shape[1]))
