"""Make a graph one node and one edge at a time, or from any tree."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bucketing_kernels.ordering import Array

from . import Graph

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
            if not (hasattr(end, "__index__") and 0 <= end < len(self._nodes) // 3):
                raise IndexError(f"there is no node {end!r}: pass a number that add_node returned")
        self._edges += src, dst, _copied(features)
        self.edge_data.append(data)
        return len(self._edges) // 3 - 1

    def build(self) -> Graph:
        """A node without a name, among others that have one, is named by its number."""
        names, types, node_features = (self._nodes[at::3] for at in range(3))
        src, dst, edge_features = (self._edges[at::3] for at in range(3))
        return _assemble(len(names), src, dst, names, types, node_features, edge_features)


def _type_number(node_type: Any) -> Any:
    if node_type is not None and not hasattr(node_type, "__index__"):
        raise TypeError(f"a node_type must be an integer, got {node_type!r}: number the types")
    return node_type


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
    items, parents = _pre_order(root, children)
    pairs = zip(map(items.__getitem__, parents), items[1:], strict=True)
    return _assemble(
        len(items),
        parents,
        np.arange(1, len(items)),
        list(map(name, items)) if name else (),
        list(map(_type_number, map(node_type, items))) if node_type else (),
        [_copied(node_features(item)) for item in items] if node_features else (),
        [_copied(edge_features(*pair)) for pair in pairs] if edge_features else (),
    )


def _pre_order(root: Any, children: Callable[[Any], Iterable[Any]]) -> tuple[list[Any], list[int]]:
    """Every occurrence, and the parent of each but the root."""
    items, parents, ancestors = [root], [], {id(root)}
    path = [(0, iter(children(root)))]
    while path:
        parent, rest = path[-1]
        for item in rest:
            if id(item) in ancestors:
                kind = type(item).__name__
                raise ValueError(f"a {kind} is its own descendant, so this is no tree")
            if len(items) == MAX_TREE_NODES:
                raise ValueError(f"the tree has over {len(items):,} nodes: build it from arrays")
            ancestors.add(id(item))
            path.append((len(items), iter(children(item))))
            items.append(item)
            parents.append(parent)
            break
        else:
            ancestors.remove(id(items[path.pop()[0]]))
    return items, parents
