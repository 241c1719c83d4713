"""Every call of a kernel, as a function from a flat list of arrays to another.

In that form one definition serves NumPy and CuPy, a torch operator and a JAX callback. The last two
also need to know the shapes of the results beforehand.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from bucketing_kernels.ordering import INT32_MAX
from bucketing_kernels.reducers.contract import (
    KEPT_COUNTS,
    CompileError,
    FaultError,
    Kept,
    Kind,
    Layout,
    Loop,
    Messages,
    OutOfRangeError,
    Returns,
    Statistic,
    Target,
)

from ..arrays.libraries import to_host
from ..arrays.protocols import Array

Arrays: TypeAlias = Sequence[Any]
"""Arrays of one library, with `None` for those that are absent."""
Spec: TypeAlias = tuple[tuple[int, ...], Any]
"""A result's shape, and its type: a name, or the type of an input."""


class KernelCall(NamedTuple):
    name: str
    settings: str
    """What follows the arrays, in the words of a torch schema."""
    run: Callable[..., list[Array]]
    """From a `Target`, the arrays and the settings."""
    specs: Callable[..., list[Spec]]
    """From the arrays and the settings."""


class Wiring(NamedTuple):
    """How messages reach their nodes: a `Layout`, and with a gather the `sources` of its slots."""

    nodes: Array
    starts: Array
    edges: Array
    sources: Array | None = None
    source_nodes: Array | None = None
    """With the next three, the `Returns` of a gather, if they were laid out beforehand."""
    source_starts: Array | None = None
    source_edges: Array | None = None
    receivers: Array | None = None

    @property
    def layout(self) -> Layout[Array]:
        return Layout(self.nodes, self.starts, self.edges)


WIRES = len(Wiring._fields)


def out_of_range(name: str, ids: Array, limit: int, limit_name: str) -> IndexError:
    ids = to_host(ids)
    at = int(((ids < 0) | (ids >= limit)).argmax())
    return IndexError(
        f"{name}[{at}] is {ids[at]}, but must be from 0 to below {limit_name}, which is {limit}"
    )


def _layout_specs(num_nodes: int, num_edges: int) -> list[Spec]:
    rows = _smaller(num_nodes, num_edges)
    dtype = "int64" if is_wide(num_nodes) or is_wide(num_edges) else "int32"
    return [((rows,), dtype), ((rows + 1,), dtype), ((num_edges,), dtype)]


def is_wide(count: int) -> bool:
    """Whether it needs int64. A compiler may not know a size, as after self-loops are removed. It
    is then taken to be narrow, which the compiled program checks. An exported one must hold for
    all sizes, and can: the layout only passes from one of our operators to the next."""
    if isinstance(count, int):
        return count > INT32_MAX
    import torch

    shapes = torch.fx.experimental.symbolic_shapes
    if torch.compiler.is_exporting():
        return bool(shapes.statically_known_true(count > INT32_MAX))
    if shapes.guard_or_false(count > INT32_MAX):
        return True
    torch._check(count <= INT32_MAX)
    return False


def _smaller(one: int, other: int) -> int:
    """`min` would make a compiled function hold only for graphs on this side of the comparison."""
    if isinstance(one, int) and isinstance(other, int):
        return min(one, other)
    import torch

    return cast(int, torch.sym_min(one, other))


def _lay_out(target: Target[Array], arrays: Arrays, num_nodes: int) -> list[Array]:
    try:
        return list(target.lay_out(arrays[0], num_nodes))
    except OutOfRangeError:
        raise out_of_range("index", arrays[0], num_nodes, "num_nodes") from None


def _lay_out_offsets(target: Target[Array], arrays: Arrays, num_edges: int) -> list[Array]:
    try:
        return list(target.lay_out_offsets(arrays[0], num_edges))
    except OutOfRangeError:
        ptr = to_host(arrays[0])
    falls = np.flatnonzero(ptr[1:] < ptr[:-1]) + 1
    found = f"falls at ptr[{falls[0]}]" if len(falls) else f"goes from {ptr[0]} to {ptr[-1]}"
    raise ValueError(f"ptr must go from 0 to the number of edges and never fall, but it {found}")


def _sources(target: Target[Array], arrays: Arrays, rows: int) -> list[Array]:
    gather, *layout = arrays
    if rows > INT32_MAX and layout[0].dtype.itemsize == 4:
        raise ValueError(
            f"values has {rows:,} rows, but with fewer nodes and edges a reducer gathers from "
            f"at most {INT32_MAX:,}: select the rows in use first"
        )
    try:
        return [target.in_slot_order(gather, Layout(*layout), rows)]
    except OutOfRangeError:
        raise out_of_range("gather", gather, rows, "the length of values") from None


