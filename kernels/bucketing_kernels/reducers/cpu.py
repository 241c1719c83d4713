"""A reducer on CPU threads, fused with the gather.

A node's messages are copied, transposed, into scratch memory that stays in cache. The function
then runs on one contiguous row of it for each feature.
"""

import functools
from typing import Any

import numba
import numpy as np

from ..cpu.jit import CACHE_LINE_BYTES, borrow, i64, kernel, prefetch, u64
from ..ordering import Array
from ..threads import run_tasks, task_count
from .work import CompileError, FaultError, Rows, Work, captured_values, compile_with_helpers

MIN_TASK_VALUES = 1 << 16
TASKS_PER_SHARE = 4  # Hubs come last and cannot be split, so the rest is cut finely.
AHEAD = 16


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
        scratch = np.empty((features + is_gradient) * rows.widest, values.dtype)
        place = np.full(2, -1)
        try:
            compiled(*work[4:], work.arguments, rows.first, rows.stop, scratch, place)
        except Exception as error:
            if place[0] < 0:
                raise
            raise FaultError(*place.tolist()) from error

    run_tasks(run_batch, work.batches(budget))


@kernel
def _source_row(edges: Array, gather: Array | None, slot: int) -> int:
    """Also fetches the entry of `gather` that a later slot needs."""
    edge = u64(max(edges[u64(min(slot, len(edges) - 1))], 0))
    if gather is None:
        return edge
    prefetch(gather, edges[u64(min(slot + AHEAD, len(edges) - 1))])
    return u64(gather[edge])


@kernel
def _load(
    values: Array, gather: Array | None, edges: Array, start: int, degree: int, scratch: Array
) -> None:
    features = values.shape[1]
    for message in range(degree):
        ahead = i64(_source_row(edges, gather, start + message + AHEAD)) * features
        for index in range(0, min(features, 128), CACHE_LINE_BYTES // values.itemsize):
            prefetch(values, ahead + index)
        prefetch(values, ahead + min(features, 128) - 1)  # Rows need not begin a line.
        row, place = _source_row(edges, gather, start + message), u64(message)
        for feature in range(u64(features)):
            scratch[place] = values[row, feature]
            place += u64(degree)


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
        features = values.shape[1]
        for row in range(first, stop):
            node, start, degree = nodes[row], i64(starts[row]), i64(lengths[row])
            if node < 0:
                continue
            _load(values, gather, edges, start, degree, scratch)
            for feature in range(features):
                place[0], place[1] = row, feature
                own = scratch[u64(feature * degree) : u64((feature + 1) * degree)]
                if not is_gradient:
                    out[u64(node), u64(feature)] = function(own, *arguments)
                else:
                    slopes = scratch[features * degree : (features + 1) * degree]
                    slopes[:] = 0
                    function(own, slopes, *arguments)
                    for message in range(degree):
                        own[message] = slopes[message] and slopes[message] * upstream[node, feature]
            if is_gradient:
                for message in range(degree):
                    for feature in range(features):
                        out[edges[start + message], feature] = scratch[feature * degree + message]

    return numba.njit(run_rows, **options)
