"""Pass states through an acyclic graph, level by level, along the routes of a `LevelSchedule`."""

from collections.abc import Callable, Sequence
from typing import Any

from ..arrays.libraries import is_jax, on_device_of
from ..arrays.protocols import Array
from ..arrays.untraced import outside_torch_compile
from .blocks import Block
from .kernel_calls import IndexArrays
from .levels import Graphs, LevelRoutes, LevelSchedule
from .operations import Operations, common_operations
from .schedule import Schedule
from .structure import Parts, Shape, Structure
from .trees import flattened, leaves, map_leaves, rebuild


@outside_torch_compile
def propagate(
    graph: Graphs | LevelSchedule,
    reduce_fn: Callable[..., Any],
    update_fn: Callable[[Any, Any], Any],
    node_data: Any,
    *,
    reverse: bool = False,
    empty: Any = None,
    reduce_with_data: bool = False,
) -> Any:
    """Every node's state, `update_fn(data, reduce_fn(mailbox))`, from its inputs' states.

    Rows follow `graph.nodes`, graph after graph. Nodes without inputs get the row `empty` as their
    reduced value. A number, by default 0, is shaped as if states were shaped like `node_data`.
    With `reduce_with_data`, the call is `reduce_fn(mailbox, data)`.
    """
    if isinstance(graph, LevelSchedule) and reverse:
        raise ValueError("a LevelSchedule has its direction already: pass reverse when building it")
    plan = graph if isinstance(graph, LevelSchedule) else LevelSchedule(graph, reverse=reverse)
    named = _checked_rows(node_data, "node_data", plan.num_nodes)
    with on_device_of(next(iter(named.values()))):
        return _run_levels(plan, reduce_fn, update_fn, node_data, named, empty, reduce_with_data)


def _run_levels(
    plan: LevelSchedule,
    reduce_fn: Callable[..., Any],
    update_fn: Callable[[Any, Any], Any],
    node_data: Any,
    named: dict[str, Array],
    empty: Any,
    reduce_with_data: bool,
) -> Any:
    operations, like = common_operations(list(named.items())), next(iter(named.values()))
    routes = plan._routes_on_device_of(like)
    data_by_level = [
        operations.split(operations.take(array, routes.order), plan._sizes)
        for array in named.values()
    ]

    inboxes: dict[int, list[Sequence[Array]]] = {}
    states: list[list[Array]] = []
    first: Any = None  # Its keys, in its order, name the arrays of every level.
    node = slot = sent = 0
    for level, size in enumerate(plan._sizes):
        data = rebuild(node_data, (parts[level] for parts in data_by_level))
        reduced_data = data if reduce_with_data else None
        if level == 0:
            state = first = update_fn(
                data, _leaf_values(reduce_fn, data, reduced_data, empty, operations)
            )
        else:
            schedule = _one_level(
                routes, plan._blocks[level], level, slice(node, node + size), slot
            )
            messages = rebuild(first, map(operations.join, zip(*inboxes.pop(level), strict=True)))
            state = update_fn(data, schedule.reduce(reduce_fn, messages, node_data=reduced_data))
            slot += schedule.edge_capacity
        states.append(_state_arrays(state, first, level, size))
        common_operations([("node_data", like), ("the state", states[-1][0])])
        node += size

        if plan._deliveries[level]:
            receivers, counts = zip(*plan._deliveries[level], strict=True)
            rows, sent = routes.outgoing[sent : sent + sum(counts)], sent + sum(counts)
            parts = [operations.split(operations.take(array, rows), counts) for array in states[-1]]
            for receiver, delivery in zip(receivers, zip(*parts, strict=True), strict=True):
                inboxes.setdefault(receiver, []).append(delivery)
    joined = map(operations.join, zip(*states, strict=True))
    return rebuild(first, (operations.take(array, routes.places) for array in joined))


def _one_level(
    routes: LevelRoutes[Array], runs: list[tuple[int, int]], level: int, rows: slice, slot: int
) -> Schedule:
    blocks = tuple(Block(*run) for run in runs)
    count = sum(block.slots for block in blocks)
    starts = routes.starts[rows.start + level : rows.stop + level + 1]
    index_arrays = IndexArrays(routes.nodes[rows], starts, routes.edges[slot : slot + count])
    shape = Shape(rows.stop - rows.start, count, None, "int64")
    return Schedule._of(Structure(Parts(index_arrays), shape, count, blocks))


def _checked_rows(tree: Any, name: str, count: int, where: str = "") -> dict[str, Array]:
    named = dict(leaves(tree, name))
    for own_name, array in named.items() if named else [(name, None)]:
        if tuple(getattr(array, "shape", ())[:1]) != (count,):
            found = getattr(array, "shape", type(array).__name__)
            raise ValueError(
                f"{own_name}{where} needs a row for each of {count:,} nodes, got {found}"
            )
    return named


def _state_arrays(state: Any, first: Any, level: int, count: int) -> list[Array]:
    named = _checked_rows(state, "state", count, f" at level {level}")
    shapes, expected = (
        {name: tuple(array.shape[1:]) for name, array in arrays}
        for arrays in (named.items(), leaves(first, "state"))
    )
    if shapes != expected:
        raise ValueError(
            f"the rows at level {level} have the shapes {shapes}, but at level 0 {expected}: "
            "return the same arrays at every level, and check `empty`"
        )
    return [named[name] for name in expected]


def _leaf_values(
    reduce_fn: Any, data: Any, node_data: Any, empty: Any, operations: Operations
) -> Any:
    like = flattened(data)[0]
    if empty is not None and (hasattr(empty, "shape") or not isinstance(empty, int | float)):
        for name, row in leaves(empty, "empty"):
            if not hasattr(row, "shape"):
                raise TypeError(f"{name} must be an array, unless empty is one number")
        tile = operations.xp.tile  # Not a view, which `update_fn` might write to.
        return map_leaves(lambda row: tile(row[None], (len(like), *[1] * row.ndim)), empty)
    schedule = Schedule([], len(like)) if is_jax(like) else Schedule([], len(like)).to(like)
    try:
        nothing = map_leaves(lambda array: array[:0], data)
        return schedule.reduce(reduce_fn, nothing, node_data=node_data, fill=empty or 0)
    except Exception as error:
        error.add_note(
            "reduce_fn was called on a mailbox of no nodes, shaped like node_data, to learn its "
            "result's shape. To avoid that, pass `empty`: the row for nodes without inputs."
        )
        raise
