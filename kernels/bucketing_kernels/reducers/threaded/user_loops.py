"""A user's loop on CPU threads, fused with the gather.

One strip of one node's messages is copied into scratch memory that stays in cache. If the loop
compiles with lanes in place of numbers, it runs once on the whole strip. If not, as when it
branches on a message, it runs on each feature in turn.
"""

import builtins
import functools
import math
import types
from collections.abc import Callable, Hashable
from typing import Any

import numba
import numpy as np
from numba.core import errors, ir, rewrites
from numba.extending import overload

from ...jit.compiling import borrow, i64, inlined, u64
from ...jit.lanes import FUNCTIONS, SCALARS, LanesType
from ...jit.vectors import as_rows, as_type, load, store, store_columns, where, zeros
from ...ordering import Floats, Ids, Numbers
from ..capturing import (
    captured_values,
    compile_with_helpers,
    names_in,
    outer_values,
)
from ..contract import CompileError, FaultError, Loop, Messages
from ..semantics import rewriting
from ..semantics.refusals import refuse_wrong_values
from ..semantics.replacements import REPLACEMENTS
from .sharing import Share, aligned_empty, new_result, node_degrees, share_rows
from .strips import (
    ROWS_AHEAD,
    Strip,
    fetch,
    lane_count,
    list_strips,
    message_at,
    read,
    strip_at,
    write,
)

STRIP_BYTES = 128
COST = 2  # Of a value, against one in a fold.
OPTIONS = {"nogil": True, "error_model": "numpy"}

SAME_OVER_LANES = {*FUNCTIONS, len, range, enumerate, zip, int, pow, math.floor, math.ceil}
"""A loop that calls anything else, such as `random` or `print`, is not tried over lanes."""
ARRAY_ATTRIBUTES = set(dir(np.ndarray)) - {"min", "max", "size", "shape"}
ON_THE_STACK = (
    *(LanesType, numba.types.Array, numba.types.BaseTuple, numba.types.Pair),
    *(numba.types.ArrayIterator, numba.types.UniTupleIter),
    *(numba.types.EnumerateType, numba.types.ZipType),
)
"""The types that may hold lanes. An array of them is always a view of the scratch."""

_overload = functools.partial(overload, jit_options=OPTIONS | {"forceinline": True}, strict=False)
rewriting.register(rewriting.Compiler(ir, errors, rewrites, _overload), REPLACEMENTS)


def run_loop(loop: Loop, messages: Messages[Numbers], num_nodes: int, fill: float) -> Floats:
    values, degrees = messages.values, node_degrees(messages.layout, num_nodes)
    result = new_result((num_nodes, values.shape[1]), values.dtype, degrees, fill)
    _run(loop, messages, result, None)
    return result


def run_loop_gradient(loop: Loop, messages: Messages[Numbers], upstream: Floats) -> Floats:
    gradient = np.zeros((len(messages.sources), upstream.shape[1]), upstream.dtype)
    _run(loop, messages, upstream, gradient)
    return gradient


def _run(
    loop: Loop, messages: Messages[Numbers], per_node: Floats, gradient: Floats | None
) -> None:
    values = messages.values
    width = lane_count(values, None, STRIP_BYTES)
    strips, is_gradient = list_strips(values, None, width), gradient is not None
    argument_types = tuple(map(numba.typeof, loop.arguments))
    captured = captured_values(loop.function)
    run_rows = _kernel(loop.function, is_gradient, values.dtype, width, argument_types, captured)

    def run(share: Share) -> None:
        scratch = aligned_empty((1 + is_gradient, share.widest * width), values.dtype)
        progress = np.full(2, -1)
        inputs = (loop.arguments, messages, strips, share, per_node)
        try:
            run_rows(*inputs, gradient, scratch[0], scratch[-1], np.empty(width), progress)
        except Exception as error:
            if progress[0] < 0:
                raise
            raise FaultError(*progress.tolist()) from error

    share_rows(run, messages.layout, len(strips), COST * max(values.shape[1], 8))


def _compile(source: Callable[..., Any], signature: tuple[Any, ...], is_gradient: bool) -> Any:
    jit = numba.njit(boundscheck=True, forceinline=True, **OPTIONS)
    function, own_functions = compile_with_helpers(source, lambda copy: jit(rewriting.mark(copy)))
    try:
        function.compile(signature)
    except Exception as error:  # Numba raises several unrelated types.
        raise CompileError(str(error)) from None
    refuse_wrong_values(own_functions)
    if any(map(_keeps_lanes_on_the_heap, own_functions)):
        raise CompileError("the heap does not align lanes")
    result = function.nopython_signatures[0].return_type
    if not is_gradient and not isinstance(result, (LanesType, *SCALARS)):
        raise CompileError(f"it must return one number on every path, but returns {result}")
    return function


def _keeps_lanes_on_the_heap(function: Any) -> bool:
    """As a list does, or an assignment of one slice to another, which may take a copy."""
    for compiled in function.overloads.values():
        annotation = compiled.type_annotation
        lanes = [kind.name for kind in annotation.typemap.values() if isinstance(kind, LanesType)]
        for kind in annotation.typemap.values():
            if not isinstance(kind, ON_THE_STACK) and any(name in kind.name for name in lanes):
                return True
        for statement, signature in annotation.calltypes.items():
            is_assignment = isinstance(statement, ir.SetItem | ir.StaticSetItem)
            if lanes and is_assignment and isinstance(signature.args[-1], numba.types.Array):
                return True
    return False


