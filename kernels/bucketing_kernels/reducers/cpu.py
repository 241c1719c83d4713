"""A reducer on CPU threads, fused with the gather.

A few nodes' messages are copied, transposed, into scratch memory that stays in cache. The function
then runs on one contiguous piece of it for each node and feature.
"""

import functools
from typing import Any

import numba
import numpy as np

from ..jit.compiling import borrow, i64, inlined, prefetch_range, u64
from ..jit.threads import run_tasks, task_count
from ..ordering import Array
from .transposing import PREFETCHED_FEATURES, TILE, load_slots, row_length
from .work import CompileError, FaultError, Rows, Work, captured_values, compile_with_helpers

MIN_TASK_VALUES = 1 << 16
TASKS_PER_SHARE = 4  # Hubs come last and cannot be split, so the rest is cut finely.
GROUP_VALUES = 1 << 12


def run(work: Work) -> None:
    values, features = work.values, work.values.shape[1]
    is_gradient = work.upstream is not None
    argument_types = tuple(map(numba.typeof, work.arguments))
    captured = () if work.is_trusted else captured_values(work.function)
    compiled = _kernel(
        work.function, work.is_trusted, is_gradient, values.dtype, argument_types, captured
    )
    budget = max(
        len(work.edges) // (TASKS_PER_SHARE * task_count()), MIN_TASK_VALUES // features, 1
    )

    def run_batch(rows: Rows) -> None:
        slots = max(rows.widest, GROUP_VALUES // features) + 2 * TILE
        scratch = np.empty((features + is_gradient) * slots, values.dtype)
        place = np.full(2, -1)
        try:
            compiled(*work[4:], work.arguments, rows.first, rows.stop, scratch, place)
        except Exception as error:
            if place[0] < 0:
                raise
            raise FaultError(*place.tolist()) from error

    run_tasks(run_batch, work.batches(budget))


@inlined
def _group_end(starts: Array, lengths: Array, first: int, stop: int, features: int) -> int:
    """As many rows as fit in the L1 cache, and at least one."""
    row, limit = first + 1, starts[first] + GROUP_VALUES // features
    while row < stop and starts[row] + lengths[row] <= limit:
        row += 1
    return row


@functools.lru_cache(maxsize=256)
def _kernel(
    source: Any,
    is_trusted: bool,
    is_gradient: bool,
    dtype: np.dtype[Any],
    argument_types: Any,
    _captured: Any,
) -> Any:
    options = {"nogil": True, "error_model": "numpy"}
    jit = numba.njit(boundscheck=not is_trusted, forceinline=True, **options)
    function, messages = compile_with_helpers(source, jit), numba.from_dtype(dtype)[::1]
    try:
        function.compile((messages,) * (1 + is_gradient) + argument_types)
    except Exception as error:  # Numba raises several unrelated types.
        raise CompileError(str(error)) from None
    result = function.nopython_signatures[0].return_type
    if not is_gradient and not isinstance(
        result, numba.types.Integer | numba.types.Float | numba.types.Boolean
    ):
        raise CompileError(f"it must return one number on every path, but returns {result}")

    def run_rows(
        values: Array,
        gather: Array | None,
        nodes: Array,
        edges: Array,
        starts: Array,
        lengths: Array,
        upstream: Array,
        out: Array,
        arguments: tuple[float, ...],
        first: int,
        stop: int,
        owned_scratch: Array,
        place: Array,
    ) -> None:
        values, edges, scratch = borrow(values), borrow(edges), borrow(owned_scratch)
        features, loaded, base, stride = values.shape[1], first, 0, 0
        for row in range(first, stop):
            node, start, degree = nodes[row], i64(starts[row]), i64(lengths[row])
            if row == loaded:
                loaded, base = _group_end(starts, lengths, row, stop, features), start
                end = i64(starts[loaded - 1] + lengths[loaded - 1])
                stride = row_length(end - base)
                for later in range(row, row if is_gradient else loaded):
                    result = max(nodes[later], 0) * features
                    prefetch_range(out, result, result + min(features, PREFETCHED_FEATURES))
                load_slots(values, gather, edges, base, end, scratch)
            if node < 0:
                continue
            for feature in range(features):
                place[0], place[1] = row, feature
                begin = feature * stride + start - base
                own = scratch[u64(begin) : u64(begin + degree)]
                if not is_gradient:
                    out[u64(node), u64(feature)] = function(own, *arguments)
                else:
                    slopes = scratch[features * stride : features * stride + degree]
                    slopes[:] = 0
                    function(own, slopes, *arguments)
                    for message in range(degree):
                        own[message] = slopes[message] and slopes[message] * upstream[node, feature]
            if is_gradient:
                for slot in range(start, start + degree):
                    for feature in range(features):
                        out[edges[slot], feature] = scratch[feature * stride + slot - base]

    return numba.njit(run_rows, **options)
