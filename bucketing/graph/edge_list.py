"""The immutable edge list that every file and library is read into."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bucketing_kernels.ordering import Ids

from ..arrays.ids import IdArray
from ..arrays.libraries import is_cupy, is_torch, to_host
from ..tables.columns import ColumnChoice
from .frozen import check_file_unchanged, freeze, frozen_copy, is_mapped_for_reading
from .nodes import (
    Nodes,
    check_ends,
    counts_from_zero,
    declared_nodes,
    list_nodes,
    own_ends,
    own_names,
    positions_among,
)
from .repeats import first_occurrences

Rows: TypeAlias = NDArray[Any]
"""A row for each node or each edge, of the user's own type."""
Names: TypeAlias = ArrayLike | Sequence[Hashable]


class GraphArguments(TypedDict, total=False):
    """The arguments of `Graph`, as keywords."""

    src: IdArray
    dst: IdArray
    nodes: Nodes | None
    names: Names | None
    node_types: ArrayLike | None
    edge_features: ArrayLike | None
    node_features: ArrayLike | None
    src_nodes: Nodes | None
    src_names: Names | None
    two_mode: bool


class SparseMatrix(Protocol):
    """Any of SciPy's sparse matrices and arrays."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def tocoo(self) -> Any: ...


class NetworkXGraph(Protocol):
    """Any of NetworkX's four classes of graphs."""

    def __iter__(self) -> Iterator[Hashable]: ...
    def is_directed(self) -> bool: ...
    @property
    def edges(self) -> Any: ...