def _find_returns(target: Target[Array], wiring: Wiring, rows: int, nodes: int) -> Returns[Array]:
    if wiring.receivers is not None:
        layout = Layout(wiring.source_nodes, wiring.source_starts, wiring.source_edges)
        return Returns(cast(Layout[Array], layout), wiring.receivers)
    index = target.receivers(wiring.layout)
    if wiring.sources is None:
        return Returns(None, index)
    # From `sources`, since the caller may have changed the gather itself by now.
    by_source = target.lay_out(wiring.sources, _source_count(rows, nodes))
    by_source = by_source._replace(edges=target.in_slot_order(wiring.edges, by_source, len(index)))
    return Returns(by_source, target.in_slot_order(index, by_source, nodes))


def _source_count(rows: int, num_nodes: int) -> int:
    """Enough for the layout by source to have the type of that by node."""
    return num_nodes if is_wide(num_nodes) and num_nodes > rows else rows


def _returns(target: Target[Array], arrays: Arrays, rows: int, num_nodes: int) -> list[Array]:
    layout, receivers = _find_returns(target, Wiring(*arrays), rows, num_nodes)
    return [*cast(Layout[Array], layout), receivers]


def _returns_specs(arrays: Arrays, rows: int, num_nodes: int) -> list[Spec]:
    specs = _layout_specs(_source_count(rows, num_nodes), arrays[2].shape[0])
    return [*specs, specs[-1]]


def statistics_of(kinds: str, settings: Sequence[float]) -> list[Statistic]:
    """A torch operator takes them as one string and a list of numbers."""
    pairs = zip(kinds.split(), settings, strict=True)
    return [Statistic(cast(Kind, kind), setting) for kind, setting in pairs]


def _messages(values: Array, weights: Array | None, wiring: Wiring) -> Messages[Array]:
    sources = wiring.edges if wiring.sources is None else wiring.sources
    return Messages(wiring.layout, sources, values, weights)


def _reduce(
    target: Target[Array],
    arrays: Arrays,
    num_nodes: int,
    kinds: str,
    settings: Sequence[float],
    fill: float,
    keeps: bool,
) -> list[Array]:
    """The values, weights and `Wiring` give the results, the degrees, and each one's `Kept`."""
    values, weights, *wiring = arrays
    messages = _messages(values, weights, Wiring(*wiring))
    reduced = target.reduce(statistics_of(kinds, settings), messages, num_nodes, fill, keeps)
    return [*reduced.results, reduced.degrees, *(array for own in reduced.kept for array in own)]


def _reduce_specs(
    arrays: Arrays, num_nodes: int, kinds: str, settings: Sequence[float], fill: float, keeps: bool
) -> list[Spec]:
    values, _, nodes, *_ = arrays
    shape, kept = (num_nodes, values.shape[1]), []
    for kind, _ in statistics_of(kinds, settings):
        edges, marks = KEPT_COUNTS[kind] if keeps else (0, 0)
        kept += [((edges, *shape), nodes.dtype), ((marks, *shape), values.dtype)]
    return [*((shape, values.dtype) for _ in settings), ((num_nodes,), nodes.dtype), *kept]


def _reduce_backward(
    target: Target[Array],
    arrays: Arrays,
    kinds: str,
    settings: Sequence[float],
    for_values: bool,
    for_weights: bool,
) -> list[Array]:
    """The arrays of `_reduce` and then its results, with upstream gradients in place of the first
    ones, give the gradients that are asked for."""
    (values, weights, *wiring), outputs = arrays[: 2 + WIRES], arrays[2 + WIRES :]
    upstreams, (degrees, *kept) = outputs[: len(settings)], outputs[len(settings) :]
    gradients = target.reduce_backward(
        statistics_of(kinds, settings),
        upstreams,
        list(map(Kept, kept[::2], kept[1::2])),
        degrees,
        _find_returns(target, Wiring(*wiring), len(values), len(degrees)),
        values,
        weights,
        for_values,
        for_weights,
    )
    return [gradient for gradient in gradients if gradient is not None]


def _reduce_backward_specs(
    arrays: Arrays, kinds: str, settings: Sequence[float], for_values: bool, for_weights: bool
) -> list[Spec]:
    values, weights, upstream = arrays[0], arrays[1], arrays[2 + WIRES]
    specs: list[Spec] = [((values.shape[0], upstream.shape[1]), values.dtype)] if for_values else []
    return [*specs, _like(weights)] if for_weights else specs


def _softmax(target: Target[Array], arrays: Arrays) -> list[Array]:
    scores, *layout = arrays
    return [target.softmax(Layout(*layout), scores)]


def _softmax_backward(target: Target[Array], arrays: Arrays) -> list[Array]:
    shares, upstream, *layout = arrays
    return [target.softmax_backward(Layout(*layout), shares, upstream)]


