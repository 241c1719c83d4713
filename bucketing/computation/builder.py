"""Make a graph one node and one edge at a time, or from any tree."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bucketing_kernels.ordering import Array

from ..graph import Graph

MAX_TREE_NODES = 20_000_000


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
        # Three entries for each: tuples would keep the garbage collector busy.
        self._nodes: list[Any] = []
        self._edges: list[Any] = []

    def add_node(
        self,
        data: Any = None,
        *,
        name: str | None = None,
        node_type: int | None = None,
        features: Any = None,
    ) -> int:
        self._nodes += name, _type_number(node_type), _copied(features)
        self.node_data.append(data)
        return len(self._nodes) // 3 - 1

    def add_edge(self, src: int, dst: int, data: Any = None, *, features: Any = None) -> int:
        for end in (src, dst):
            if not 0 <= _integer("an edge's end", end) < len(self._nodes) // 3:
                raise IndexError(f"there is no node {end!r}: pass a number that add_node returned")
        self._edges += src, dst, _copied(features)
        self.edge_data.append(data)
        return len(self._edges) // 3 - 1

    def build(self) -> Graph:
        """A node without a name, among others that have one, is named by its number."""
        names, types, node_features = (self._nodes[at::3] for at in range(3))
        src, dst, edge_features = (self._edges[at::3] for at in range(3))
        return _assemble(len(names), src, dst, names, types, node_features, edge_features)


def _integer(what: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, got {value!r}: pass its number") from None


def _type_number(node_type: Any) -> int | None:
    return None if node_type is None else _integer("a node_type", node_type)


def _copied(features: Any) -> Array | None:
    """The caller may fill one buffer again for the next row."""
    return None if features is None else np.asarray(features, np.float32).copy()


def _assemble(count: int, src: Any, dst: Any, *columns: Sequence[Any]) -> Graph:
    names, types, node_features, edge_features = columns
    texts = [str(at if name is None else name) for at, name in enumerate(names)]
    return Graph(
        np.array(src, np.int64),
        np.array(dst, np.int64),
        count,
        names=texts if any(name is not None for name in names) else None,
        node_types=_column("node", "a node_type", types, np.int32),
        node_features=_column("node", "features", node_features, np.float32),
        edge_features=_column("edge", "features", edge_features, np.float32),
    )


def _column(owner: str, what: str, rows: Sequence[Any], dtype: Any) -> Array | None:
    if all(row is None for row in rows):
        return None
    for at, row in enumerate(rows):
        if row is None or (dtype is np.float32 and row.shape != rows[0].shape):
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
    items: list[Any] = []
    parents, names, types, node_rows, edge_rows = [], [], [], [], []
    for parent, item in _pre_order(root, children):
        items.append(item)
        parents.append(parent)
        if name:
            names.append(name(item))
        if node_type:
            types.append(_type_number(node_type(item)))
        if node_features:
            node_rows.append(_copied(node_features(item)))
        if edge_features and parent >= 0:
            edge_rows.append(_copied(edge_features(items[parent], item)))
    src, dst = parents[1:], np.arange(1, len(items))
    return _assemble(len(items), src, dst, names, types, node_rows, edge_rows)


def _pre_order(root: Any, children: Callable[[Any], Iterable[Any]]) -> Iterator[tuple[int, Any]]:
    """Every occurrence with its parent's number, before its own children are asked for."""
    path: list[tuple[int, Any, Iterator[Any]]] = [(-1, None, iter([root]))]
    ancestors, count = set[int](), 0
    while path:
        parent, _, rest = path[-1]
        for item in rest:
            if id(item) in ancestors:
                kind = type(item).__name__
                raise ValueError(f"a {kind} is its own descendant, so this is no tree")
            if count == MAX_TREE_NODES:
                raise ValueError(f"the tree has over {count:,} nodes: build it from arrays")
            yield parent, item
            ancestors.add(id(item))
            path.append((count, item, iter(children(item))))
            count += 1
            break
        else:
            ancestors.discard(id(path.pop()[1]))