@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class Graph:
    """An immutable edge list: edge `i` goes from node `src[i]` to node `dst[i]`.

    A graph keeps its own copy of what it is given, as read-only NumPy arrays. Only features in a
    file that is mapped for reading stay where they are.

    Args:
        src: `(edges,)` integer ids, of any array library or as a list.
        dst: `(edges,)`, likewise.
        nodes: the nodes, as a count or as ids. By default they are the ids that occur. In a
            two-mode graph they are the destination side.
        names: `(nodes,)`, if the nodes are 0, 1, 2, ...
        node_types: `(nodes,)`, for a one-mode graph with such nodes.
        edge_features: `(edges, ...)`.
        node_features: `(nodes, ...)`, for the same graphs as `node_types`.
        src_nodes: the source side, given like `nodes`. It makes the graph two-mode.
        src_names: like `names`, for the source side. It makes the graph two-mode.
        two_mode: whether sources and destinations are different nodes, whatever their ids.

    Raises:
        TypeError: if ids are not integers.
        ValueError: if lengths disagree, or an end is not among the declared nodes.

    >>> Graph([0, 0, 7], [1, 7, 1]).nodes.tolist()
    [0, 1, 7]
    """

    src: Ids
    dst: Ids
    names: Rows | None
    src_names: Rows | None
    node_types: Rows | None
    two_mode: bool
    declared_nodes: range | Ids | None
    declared_src_nodes: range | Ids | None
    _edge_features: Rows | None
    _node_features: Rows | None

    def __init__(
        self,
        src: IdArray,
        dst: IdArray,
        nodes: Nodes | None = None,
        *,
        names: Names | None = None,
        node_types: ArrayLike | None = None,
        edge_features: ArrayLike | None = None,
        node_features: ArrayLike | None = None,
        src_nodes: Nodes | None = None,
        src_names: Names | None = None,
        two_mode: bool = False,
    ) -> None:
        own_src, own_dst = own_ends(src, dst)
        two_mode = two_mode or src_nodes is not None or src_names is not None
        per_node = {
            "names": _own_rows("names", _name_array(names)),
            "node_types": _own_rows("node_types", node_types),
            "node_features": _own_rows("node_features", node_features),
        }
        if two_mode and (node_types is not None or node_features is not None):
            raise ValueError("node_types and node_features need a one-mode graph")
        own_src_names = _own_rows("src_names", _name_array(src_names))
        declared = declared_src = _nodes_with_rows(declared_nodes("nodes", nodes), per_node)
        if two_mode:
            declared_src = _nodes_with_rows(
                declared_nodes("src_nodes", src_nodes), {"src_names": own_src_names}
            )
        check_ends("src", own_src, declared_src)
        check_ends("dst", own_dst, declared)
        per_edge = _own_rows("edge_features", edge_features)
        if per_edge is not None:
            _check_length("edge_features", per_edge, len(own_src), "edges")
        vars(self).update(
            src=own_src,
            dst=own_dst,
            names=per_node["names"],
            src_names=own_src_names,
            node_types=per_node["node_types"],
            two_mode=two_mode,
            declared_nodes=declared,
            declared_src_nodes=declared_src,
            _edge_features=per_edge,
            _node_features=per_node["node_features"],
        )

    @property
    def edge_features(self) -> Rows | None:
        """`(edges, ...)`. Raises `ValueError` if they lie in a file that has changed."""
        check_file_unchanged(self._edge_features)
        return self._edge_features

    @property
    def node_features(self) -> Rows | None:
        """`(nodes, ...)`. Raises `ValueError` if they lie in a file that has changed."""
        check_file_unchanged(self._node_features)
        return self._node_features

    @functools.cached_property
    def nodes(self) -> Ids:
        """`(nodes,)` ascending ids. Pass them as `recv_ids` to get the zero bucket."""
        ends = (self.dst,) if self.two_mode else (self.src, self.dst)
        return list_nodes(self.declared_nodes, ends)

    @functools.cached_property
    def src_nodes(self) -> Ids:
        """The ascending ids of a two-mode graph's source side, and otherwise `nodes`."""
        return list_nodes(self.declared_src_nodes, (self.src,)) if self.two_mode else self.nodes

    def positions(self) -> tuple[Ids, Ids]:
        """`src` and `dst` as contiguous indices into `nodes`, each `(edges,)`.

        Raises:
            ValueError: for a two-mode graph.
        """
        if self.two_mode:
            raise ValueError("the sides of a two-mode graph share id numbers: shift one side's ids")
        return positions_among(self.nodes, self.src, self.dst)

    def ids_at(self, positions: Ids) -> Ids:
        """The ids of the nodes at `positions` in `nodes`, in the same shape."""
        return positions if counts_from_zero(self.nodes) else self.nodes[positions]

    def replace(self, **changes: Unpack[GraphArguments]) -> Graph:
        """A graph with some of the constructor's arguments changed, and with its errors."""
        arguments = GraphArguments(
            src=self.src,
            dst=self.dst,
            nodes=self.declared_nodes,
            names=self.names,
            node_types=self.node_types,
            edge_features=self._edge_features,
            node_features=self._node_features,
            two_mode=self.two_mode,
        )
        if changes.get("two_mode", self.two_mode):
            arguments["src_nodes"] = self.declared_src_nodes
            arguments["src_names"] = self.src_names
        arguments.update(changes)
        return Graph(**arguments)

    def reversed(self) -> Graph:
        """Every edge turned round, for bucketing by source."""
        if not self.two_mode:
            return self.replace(src=self.dst, dst=self.src)
        return self.replace(
            src=self.dst,
            dst=self.src,
            nodes=self.declared_src_nodes,
            names=self.src_names,
            src_nodes=self.declared_nodes,
            src_names=self.names,
        )

    def deduplicated(self) -> Graph:
        """Each (source, destination) once. The first is kept, in its place and with its features.

        >>> Graph([5, 0, 5], [1, 1, 1]).deduplicated().src.tolist()
        [5, 0]
        """
        keep, features = first_occurrences(self.src, self.dst), self.edge_features
        return self.replace(
            src=freeze(self.src[keep]),
            dst=freeze(self.dst[keep]),
            edge_features=None if features is None else freeze(features[keep]),
        )

    def undirected(self) -> Graph:
        """The edges, and then the reverse of each that is not a self-loop, with its features.

        Raises:
            ValueError: for a two-mode graph.
        """
        if self.two_mode:
            raise ValueError(
                "a two-mode graph cannot be made undirected, since its sides share id numbers: "
                "leave that step out, and bucket each side on its own"
            )
        keep, features = self.src != self.dst, self.edge_features
        if features is not None:
            features = freeze(np.concatenate([features, features[keep]]))
        return self.replace(
            src=freeze(np.concatenate([self.src, self.dst[keep]])),
            dst=freeze(np.concatenate([self.dst, self.src[keep]])),
            edge_features=features,
        )

    @classmethod
    def from_table(
        cls,
        table: object,
        source: ColumnChoice = None,
        target: ColumnChoice = None,
        *,
        two_mode: bool | None = None,
    ) -> Graph:
        """One edge for each row of a table. Text ids are numbered, and become `names`.

        Args:
            table: a pandas, Polars or Arrow table.
            source: the column of sources, by name or by position from 0. It can be left out if
                there are two columns, or if the ends have usual names such as "src" and "dst".
            target: the column of destinations, likewise.
            two_mode: whether the two columns hold different kinds of nodes. By default they do if
                they are named for users and items.

        Raises:
            ValueError: if it is unclear which columns are meant, or an id is missing or fractional.
        """
        from ..tables.frames import table_ends

        (src, dst, names), has_two_sides = table_ends(table, source, target)
        if two_mode is None:
            two_mode = has_two_sides
        if two_mode and names is not None:
            (src, src_names), (dst, names) = own_names(src, names), own_names(dst, names)
            return cls(src, dst, names=names, src_names=src_names)
        return cls(src, dst, names=names, two_mode=two_mode)

    @classmethod
    def from_scipy(cls, matrix: SparseMatrix) -> Graph:
        """One edge, from row to column, for each stored entry. Two-mode unless it is square.

        Raises:
            ValueError: unless `matrix` has two dimensions.
        """
        if len(matrix.shape) != 2:
            raise ValueError(f"the matrix must be two-dimensional, got shape {matrix.shape}")
        entries, (rows, columns) = matrix.tocoo(), matrix.shape
        return cls(entries.row, entries.col, columns, src_nodes=None if rows == columns else rows)

    @classmethod
    def from_networkx(cls, graph: NetworkXGraph, edge_features: ArrayLike | None = None) -> Graph:
        """The nodes and edges of a NetworkX graph, without their attributes.

        Integer nodes keep their ids, and others become `names`. An undirected edge goes both ways.
        `edge_features` has a row for each of `graph.edges`.
        """
        labels = list(graph)
        ids = {label: int(label) for label in labels if isinstance(label, int | np.integer)}
        is_numbered = len(ids) == len(labels)
        numbers = ids if is_numbered else {label: at for at, label in enumerate(labels)}
        pairs: Iterable[tuple[Any, Any]] = graph.edges()
        ends = np.array([(numbers[u], numbers[v]) for u, v in pairs], np.int64).reshape(-1, 2)
        names = None if is_numbered else labels
        result = cls(
            ends[:, 0], ends[:, 1], list(numbers.values()), names=names, edge_features=edge_features
        )
        return result if graph.is_directed() else result.undirected()

    @classmethod
    def from_edge_index(
        cls, edge_index: Any, num_nodes: int | tuple[int, int] | None = None
    ) -> Graph:
        """From PyG's edge list.

        Args:
            edge_index: `(2, edges)` integer ids of any array library, the sources first.
            num_nodes: the number of nodes, or `(sources, destinations)` for a two-mode graph.

        Raises:
            ValueError: for another shape, or an id beyond `num_nodes`.
        """
        if len(edge_index) != 2:
            raise ValueError(f"edge_index must have 2 rows, got {len(edge_index):,}: transpose it")
        src_nodes, nodes = num_nodes if isinstance(num_nodes, tuple) else (None, num_nodes)
        return cls(edge_index[0], edge_index[1], nodes, src_nodes=src_nodes)

    def __getstate__(self) -> dict[str, object]:
        names = [field.name.removeprefix("_") for field in dataclasses.fields(self)]
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickled arrays are writable, so they go through the constructor like any others."""
        Graph.__init__(
            self,
            state["src"],
            state["dst"],
            state["declared_nodes"],
            names=state["names"],
            node_types=state["node_types"],
            edge_features=state["edge_features"],
            node_features=state["node_features"],
            src_nodes=state["declared_src_nodes"] if state["two_mode"] else None,
            src_names=state.get("src_names"),  # The pickles of 0.2.0 have none.
            two_mode=state["two_mode"],
        )

    def __repr__(self) -> str:
        sides = f"{len(self.src_nodes):,} + " if self.two_mode else ""
        return f"<Graph of {len(self.src):,} edges and {sides}{len(self.nodes):,} nodes>"


def _name_array(names: Names | None) -> Rows | None:
    """In a list, a name may be any object, such as a tuple, which must stay one entry."""
    if isinstance(names, list | tuple) and not all(type(name) is int for name in names):
        return freeze(np.fromiter(names, object, len(names)))
    return None if names is None else np.asarray(names)


def _own_rows(name: str, rows: ArrayLike | None) -> Rows | None:
    if rows is None:
        return None
    array = to_host(rows) if is_cupy(rows) or is_torch(rows) else np.asarray(rows)
    if array.ndim == 0:
        raise ValueError(f"{name} must be an array or a list of rows, got {type(rows).__name__}")
    if name.endswith("features") and is_mapped_for_reading(array):  # They may exceed the memory.
        return array
    is_variable_text = array.dtype.kind == "T"  # NumPy cannot lend the memory of these.
    return frozen_copy(array.astype(object) if is_variable_text else array)


def _nodes_with_rows(
    declared: range | Ids | None, per_node: dict[str, Rows | None]
) -> range | Ids | None:
    """Arrays with a row for each node declare the nodes 0, 1, 2, ..., or must agree with them."""
    for name, rows in per_node.items():
        if rows is not None:
            declared = range(len(rows)) if declared is None else declared
            if not isinstance(declared, range) or declared.start:
                raise ValueError(f"{name} needs a graph with the nodes 0, 1, 2, ...")
            _check_length(name, rows, len(declared), "nodes")
    return declared


def _check_length(name: str, rows: Rows, count: int, unit: str) -> None:
    if len(rows) != count:
        raise ValueError(f"{name} has {len(rows):,} rows for {count:,} {unit}")