def _may_run_over_lanes(source: Callable[..., Any]) -> bool:
    for value in outer_values(source):
        if isinstance(value, types.CodeType):
            names = set(names_in(value))
            called = {vars(builtins)[name] for name in names & vars(builtins).keys()}
            if names & ARRAY_ATTRIBUTES or not called <= SAME_OVER_LANES:
                return False
        elif callable(value) and value not in SAME_OVER_LANES:
            return False
    return True


@functools.lru_cache(maxsize=256)
def _kernel(
    source: Callable[..., Any],
    is_gradient: bool,
    dtype: np.dtype[Any],
    width: int,
    argument_types: tuple[Any, ...],
    _captured: Hashable,
) -> Callable[..., None]:
    number, arrays = numba.from_dtype(dtype), 1 + is_gradient
    if _may_run_over_lanes(source):
        rows = numba.types.Array(LanesType(number, width), 1, "C", aligned=False)
        try:
            function = _compile(source, (rows,) * arrays + argument_types, is_gradient)
        except CompileError:
            pass
        else:
            return _over_rows(_over_lanes(function, is_gradient, width), width)
    function = _compile(source, (number[::1],) * arrays + argument_types, is_gradient)
    return _over_rows(_by_feature(function, is_gradient, width), width)


def _over_lanes(function: Any, is_gradient: bool, width: int) -> Callable[..., Any]:
    """Leaves a gradient's slopes in `slopes`, with a row for each message."""

    @inlined
    def run_strip(
        arguments: tuple[float, ...],
        messages: Messages[Numbers],
        start: int,
        degree: int,
        strip: Strip,
        scratch: tuple[Floats, Floats, Floats],
        progress: Ids,
    ) -> Any:
        mailbox, slopes, _ = scratch
        progress[1] = strip.first
        for slot in range(degree):
            store(mailbox, slot * width, message_at(messages, start + slot, strip))
            if is_gradient:
                store(slopes, slot * width, strip.zero)
        rows = as_rows(mailbox, 0, degree, strip.zero)
        if is_gradient:
            function(rows, as_rows(slopes, 0, degree, strip.zero), *arguments)
            return strip.zero
        return as_type(function(rows, *arguments), strip.zero)

    return run_strip


def _by_feature(function: Any, is_gradient: bool, width: int) -> Callable[..., Any]:
    """The same, through a transposed copy in which each feature's messages are contiguous."""

    @inlined
    def run_strip(
        arguments: tuple[float, ...],
        messages: Messages[Numbers],
        start: int,
        degree: int,
        strip: Strip,
        scratch: tuple[Floats, Floats, Floats],
        progress: Ids,
    ) -> Any:
        mailbox, slopes, results = scratch
        for slot in range(degree):
            store_columns(mailbox, slot, degree, message_at(messages, start + slot, strip))
        for lane in range(strip.features):
            progress[1] = strip.first + lane
            column = mailbox[u64(lane * degree) : u64(lane * degree + degree)]
            if is_gradient:
                slopes[:degree] = 0
                function(column, slopes[:degree], *arguments)
                for slot in range(u64(degree)):
                    column[slot] = slopes[slot]
            else:
                results[u64(lane)] = function(column, *arguments)
        if is_gradient:
            for slot in range(degree):
                for lane in range(strip.features):
                    slopes[u64(slot * width + lane)] = mailbox[u64(lane * degree + slot)]
        return as_type(load(results, 0, strip.zero), strip.zero)

    return run_strip


def _over_rows(run_strip: Callable[..., Any], width: int) -> Callable[..., None]:
    def run_rows(
        arguments: tuple[float, ...],
        messages: Messages[Numbers],
        strips: Ids,
        share: Share,
        per_node: Floats,
        gradient: Floats | None,
        mailbox: Floats,
        slopes: Floats,
        results: Floats,
        progress: Ids,
    ) -> None:
        """`per_node` is the result or, with `gradient`, the upstream gradient."""
        messages, strips, per_node, progress = borrow((messages, strips, per_node, progress))
        scratch = borrow((mailbox, slopes, results))
        (nodes, starts, edges), zero = messages.layout, zeros(messages.values, width)
        for row in range(share.first_row, share.stop_row):
            node, later = nodes[u64(row)], nodes[u64(min(row + ROWS_AHEAD, len(nodes) - 1))]
            if node >= len(per_node):
                continue
            start, degree = i64(starts[u64(row)]), i64(starts[u64(row + 1)] - starts[u64(row)])
            progress[0] = row
            for place in range(share.first_strip, share.stop_strip):
                strip = strip_at(strips, place, zero)
                fetch(per_node, later, strip)
                out = run_strip(arguments, messages, start, degree, strip, scratch, progress)
                if gradient is None:
                    write(per_node, node, strip, out)
                else:
                    upstream = read(per_node, node, strip)
                    for slot in range(degree):
                        slope = load(scratch[1], slot * width, zero)
                        part = where(slope == zero, zero, slope * upstream)
                        write(borrow(gradient), edges[u64(start + slot)], strip, part)

    compiled: Callable[..., None] = numba.njit(run_rows, **OPTIONS)
    return compiled
