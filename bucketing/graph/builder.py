"""Make a graph one node and one edge at a time, or from any tree."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bucketing_kernels.ordering import Array

from . import Graph

MAX_TREE_NODES = 20_000_000
_DONE = object()


class GraphBuilder:
    """Nodes and edges are numbered as they are added. `node_data` and `edge_data` keep what was
    given with them.

    >>> builder = GraphBuilder()
    >>> builder.add_edge(builder.add_node(name="test"), builder.add_node(name="body"), "T")
    0
    >>> builder.build().names.tolist(), builder.edge_data
    (['test', 'body'], ['T'])
    """

    def __init__(self) -> None:
        self.node_data: list[Any] = []
        self.edge_data: list[Any] = []
        self._nodes: list[tuple[Any, ...]] = []
        self._edges: list[tuple[Any, ...]] = []

    def add_node(
        self,
        data: Any = None,
        *,
        name: str | None = None,
        node_type: int | None = None,
        features: Any = None,
    ) -> int:
        self.node_data.append(data)
        self._nodes.append((name, node_type, features))
        return len(self._nodes) - 1

    def add_edge(self, src: int, dst: int, data: Any = None, *, features: Any = None) -> int:
        for end in (src, dst):
            if not 0 <= operator.index(end) < len(self._nodes):
                raise IndexError(f"there is no node {end}: add it before its edges")
        self.edge_data.append(data)
        self._edges.append((src, dst, features))
        return len(self._edges) - 1

    def build(self) -> Graph:
        """A node without a name, among others that have one, is named by its number."""
        names, types, node_features = list(zip(*self._nodes, strict=True)) or [()] * 3
        src, dst, edge_features = list(zip(*self._edges, strict=True)) or [()] * 3
        is_named = any(name is not None for name in names)
        return Graph(
            np.array(src, np.int64),
            np.array(dst, np.int64),
            len(names),
            names=[str(at if name is None else name) for at, name in enumerate(names)]
            if is_named
            else None,
            node_types=_column("node", "a node_type", types, np.int32),
            node_features=_column("node", "features", node_features, np.float32),
            edge_features=_column("edge", "features", edge_features, np.float32),
        )


def _column(owner: str, what: str, rows: tuple[Any, ...], dtype: Any) -> Array | None:
    if all(row is None for row in rows):
        return None
    for at, row in enumerate(rows):
        if row is None or (dtype is np.float32 and np.shape(row) != np.shape(rows[0])):
            raise ValueError(
                f"{owner} {at} lacks {what} like the others': give all or none, of one shape"
            )
    return np.array(rows, dtype)


def tree_graph(
    root: Any,
    children: Callable[[Any], Iterable[Any]],
    *,
    node_type: Callable[[Any], int] | None = None,
    name: Callable[[Any], str] | None = None,
    node_features: Callable[[Any], Any] | None = None,
    edge_features: Callable[[Any, Any], Any] | None = None,
) -> Graph:
    """A node for each occurrence, in pre-order, and edges from parent to child.

    `edge_features` gets the parent and the child. Features are stored as float32.
    """
    builder = GraphBuilder()
    path: list[tuple[int, Any]] = []
    ancestors: set[int] = set()

    def enter(item: Any) -> None:
        if id(item) in ancestors:
            raise ValueError(f"a {type(item).__name__} is its own descendant, so this is no tree")
        if len(builder.node_data) == MAX_TREE_NODES:
            raise ValueError(f"the tree has over {MAX_TREE_NODES:,} nodes: build it from arrays")
        node = builder.add_node(
            item,
            name=name(item) if name else None,
            node_type=node_type(item) if node_type else None,
            features=node_features(item) if node_features else None,
        )
        if path:
            parent = path[-1][0]
            features = edge_features(builder.node_data[parent], item) if edge_features else None
            builder.add_edge(parent, node, features=features)
        path.append((node, iter(children(item))))
        ancestors.add(id(item))

    enter(root)
    while path:
        if (child := next(path[-1][1], _DONE)) is _DONE:
            ancestors.remove(id(builder.node_data[path.pop()[0]]))
        else:
            enter(child)
    return builder.build()
