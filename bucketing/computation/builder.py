"""Make a graph one node and one edge at a time, or from any tree."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..graph import Graph
from ..graph.frozen import freeze

MAX_TREE_NODES = 20_000_000

TreeNode = TypeVar("TreeNode")
Features: TypeAlias = NDArray[np.float32]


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
        self._columns = _GraphLists()

    def add_node(
        self,
        data: object = None,
        *,
        name: str | None = None,
        node_type: int | None = None,
        features: ArrayLike | None = None,
    ) -> int:
        """Add a node, and return its number. `features` are copied, as float32.

        Raises:
            TypeError: if `node_type` is not an integer.
        """
        number, row = _type_number(node_type), _copied(features)
        columns = self._columns
        columns.names.append(name)
        columns.node_types.append(number)
        columns.node_features.append(row)
        self.node_data.append(data)
        return len(columns.names) - 1

    def add_edge(
        self, src: int, dst: int, data: object = None, *, features: ArrayLike | None = None
    ) -> int:
        """Add an edge between two nodes' numbers, and return its own. `features` are copied.

        Raises:
            IndexError: if an end is not a number that `add_node` returned.
        """
        columns = self._columns
        for end in (src, dst):
            if not 0 <= _integer("an edge's end", end) < len(columns.names):
                raise IndexError(f"there is no node {end!r}: pass a number that add_node returned")
        columns.edge_features.append(_copied(features))
        columns.src.append(src)
        columns.dst.append(dst)
        self.edge_data.append(data)
        return len(columns.src) - 1

    def build(self) -> Graph:
        """The graph so far. A node without a name, among named ones, is named by its number.

        Raises:
            ValueError: if only some nodes or edges have types or features, or their shapes differ.
        """
        return self._columns.to_graph(len(self._columns.names))


class _GraphLists:
    """A list for each of a graph's arrays: a tuple for each row would keep the collector busy."""

    def __init__(self) -> None:
        self.src: list[int] = []
        self.dst: list[int] = []
        self.names: list[str | None] = []
        self.node_types: list[int | None] = []
        self.node_features: list[Features | None] = []
        self.edge_features: list[Features | None] = []

    def to_graph(self, nodes: int) -> Graph:
        texts = [str(at if name is None else name) for at, name in enumerate(self.names)]
        return Graph(
            freeze(np.array(self.src, np.int64)),
            freeze(np.array(self.dst, np.int64)),
            nodes,
            names=texts if any(name is not None for name in self.names) else None,
            node_types=_stacked("node", "a node_type", self.node_types, np.int32),
            node_features=_stacked("node", "features", self.node_features, np.float32),
            edge_features=_stacked("edge", "features", self.edge_features, np.float32),
        )


def _integer(what: str, value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, got {value!r}: pass its number") from None


def _type_number(node_type: int | None) -> int | None:
    return None if node_type is None else _integer("a node_type", node_type)


def _copied(features: ArrayLike | None) -> Features | None:
    """The caller may fill one buffer again for the next row."""
    return None if features is None else np.asarray(features, np.float32).copy()


def _stacked(
    owner: str, what: str, rows: Sequence[Any], dtype: type[np.int32 | np.float32]
) -> NDArray[np.int32 | np.float32] | None:
    if all(row is None for row in rows):
        return None
    for at, row in enumerate(rows):
        if row is None or (dtype is np.float32 and row.shape != rows[0].shape):
            raise ValueError(
                f"{owner} {at} lacks {what} like the others': give all or none, of one shape"
            )
    return freeze(np.array(rows, dtype))


def tree_graph(
    root: TreeNode,
    children: Callable[[TreeNode], Iterable[TreeNode]],
    *,
    node_type: Callable[[TreeNode], int] | None = None,
    name: Callable[[TreeNode], str] | None = None,
    node_features: Callable[[TreeNode], ArrayLike] | None = None,
    edge_features: Callable[[TreeNode, TreeNode], ArrayLike] | None = None,
) -> Graph:
    """Any tree as a graph: a node for each occurrence, in pre-order, and edges to the children.

    Args:
        root: the tree's root, of any type.
        children: gives a node's children, in order.
        node_type: gives a node's integer type.
        name: gives a node's name.
        node_features: gives a node's features, of one shape for all. They are stored as float32.
        edge_features: likewise for an edge, from the parent and the child.

    Raises:
        ValueError: if a node is its own descendant, or there are over 20 million.
    """
    items: list[TreeNode] = []
    columns = _GraphLists()
    for parent, item in _pre_order(root, children):
        if name:
            columns.names.append(name(item))
        if node_type:
            columns.node_types.append(_type_number(node_type(item)))
        if node_features:
            columns.node_features.append(_copied(node_features(item)))
        if parent >= 0:
            columns.src.append(parent)
            columns.dst.append(len(items))
            if edge_features:
                columns.edge_features.append(_copied(edge_features(items[parent], item)))
        items.append(item)
    return columns.to_graph(len(items))


def _pre_order(
    root: TreeNode, children: Callable[[TreeNode], Iterable[TreeNode]]
) -> Iterator[tuple[int, TreeNode]]:
    """Every occurrence with its parent's number, before its own children are asked for."""
    path: list[tuple[int, object, Iterator[TreeNode]]] = [(-1, None, iter([root]))]
    ancestors: set[int] = set()
    count = 0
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
