"""Arrays in dicts, tuples and lists."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each array, with the expression that names it."""
    if isinstance(tree, Mapping | tuple | list):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(child, f"{name}[{key!r}]")
    else:
        yield name, tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, child) for key, child in tree.items()}
    if isinstance(tree, tuple | list):
        children = [map_leaves(function, child) for child in tree]
        if hasattr(tree, "_make"):
            return tree._make(children)
        return type(tree)(children)
    return function(tree)


def rebuild(tree: Any, arrays: Any) -> Any:
    """`tree` with its arrays replaced, in the order of `leaves`."""
    remaining = iter(arrays)
    return map_leaves(lambda _: next(remaining), tree)
