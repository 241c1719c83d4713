"""The immutable edge list that every file and library is read into."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from bucketing_kernels.ordering import Array

from ..arrays.ids import IdArray
from ..tables.columns import ColumnChoice
from .nodes import (
    Nodes,
    check_ends,
    counts_from_zero,
    declared_nodes,
    host_ids,
    list_nodes,
    positions_among,
    read_only,
)


@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class Graph:
    """Edge `i` goes from node `src[i]` to node `dst[i]`. All arrays are read-only NumPy arrays.

    `nodes` declares the nodes, as a count or as ids; by default they are the ids that occur.
    In a two-mode graph `nodes` is the destination side, and `src_nodes` the source side.
    `names`, `node_types` and `node_features` have a row for each of the nodes 0, 1, 2, ..., and
    `edge_features` has one for each edge.

    >>> Graph([0, 0, 7], [1, 7, 1]).nodes.tolist()
    [0, 1, 7]
    """

    src: Array
    dst: Array
    names: Array | None
    node_types: Array | None
    edge_features: Array | None
    node_features: Array | None
    two_mode: bool
    declared_nodes: range | Array | None
    declared_src_nodes: range | Array | None

    def __init__(
        self,
        src: IdArray,
        dst: IdArray,
        nodes: Nodes | None = None,
        *,
        names: Any = None,
        node_types: Any = None,
        edge_features: Any = None,
        node_features: Any = None,
        src_nodes: Nodes | None = None,
        two_mode: bool = False,
    ) -> None:
        src, dst = host_ids("src", src), host_ids("dst", dst)
        if len(src) != len(dst):
            raise ValueError(f"src has {len(src):,} entries but dst has {len(dst):,}")
        two_mode = two_mode or src_nodes is not None
        nodes = declared_nodes("nodes", nodes)
        if isinstance(names, list | tuple) and not all(type(name) is int for name in names):
            names = np.fromiter(names, object, len(names))
        per_node = {"names": names, "node_types": node_types, "node_features": node_features}
        for name, rows in per_node.items():
            if rows is not None:
                nodes = range(len(rows)) if nodes is None else nodes
                if two_mode or not isinstance(nodes, range) or nodes.start:
                    raise ValueError(f"{name} needs a one-mode graph with the nodes 0, 1, 2, ...")
                per_node[name] = _rows(name, rows, len(nodes), "nodes")
        src_nodes = declared_nodes("src_nodes", src_nodes) if two_mode else nodes
        check_ends("src", src, src_nodes)
        check_ends("dst", dst, nodes)
        if edge_features is not None:
            edge_features = _rows("edge_features", edge_features, len(src), "edges")
        vars(self).update(per_node, src=src, dst=dst, edge_features=edge_features)
        vars(self).update(two_mode=two_mode, declared_nodes=nodes, declared_src_nodes=src_nodes)

    @functools.cached_property
    def nodes(self) -> Array:
        """Ascending. Pass them as `recv_ids` to get the zero bucket."""
        ends = (self.dst,) if self.two_mode else (self.src, self.dst)
        return list_nodes(self.declared_nodes, ends)

    @functools.cached_property
    def src_nodes(self) -> Array:
        return list_nodes(self.declared_src_nodes, (self.src,)) if self.two_mode else self.nodes

    def positions(self) -> tuple[Array, Array]:
        """`src` and `dst` as contiguous indices into `nodes`."""
        if self.two_mode:
            raise ValueError("the sides of a two-mode graph share id numbers: shift one side's ids")
        return positions_among(self.nodes, self.src, self.dst)

    def ids_at(self, positions: Array) -> Array:
        return positions if counts_from_zero(self.nodes) else self.nodes[positions]

    def replace(self, **changes: Any) -> Graph:
        """A graph with some of the constructor's arguments changed."""
        fields = ("src", "dst", "names", "node_types", "edge_features", "node_features", "two_mode")
        arguments = {name: getattr(self, name) for name in fields}
        arguments["nodes"] = self.declared_nodes
        if changes.get("two_mode", self.two_mode):
            arguments["src_nodes"] = self.declared_src_nodes
        return Graph(**arguments | changes)

    def reversed(self) -> Graph:
        """Every edge turned round, for bucketing by source."""
        src_nodes = self.declared_nodes if self.two_mode else None
        nodes = self.declared_src_nodes
        return self.replace(src=self.dst, dst=self.src, nodes=nodes, src_nodes=src_nodes)

    def undirected(self) -> Graph:
        """The edges, and then the reverse of each that is not a self-loop."""
        if self.two_mode:
            raise ValueError(
                "a two-mode graph cannot be made undirected, since its sides share id numbers: "
                "bucket each side on its own, with --by"
            )
        keep, features = self.src != self.dst, self.edge_features
        return self.replace(
            src=np.concatenate([self.src, self.dst[keep]]),
            dst=np.concatenate([self.dst, self.src[keep]]),
            edge_features=None if features is None else np.concatenate([features, features[keep]]),
        )

    @classmethod
    def from_table(
        cls, table: Any, source: ColumnChoice = None, target: ColumnChoice = None
    ) -> Graph:
        """One edge for each row of a pandas, Polars or Arrow table."""
        from ..tables.frames import table_ends

        src, dst, names = table_ends(table, source, target)
        return cls(src, dst, names=names)

    @classmethod
    def from_scipy(cls, matrix: Any) -> Graph:
        """One edge, from row to column, for each stored entry. Two-mode unless it is square."""
        if matrix.ndim != 2:
            raise ValueError(f"the matrix must be two-dimensional, got shape {matrix.shape}")
        entries, (rows, columns) = matrix.tocoo(), matrix.shape
        return cls(entries.row, entries.col, columns, src_nodes=None if rows == columns else rows)

    @classmethod
    def from_networkx(cls, graph: Any) -> Graph:
        """Integer nodes keep their ids, and others become `names`. Undirected edges go twice."""
        labels = list(graph)
        is_numbered = all(isinstance(label, int | np.integer) for label in labels)
        ids = {label: int(label) if is_numbered else index for index, label in enumerate(labels)}
        ends = np.array([(ids[u], ids[v]) for u, v in graph.edges()], np.int64).reshape(-1, 2)
        result = cls(
            ends[:, 0], ends[:, 1], list(ids.values()), names=None if is_numbered else labels
        )
        return result if graph.is_directed() else result.undirected()

    @classmethod
    def from_edge_index(
        cls, edge_index: Any, num_nodes: int | tuple[int, int] | None = None
    ) -> Graph:
        """From PyG's `(2, edges)` array. `num_nodes=(sources, destinations)` makes it two-mode."""
        if len(edge_index) != 2:
            raise ValueError(f"edge_index must have 2 rows, got {len(edge_index):,}: transpose it")
        src_nodes, nodes = num_nodes if isinstance(num_nodes, tuple) else (None, num_nodes)
        return cls(edge_index[0], edge_index[1], nodes, src_nodes=src_nodes)

    def __repr__(self) -> str:
        sides = f"{len(self.src_nodes):,} + " if self.two_mode else ""
        return f"<Graph of {len(self.src):,} edges and {sides}{len(self.nodes):,} nodes>"


def _rows(name: str, rows: Any, count: int, unit: str) -> Array:
    array = np.asarray(rows)
    if len(array) != count:
        raise ValueError(f"{name} has {len(array):,} rows for {count:,} {unit}")
    return read_only(array)