def _run_loop(
    target: Target[Array], arrays: Arrays, loop: Loop, num_nodes: int, fill: float
) -> list[Array]:
    values, *wiring = arrays
    messages = _messages(values, None, Wiring(*wiring))
    return [_explained(lambda: target.run_loop(loop, messages, num_nodes, fill), loop, messages, 0)]


def _run_loop_gradient(target: Target[Array], arrays: Arrays, loop: Loop) -> list[Array]:
    upstream, values, *wires = arrays
    wiring = Wiring(*wires)
    messages = _messages(values, None, wiring)
    parts = _explained(
        lambda: target.run_loop_gradient(loop, messages, upstream), loop, messages, 1
    )
    if wiring.sources is None:
        return [parts]
    returns = _find_returns(target, wiring, len(values), len(upstream) + 1)  # One may be spare.
    by_source = cast(Layout[Array], returns.layout)
    by_edge = Messages(by_source, by_source.edges, parts, None)
    return target.reduce([Statistic("sum")], by_edge, len(values), 0.0, False).results


def _explained(
    run: Callable[[], Array], loop: Loop, messages: Messages[Array], slope_arrays: int
) -> Array:
    """Compiled code has no traceback, so on a fault the function runs again in Python."""
    code = loop.function.__code__
    name = f"{loop.function.__name__} ({code.co_filename}, line {code.co_firstlineno})"
    try:
        return run()
    except CompileError as error:
        raise TypeError(f"Numba cannot compile {name}: {error}") from None
    except FaultError as error:
        fault = error
    start, stop = to_host(messages.layout.starts[fault.row : fault.row + 2]).tolist()
    own = to_host(messages.values[messages.sources[start:stop], fault.feature])
    node = int(messages.layout.nodes[fault.row])
    where = f"{name} failed on feature {fault.feature} of node {node}, of degree {len(own)}"
    try:
        loop.function(own, *(np.zeros_like(own) for _ in range(slope_arrays)), *loop.arguments)
    except Exception as error:
        error.add_note(f"The reducer {where}.")
        raise
    cause = fault.__cause__ or "a whole number may have passed 64 bits, as 1 << i can"
    raise RuntimeError(f"the reducer {where}, but only when compiled: {cause}")


def _like(array: Array) -> Spec:
    return tuple(array.shape), array.dtype


LAY_OUT = KernelCall(
    "lay_out",
    "SymInt num_nodes",
    _lay_out,
    lambda arrays, num_nodes: _layout_specs(num_nodes, arrays[0].shape[0]),
)
LAY_OUT_OFFSETS = KernelCall(
    "lay_out_offsets",
    "SymInt num_edges",
    _lay_out_offsets,
    lambda arrays, num_edges: _layout_specs(arrays[0].shape[0] - 1, num_edges),
)
RECEIVERS = KernelCall(
    "receivers",
    "",
    lambda target, arrays: [target.receivers(Layout(*arrays))],
    lambda arrays: [_like(arrays[-1])],
)
SOURCES = KernelCall("sources", "SymInt rows", _sources, lambda arrays, rows: [_like(arrays[-1])])
RETURNS = KernelCall("returns", "SymInt rows, SymInt num_nodes", _returns, _returns_specs)
REDUCE = KernelCall(
    "reduce",
    "SymInt num_nodes, str kinds, float[] settings, float fill, bool keeps",
    _reduce,
    _reduce_specs,
)
REDUCE_BACKWARD = KernelCall(
    "reduce_backward",
    "str kinds, float[] settings, bool for_values, bool for_weights",
    _reduce_backward,
    _reduce_backward_specs,
)
SOFTMAX = KernelCall(
    "softmax",
    "",
    _softmax,
    lambda arrays: [_like(arrays[0])],
)
SOFTMAX_BACKWARD = KernelCall(
    "softmax_backward",
    "",
    _softmax_backward,
    lambda arrays: [_like(arrays[0])],
)
OPERATORS = (
    *(LAY_OUT, LAY_OUT_OFFSETS, RECEIVERS, SOURCES, RETURNS),
    *(REDUCE, REDUCE_BACKWARD, SOFTMAX, SOFTMAX_BACKWARD),
)

# No schema can hold a function, so these two are no operators.
RUN_LOOP = KernelCall(
    "run_loop",
    "",
    _run_loop,
    lambda arrays, loop, num_nodes, fill: [((num_nodes, arrays[0].shape[1]), arrays[0].dtype)],
)
RUN_LOOP_GRADIENT = KernelCall(
    "run_loop_gradient", "", _run_loop_gradient, lambda arrays, loop: [_like(arrays[1])]
)
