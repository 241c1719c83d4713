"""DGL's `update_all` for Python reduce functions, with DGL or without it."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

try:
    import torch
except ImportError as error:
    raise ImportError("bucketing.dgl needs torch: pip install torch") from error

from .reducing.reducer import Reducer
from .reducing.reuse import check_schedule
from .reducing.schedule import Schedule

__all__ = ["TensorGraph", "update_all"]

Features = Mapping[str, torch.Tensor]


class TensorGraph:
    """As much of a DGL graph as message passing needs, on plain tensors.

    `num_nodes=(sources, destinations)` makes a block, with separate `srcdata` and `dstdata`.
    """

    def __init__(
        self, src: torch.Tensor, dst: torch.Tensor, num_nodes: int | tuple[int, int] | None = None
    ) -> None:
        src, dst = torch.as_tensor(src), torch.as_tensor(dst)
        num_nodes = (num_nodes[0], num_nodes[1]) if isinstance(num_nodes, list) else num_nodes
        if src.shape != dst.shape:
            raise ValueError(f"src has shape {tuple(src.shape)} but dst has {tuple(dst.shape)}")
        if num_nodes is None:
            num_nodes = int(max(src.max(), dst.max())) + 1 if len(src) else 0
        self._ends = (src, dst)
        self._counts = num_nodes if isinstance(num_nodes, tuple) else (num_nodes, num_nodes)
        self.edata: dict[str, torch.Tensor] = {}
        self.srcdata: dict[str, torch.Tensor] = {}
        self.dstdata = {} if isinstance(num_nodes, tuple) else self.srcdata
        if self.dstdata is self.srcdata:
            self.ndata = self.srcdata

    def edges(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self._ends

    def num_nodes(self) -> int:
        return self._counts[0] if self.dstdata is self.srcdata else sum(self._counts)

    def num_edges(self) -> int:
        return len(self._ends[0])

    def num_src_nodes(self) -> int:
        return self._counts[0]

    def num_dst_nodes(self) -> int:
        return self._counts[1]

    @contextlib.contextmanager
    def local_scope(self) -> Iterator[None]:
        """Features that are set inside are gone afterwards."""
        saved = [(data, dict(data)) for data in (self.srcdata, self.dstdata, self.edata)]
        try:
            yield
        finally:
            for data, before in saved:
                data.clear()
                data.update(before)

    def update_all(
        self,
        message_func: Callable[..., Features],
        reduce_func: Callable[..., Features],
        apply_node_func: Callable[..., Features] | None = None,
        *,
        schedule: Schedule | None = None,
    ) -> None:
        update_all(self, message_func, reduce_func, apply_node_func, schedule=schedule)


class _Gathered(Mapping[str, torch.Tensor]):
    """One end's features for each edge, gathered when they are first asked for."""

    def __init__(self, features: Features, ends: torch.Tensor) -> None:
        self._features = features
        self._gather = functools.cache(lambda name: features[name].index_select(0, ends))

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._gather(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)


