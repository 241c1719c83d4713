"""The edges of one type that a call sends messages along, from a DGL graph or a `TensorGraph`."""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..reducing.connection import Connection
from ..reducing.kernel_calls import IndexArrays
from ..reducing.messages.edge_list import EdgeList
from ..reducing.messages.exposed import is_changeable
from ..reducing.operations import TORCH
from ..reducing.reuse import check_schedule
from ..reducing.schedule import Schedule

Features: TypeAlias = Mapping[str, Tensor]
AnyGraph: TypeAlias = Any
"""A DGL graph or block, which has no types, or a `TensorGraph`."""
EdgeType: TypeAlias = str | tuple[str, str, str] | None

SPARSE_FORMATS = ["coo", "csr", "csc"]


def is_dgl(graph: AnyGraph) -> bool:
    return hasattr(graph, "canonical_etypes")


class Selected(Mapping[str, Tensor]):
    """Some rows of each feature, which are taken when they are first asked for."""

    def __init__(self, features: Features, rows: Tensor) -> None:
        self._features, self._rows = features, rows
        self._taken: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._taken:
            self._taken[name] = self._features[name].index_select(0, self._rows)
        return self._taken[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)


class Relation:
    """All edges of one type, and all their possible destinations, until `restrict` is called."""

    def __init__(self, graph: AnyGraph, etype: EdgeType, schedule: Schedule | None = None) -> None:
        self.edge_type = ("_N", "_E", "_N")
        self._remembered: dict[object, Schedule] = {}
        if is_dgl(graph):
            self.edge_type = graph.to_canonical_etype(etype)
            # DGL replaces this index when the edges change, and keeps its own formats in it too.
            self._remembered = graph._graph._cache.setdefault((__name__, self.edge_type), {})
            graph = graph[self.edge_type] if len(graph.canonical_etypes) > 1 else graph
        elif etype not in (None, "_E", self.edge_type):
            raise ValueError(f"a TensorGraph has one edge type, so leave etype out, got {etype!r}")
        else:  # DGL checks this when a feature is set.
            check_rows(graph.srcdata, graph.num_src_nodes())
            check_rows(graph.dstdata, graph.num_dst_nodes())
            check_rows(graph.edata, graph.num_edges())
        self.graph, self.is_whole = graph, True
        self.num_nodes: int = graph.num_dst_nodes()
        self.num_edges: int = graph.num_edges()
        self.edges: Tensor | None = None
        self.edata: Features = graph.edata
        self.node_data: Features = graph.dstdata
        if schedule is not None:
            if schedule.is_padded:
                raise ValueError("DGL's functions know no padding: pass the schedule it came from")
            check_schedule(schedule, self.dst, self.num_nodes)
            self._remembered = {"by destination": schedule}

    @functools.cached_property
    def unrestricted(self) -> AnyGraph:
        """The graph, free to take the sparse format that each of DGL's methods needs."""
        graph = self.graph
        if is_dgl(graph) and sum(map(len, graph.formats().values())) < len(SPARSE_FORMATS):
            return graph.formats(SPARSE_FORMATS)
        return graph

    # With a remembered schedule, a built-in function needs none of these arrays.
    @functools.cached_property
    def _ends(self) -> tuple[Tensor, Tensor]:
        src, dst = self.unrestricted.edges()
        return src, dst

    @functools.cached_property
    def _index(self) -> Tensor:
        return self.dst

    @functools.cached_property
    def nodes(self) -> Tensor:
        return torch.arange(self.num_nodes, dtype=self.dst.dtype, device=self.dst.device)

    @property
    def src(self) -> Tensor:
        return self._ends[0]

    @property
    def dst(self) -> Tensor:
        return self._ends[1]

    def restrict(self, edges: Tensor, nodes: Tensor) -> None:
        """To these edges, and to these ascending nodes, among which all of them end."""
        self._ends = self.src.index_select(0, edges), self.dst.index_select(0, edges)
        self.num_nodes, self.num_edges = len(nodes), len(edges)
        self.edges, self.nodes, self.is_whole = edges, nodes, False
        self.edata, self.node_data = Selected(self.edata, edges), Selected(self.node_data, nodes)
        self._index, self._remembered = torch.searchsorted(nodes, self.dst), {}

    def schedule(self) -> Schedule:
        return self._once("by destination", lambda: Schedule(self._index, self.num_nodes))

    def from_sources(self) -> Schedule:
        sources = self.graph.num_src_nodes()
        return self._once("gathering", lambda: self.schedule().with_gather(self.src, sources))

    def edge_list(self) -> EdgeList:
        """On the schedule. One that is remembered has its sources laid out too."""
        is_remembered = is_dgl(self.graph) and self.is_whole
        structure = (self.from_sources() if is_remembered else self.schedule())._structure
        index_arrays = structure.index_arrays_beside(TORCH, self.dst)
        if not is_remembered:  # A schedule that was given may have another gather.
            index_arrays = IndexArrays(*index_arrays.layout)
        counts = (self.num_nodes, self.graph.num_src_nodes())
        connection = Connection(TORCH, index_arrays, *counts)
        return EdgeList(self.src, self.dst, is_changeable, connection)

    def _once(self, name: str, build: Callable[[], Schedule]) -> Schedule:
        if name not in self._remembered:
            with torch.inference_mode(False):  # Training may follow.
                self._remembered[name] = build()
        return self._remembered[name]

    def with_initial_rows(self, name: str, rows: Tensor) -> Tensor:
        """Nodes without messages get what `set_n_initializer` says, which by default is zeros."""
        initializer = self._frame().get_initializer(name) if is_dgl(self.graph) else None
        if initializer is None or initializer is sys.modules["dgl"].init.zero_initializer:
            return rows
        initial = initializer(rows.shape, rows.dtype, rows.device, slice(0, len(rows)))
        is_busy = self._index.bincount(minlength=len(rows)) > 0
        return torch.where(is_busy.reshape(-1, *[1] * (rows.ndim - 1)), rows, initial)

    def store(self, results: Features) -> None:
        """Set the features of `nodes`. Other nodes keep theirs."""
        check_rows(results, self.num_nodes)
        data = self.graph.dstdata
        if self.is_whole:
            data.update(results)
        elif is_dgl(self.graph):
            self._frame().update_row(self.nodes, dict(results))
        else:
            for name, rows in results.items():
                shape = (self.graph.num_dst_nodes(), *rows.shape[1:])
                before = data[name] if name in data else rows.new_zeros(shape)
                data[name] = before.index_copy(0, self.nodes.long(), rows)

    def _frame(self) -> Any:
        return self.graph._node_frames[self.graph.get_ntype_id_from_dst(self.edge_type[2])]


def check_rows(features: Features, count: int) -> None:
    for name, rows in features.items():
        if len(rows) != count:
            raise ValueError(f"feature {name!r} has {len(rows):,} rows, not {count:,}")
