"""Arrays in dicts, tuples and lists."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..arrays.protocols import Array, Tree


def leaves(tree: Tree, name: str) -> list[tuple[str, Array]]:
    """Each array, with the expression that names it."""
    if not isinstance(tree, (Mapping, tuple, list)):
        return [(name, tree)]  # type: ignore[list-item]
    children = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    return [leaf for key, child in children for leaf in leaves(child, f"{name}[{key!r}]")]


def flattened(tree: Any) -> list[Any]:
    """The leaves without their names."""
    if isinstance(tree, (tuple, list)):
        return [leaf for child in tree for leaf in flattened(child)]
    return flattened(list(tree.values())) if isinstance(tree, Mapping) else [tree]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, child) for key, child in tree.items()}
    if isinstance(tree, (tuple, list)):
        children = [map_leaves(function, child) for child in tree]
        if hasattr(tree, "_make"):
            return tree._make(children)
        return type(tree)(children)
    return function(tree)


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """For a tree in which `None` stands for an absent array."""
    return map_leaves(lambda array: None if array is None else function(array), tree)


def rebuild(tree: Tree, arrays: Iterable[Array]) -> Any:
    """`tree` with its arrays replaced, in the order of `leaves`."""
    remaining = iter(arrays)
    return map_leaves(lambda _: next(remaining), tree)