class EdgeBatch:
    """What a message function gets: all edges, in their own order."""

    def __init__(self, graph: Any, src: torch.Tensor, dst: torch.Tensor) -> None:
        self.src, self.dst = _Gathered(graph.srcdata, src), _Gathered(graph.dstdata, dst)
        self.data, self._ends = graph.edata, (src, dst)
        self.canonical_etype = _edge_type(graph)

    def edges(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        src, dst = self._ends
        return src, dst, torch.arange(len(src), dtype=src.dtype, device=src.device)

    def batch_size(self) -> int:
        return len(self._ends[0])

    __len__ = batch_size


class NodeBatch:
    """What a reduce function gets: nodes of one degree."""

    def __init__(self, ids: torch.Tensor, ntype: str, data: Features, mailbox: Any = None) -> None:
        self._ids, self.ntype, self.data, self.mailbox = ids, ntype, data, mailbox

    def nodes(self) -> torch.Tensor:
        return self._ids

    def batch_size(self) -> int:
        return len(self._ids)

    __len__ = batch_size


def update_all(
    graph: Any,
    message_fn: Any,
    reduce_fn: Any,
    apply_node_fn: Any = None,
    *,
    schedule: Schedule | None = None,
) -> None:
    """Send messages along all edges of a DGL graph, a block or a `TensorGraph`, reduce them, and
    set the results in `graph.dstdata`. For a fixed graph, pass its `schedule` by destination."""
    if len(getattr(graph, "canonical_etypes", ())) > 1:
        raise ValueError("the graph has several edge types: pass one of them, as graph[etype]")
    if isinstance(reduce_fn, Reducer):
        raise TypeError(
            "a DGL reduce function takes nodes: wrap the reducer, as in "
            "lambda nodes: {'h': reducer(nodes.mailbox['m'])}"
        )
    if not callable(reduce_fn):  # DGL's built-in reducers need no buckets.
        _check_is_dgl(graph, reduce_fn)
        graph.update_all(message_fn, reduce_fn, apply_node_fn)
        return
    src, dst = graph.edges()
    if isinstance(graph, TensorGraph):  # DGL checks this when a feature is set.
        _check_rows(graph.srcdata, graph.num_src_nodes())
        _check_rows(graph.dstdata, graph.num_dst_nodes())
        _check_rows(graph.edata, len(src))
    if schedule is not None:
        if schedule.is_padded:
            raise ValueError("DGL's functions know no padding: pass the schedule that it came from")
        check_schedule(schedule, dst, graph.num_dst_nodes())
    ids = torch.arange(graph.num_dst_nodes(), dtype=dst.dtype, device=dst.device)
    ntype, data = _edge_type(graph)[2], dict(graph.dstdata)
    results: Features = {}

    def reduce(mailbox: Features, own: tuple[torch.Tensor, Features]) -> Features:
        return _checked(reduce_fn(NodeBatch(own[0], ntype, own[1], mailbox)), "reduce")

    if len(dst):  # Without edges, DGL sets nothing.
        schedule = Schedule(dst, len(ids)) if schedule is None else schedule
        messages, gather = _messages(graph, message_fn, src, dst)
        results = schedule.reduce(reduce, messages, gather=gather, node_data=(ids, data))
        if not isinstance(graph, TensorGraph):
            results = {name: _initialized(graph, name, rows) for name, rows in results.items()}
    if apply_node_fn is not None:
        results = _checked(apply_node_fn(NodeBatch(ids, ntype, {**data, **results})), "apply")
        _check_rows(results, len(ids))
    graph.dstdata.update(results)


def _edge_type(graph: Any) -> Any:
    return getattr(graph, "canonical_etypes", [("_N", "_E", "_N")])[0]


def _check_rows(features: Features, count: int) -> None:
    for name, rows in features.items():
        if len(rows) != count:
            raise ValueError(f"feature {name!r} has {len(rows):,} rows, not {count:,}")


def _check_is_dgl(graph: Any, function: Any) -> None:
    if isinstance(graph, TensorGraph):
        name = getattr(function, "name", function)
        raise TypeError(f"the built-in {name!r} needs a DGL graph: write it as a Python function")


def _checked(result: Any, kind: str) -> Features:
    if not isinstance(result, Mapping):
        raise TypeError(
            f"a {kind} function must return a dict of tensors, got {type(result).__name__}"
        )
    return result


def _messages(graph: Any, message_fn: Any, src: Any, dst: Any) -> tuple[Features, Any]:
    """The values, and the index to gather them through."""
    if callable(message_fn):
        return _checked(message_fn(EdgeBatch(graph, src, dst)), "message"), None
    if getattr(message_fn, "name", None) == "copy_u":
        return {message_fn.out_field: graph.srcdata[message_fn.in_field]}, src
    _check_is_dgl(graph, message_fn)
    return sys.modules["dgl"].core.invoke_gsddmm(graph, message_fn), None


def _initialized(graph: Any, name: str, rows: torch.Tensor) -> torch.Tensor:
    """Nodes without messages get what `set_n_initializer` says, which by default is zeros."""
    frame = graph._node_frames[graph.get_ntype_id_from_dst(_edge_type(graph)[2])]
    initializer = frame.get_initializer(name)
    if initializer in (None, sys.modules["dgl"].init.zero_initializer):
        return rows
    initial = initializer(rows.shape, rows.dtype, rows.device, slice(0, len(rows)))
    return torch.where((graph.in_degrees() > 0).reshape(-1, *[1] * (rows.ndim - 1)), rows, initial)
