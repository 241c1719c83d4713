"""Every call of a kernel, as a function from a flat list of arrays to another.

In that form one definition serves NumPy and CuPy, a torch operator and a JAX callback. The last two
also need to know the shapes of the results beforehand.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from bucketing_kernels.formulas.program import parse
from bucketing_kernels.ordering import INT32_MAX
from bucketing_kernels.reducers.contract import (
    Call,
    CompileError,
    FaultError,
    Layout,
    Loop,
    Messages,
    OutOfRangeError,
    Target,
)

from ..arrays.libraries import to_host
from ..arrays.protocols import Array
from ..arrays.untraced import is_dynamo_tracing
from ..backends import run_on_target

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


class IndexArrays(NamedTuple):
    """How messages reach their nodes: a `Layout`, and with a gather the `sources` of its slots."""

    nodes: Array
    starts: Array
    edges: Array
    sources: Array | None = None
    source_nodes: Array | None = None
    """With the next two, the same edges laid out by their source, for gradients."""
    source_starts: Array | None = None
    source_edges: Array | None = None
    receivers: Array | None = None
    """The node of each slot of that layout."""

    @property
    def layout(self) -> Layout[Array]:
        return Layout(self.nodes, self.starts, self.edges)


INDEX_ARRAYS = len(IndexArrays._fields)


def to_one_node(slots: Array, concat: Callable[[list[Array]], Array]) -> IndexArrays:
    """Edges that all go to node 0, in their order. `slots` counts from 0 to their number."""
    return IndexArrays(slots[:1], concat([slots[:1], slots[-1:]]), slots[:-1])


class Evaluation(NamedTuple):
    """The settings of `EVALUATE`, but for whether it saves, which is the binding's to decide."""

    program: str
    numbers: Sequence[float]
    shape: Sequence[int]
    """That of one message."""
    num_nodes: int
    num_sources: int
    fill: float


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
    if isinstance(count, int) and not is_dynamo_tracing():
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


def _lay_out_by_source(
    target: Target[Array], arrays: Arrays, rows: int, num_nodes: int
) -> list[Array]:
    """From `sources`, since the caller may have changed the gather itself by now."""
    *layout, sources = arrays
    index = target.receivers(Layout(*layout))
    by_source = target.lay_out(sources, _source_count(rows, num_nodes))
    by_source = by_source._replace(edges=target.in_slot_order(layout[2], by_source, len(index)))
    return [*by_source, target.in_slot_order(index, by_source, num_nodes)]


def _source_count(rows: int, num_nodes: int) -> int:
    """Enough for the layout by source to have the type of that by node."""
    return num_nodes if is_wide(num_nodes) and num_nodes > rows else rows


def _by_source_specs(arrays: Arrays, rows: int, num_nodes: int) -> list[Spec]:
    specs = _layout_specs(_source_count(rows, num_nodes), arrays[2].shape[0])
    return [*specs, specs[-1]]


def _evaluate(
    target: Target[Array],
    arrays: Arrays,
    text: str,
    numbers: Sequence[float],
    shape: Sequence[int],
    num_nodes: int,
    num_sources: int,
    fill: float,
    saves: bool,
) -> list[Array]:
    """The `IndexArrays` and the operands give the program's outputs."""
    program = parse(text, saves)
    is_by_node = program.side == "node"
    nodes, starts, edges, others = arrays[:4] if is_by_node else arrays[4:INDEX_ARRAYS]
    layout, others = Layout(nodes, starts, edges), edges if others is None else others
    rows, operands = num_nodes if is_by_node else num_sources, arrays[INDEX_ARRAYS:]
    call = Call(program, layout, others, operands, numbers, tuple(shape), rows, fill)
    return target.evaluate(call)


def _evaluate_specs(arrays: Arrays, *settings: Any) -> list[Spec]:
    evaluation, edges = Evaluation(*settings[:-1]), arrays[2]
    rows = {"node": evaluation.num_nodes, "source": evaluation.num_sources, "edge": edges.shape[0]}
    return [
        (
            (rows[output.place], *output.inner_shape(evaluation.shape)),
            edges.dtype if output.dtype == "index" else output.dtype,
        )
        for output in parse(evaluation.program, settings[-1]).outputs
    ]


def _messages(values: Array, index_arrays: IndexArrays) -> Messages[Array]:
    sources = index_arrays.edges if index_arrays.sources is None else index_arrays.sources
    return Messages(index_arrays.layout, sources, values, None)


def _run_loop(
    target: Target[Array], arrays: Arrays, loop: Loop, num_nodes: int, fill: float
) -> list[Array]:
    values, *index_arrays = arrays
    messages = _messages(values, IndexArrays(*index_arrays))
    return [_explained(lambda: target.run_loop(loop, messages, num_nodes, fill), loop, messages, 0)]


def _run_loop_gradient(target: Target[Array], arrays: Arrays, loop: Loop) -> list[Array]:
    upstream, values, *ids = arrays
    index_arrays = IndexArrays(*ids)
    messages = _messages(values, index_arrays)
    parts = _explained(
        lambda: target.run_loop_gradient(loop, messages, upstream), loop, messages, 1
    )
    if index_arrays.sources is None:
        return [parts]
    by_source = ids[4:]
    if index_arrays.receivers is None:  # One node may be spare.
        by_source = _lay_out_by_source(target, ids[:4], len(values), len(upstream) + 1)
    dtype = "float64" if parts.dtype.itemsize == 8 else "float32"
    sum_by_source = Evaluation(
        f"edge -> source:sum:0:{dtype}", (), parts.shape[1:], 0, len(values), 0
    )
    return _evaluate(target, [*ids[:4], *by_source, parts], *sum_by_source, False)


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
    mailbox = to_host(messages.values[messages.sources[start:stop], fault.feature])
    node = int(messages.layout.nodes[fault.row])
    where = f"{name} failed on feature {fault.feature} of node {node}, of degree {len(mailbox)}"
    try:
        loop.function(
            mailbox, *(np.zeros_like(mailbox) for _ in range(slope_arrays)), *loop.arguments
        )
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
# Exported programs know it by this name.
LAY_OUT_BY_SOURCE = KernelCall(
    "returns", "SymInt rows, SymInt num_nodes", _lay_out_by_source, _by_source_specs
)
EVALUATE = KernelCall(
    "evaluate",
    "str program, float[] numbers, SymInt[] shape, SymInt num_nodes, SymInt num_sources, "
    "float fill, bool saves",
    _evaluate,
    _evaluate_specs,
)
OPERATORS = (LAY_OUT, LAY_OUT_OFFSETS, RECEIVERS, SOURCES, LAY_OUT_BY_SOURCE, EVALUATE)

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


def run_kernel(kernel: KernelCall, arrays: Arrays, settings: Sequence[Any]) -> list[Array]:
    """On the target of the arrays, which are NumPy's, CuPy's or torch's."""
    if kernel is not EVALUATE:
        return run_on_target(kernel.run, arrays, settings)
    # Each array takes a moment to hand over, so the layout that is not walked stays here.
    unused = (
        slice(4, INDEX_ARRAYS) if parse(settings[0], settings[-1]).side == "node" else slice(1, 4)
    )
    arrays = list(arrays)
    arrays[unused] = [None] * (unused.stop - unused.start)
    return run_on_target(kernel.run, arrays, settings, takes_views=True)
