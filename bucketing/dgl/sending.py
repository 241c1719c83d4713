"""DGL's methods that send messages, as functions of a graph. Their arguments are DGL's."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..reducing.schedule import Schedule
from .functions import (
    ApplyFunction,
    MessageFunction,
    ReduceFunction,
    apply_to_nodes,
    pass_messages,
)
from .relations import AnyGraph, EdgeType, Features, Relation, is_dgl

CROSS_REDUCERS: dict[str, Callable[[list[Tensor]], Tensor]] = {
    "sum": lambda parts: torch.stack(parts).sum(0),
    "mean": lambda parts: torch.stack(parts).mean(0),
    "min": lambda parts: torch.stack(parts).min(0).values,
    "max": lambda parts: torch.stack(parts).max(0).values,
    "stack": lambda parts: torch.stack(parts, 1),
}


def update_all(
    graph: AnyGraph,
    message_func: MessageFunction,
    reduce_func: ReduceFunction,
    apply_node_func: ApplyFunction = None,
    etype: EdgeType = None,
    *,
    schedule: Schedule | None = None,
) -> None:
    """Send messages along all edges of a DGL graph, a block or a `TensorGraph`, reduce them, and
    set the results in `graph.dstdata`.

    A DGL graph keeps its schedule. For a fixed `TensorGraph`, pass its `schedule` by destination;
    another graph's raises `ValueError`. So do several edge types without `etype`, unless both
    functions are built in.
    """
    if etype is None and len(getattr(graph, "canonical_etypes", ())) > 1:
        name = getattr(reduce_func, "name", None)
        if callable(message_func) or name not in ("sum", "min", "max") or apply_node_func:
            raise ValueError(
                "the graph has several edge types: give etype, or use multi_update_all"
            )
        multi_update_all(
            graph, dict.fromkeys(_contributing(graph), (message_func, reduce_func)), name
        )
        return
    relation = Relation(graph, etype, schedule)
    results = dict(pass_messages(relation, message_func, reduce_func, apply_node_func))
    if _is_extreme(reduce_func) and results:
        first = next(iter(results))
        results[first] = _without_infinities(results[first])
    relation.store(results)


def multi_update_all(
    graph: AnyGraph,
    etype_dict: Mapping[EdgeType, Sequence[Any]],
    cross_reducer: str | Callable[[list[Tensor]], Tensor],
    apply_node_func: ApplyFunction = None,
) -> None:
    """`update_all` with each edge type's `(message_func, reduce_func)`, or three functions, and
    then `cross_reducer` over the results that meet at one type of node.

    That is "sum", "mean", "min", "max", "stack" or a function of a list. Else: `ValueError`.
    """
    merge = cross_reducer if callable(cross_reducer) else CROSS_REDUCERS.get(cross_reducer)
    if merge is None:
        raise ValueError(
            f"cross_reducer must be a function or one of {', '.join(CROSS_REDUCERS)}, got "
            f"{cross_reducer!r}"
        )
    arrived: dict[str, list[tuple[Relation, Features]]] = {}
    for etype, functions in etype_dict.items():
        relation = Relation(graph, etype)
        results = pass_messages(relation, *functions)
        arrived.setdefault(relation.edge_type[2], []).append((relation, results))
    has_extremes = any(_is_extreme(functions[1]) for functions in etype_dict.values())

    for by_type in arrived.values():
        if cross_reducer == "stack" and is_dgl(graph):
            by_type.sort(key=lambda pair: graph.get_etype_id(pair[0].edge_type))
        relation, merged = by_type[0]
        if len(by_type) > 1 or cross_reducer == "stack":
            names = dict.fromkeys(name for _, results in by_type for name in results)
            merged = {
                name: merge([fields[name] for _, fields in by_type if name in fields])
                for name in names
            }
        if has_extremes:
            merged = {name: _without_infinities(rows) for name, rows in merged.items()}
        relation.store(merged)
        if apply_node_func is not None:
            relation.store(apply_to_nodes(relation, apply_node_func, {}))


def pull(
    graph: AnyGraph,
    v: Tensor | Sequence[int] | int,
    message_func: MessageFunction,
    reduce_func: ReduceFunction,
    apply_node_func: ApplyFunction = None,
    etype: EdgeType = None,
) -> None:
    """`update_all` for the nodes `v` alone. One that is not in the graph raises `IndexError`."""
    relation = Relation(graph, etype)
    nodes = _checked_ids("v", v, relation.num_nodes, relation.dst).unique()
    if len(nodes):
        relation.restrict(torch.isin(relation.dst, nodes).nonzero()[:, 0].to(nodes.dtype), nodes)
        relation.store(pass_messages(relation, message_func, reduce_func, apply_node_func))


def send_and_recv(
    graph: AnyGraph,
    edges: Tensor | Sequence[int] | int | tuple[Tensor, Tensor],
    message_func: MessageFunction,
    reduce_func: ReduceFunction,
    apply_node_func: ApplyFunction = None,
    etype: EdgeType = None,
) -> None:
    """`update_all` along these edges alone, for their destinations. They are edge ids or, on a DGL
    graph, a pair of ends. An id that is not in the graph raises `IndexError`."""
    relation = Relation(graph, etype)
    if isinstance(edges, tuple):
        if not is_dgl(graph):
            raise TypeError("a TensorGraph cannot look edges up by their ends: give their ids")
        edges = relation.graph.edge_ids(*edges)
    ids = _checked_ids("edges", edges, relation.num_edges, relation.dst)
    if len(ids):
        relation.restrict(ids, relation.dst.index_select(0, ids).unique())
        relation.store(pass_messages(relation, message_func, reduce_func, apply_node_func))


@contextlib.contextmanager
def fused(graph: AnyGraph) -> Iterator[AnyGraph]:
    """Within it, this graph's `update_all`, `multi_update_all`, `pull` and `send_and_recv` run
    here, so DGL's own layers do too. It also takes a list of blocks, and gives back its argument.
    """
    graphs = list(graph) if isinstance(graph, (list, tuple)) else [graph]
    for each in graphs:
        if not hasattr(each, "update_all"):
            raise TypeError(f"fused takes DGL graphs or blocks, got {type(each).__name__}")
    changed: list[tuple[AnyGraph, Any]] = [
        (each, type(each)) for each in graphs if type(each).update_all is not update_all
    ]
    try:
        for each, before in changed:
            each.__class__ = _fused_class(before)
        yield graph
    finally:
        for each, before in changed:
            each.__class__ = before


@functools.cache
def _fused_class(base: type) -> type:
    """A subclass, because the views and copies that layers make of a graph inherit it."""

    def copy(graph: AnyGraph) -> AnyGraph:
        other = object.__new__(type(graph))
        vars(other).update(vars(graph))
        return other

    def pickle_as_base(graph: AnyGraph, protocol: int) -> tuple[Any, ...]:
        return object.__new__, (base,), vars(graph)

    methods = {
        method.__name__: method for method in (update_all, multi_update_all, pull, send_and_recv)
    }
    return type(
        base.__name__, (base,), methods | {"__copy__": copy, "__reduce_ex__": pickle_as_base}
    )


def _contributing(graph: AnyGraph) -> list[tuple[str, str, str]]:
    """A relation without edges gives zeros, which would beat another's negative maximum. So it
    counts only for a type of node that no edge reaches."""
    etypes = graph.canonical_etypes
    reached = {etype[2] for etype in etypes if graph.num_edges(etype)}
    return [etype for etype in etypes if graph.num_edges(etype) or etype[2] not in reached]


def _is_extreme(reduce_func: ReduceFunction) -> bool:
    return not callable(reduce_func) and reduce_func.name in ("min", "max")


def _without_infinities(rows: Tensor) -> Tensor:
    """As DGL does after its built-in extremes."""
    return rows.nan_to_num(nan=math.nan, posinf=0, neginf=0)


def _checked_ids(name: str, given: Any, limit: int, like: Tensor) -> Tensor:
    ids = torch.as_tensor(given, device=like.device).reshape(-1)
    if len(ids) and (ids.is_floating_point() or ids.dtype == torch.bool):
        raise TypeError(f"{name} must hold integer ids, got {ids.dtype}")
    if len(outside := ids[(ids < 0) | (ids >= limit)]):
        raise IndexError(f"{name} holds {outside[0]}, but ids must be from 0 to below {limit:,}")
    return ids.to(like.dtype)
