"""The arrays of one call of `reduce` or `group_apply`, checked once and in one library."""

from typing import Any, NamedTuple

from ..arrays.ids import IdArray, ids_in_own_library
from ..arrays.protocols import Array, Tree
from .operations import Operations, common_operations
from .trees import leaves


class Inputs(NamedTuple):
    operations: Operations
    values: Tree
    arrays: list[Array]
    """Those in `values`."""
    gather: Array | None
    weights: Array | None
    node_data: Tree | None
    edge_data: Tree | None
    num_edges: int
    """The rows of each array that has one for each edge."""


class EdgeCount(NamedTuple):
    """How many rows an array with one for each edge may have."""

    edges: int | None
    """Under `jax.jit`, a schedule of rounded shapes knows only its capacity."""
    capacity: int

    def check(self, name: str, array: Array) -> None:
        rows = array.shape[0] if array.ndim else -1
        if rows == self.capacity or rows == self.edges:
            return
        if self.edges is None and 0 <= rows < self.capacity:  # Too few give NaN.
            return
        expected = self.capacity if self.edges is None else self.edges
        hint = ": for node features, pass gather=src" if name.startswith("values") else ""
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but needs a row for each of the "
            f"{expected:,} edges{hint}"
        )


def check_inputs(
    count: EdgeCount,
    num_nodes: int,
    values: Tree,
    gather: IdArray | None,
    weights: Array | None,
    node_data: Tree | None,
    edge_data: Tree | None,
    has_message: bool,
) -> Inputs:
    """Raises `TypeError` for what is no array or in another library, and `ValueError` for a shape
    that does not fit. The values of `gather` are checked when they are copied."""
    named = leaves(values, "values")
    if not named:
        raise ValueError("values holds no array: give at least one")
    per_node = [] if node_data is None else leaves(node_data, "node_data")
    per_edge = [] if edge_data is None else leaves(edge_data, "edge_data")
    if weights is not None:
        per_edge.append(("weights", weights))
    operations = common_operations(named + per_node + per_edge)

    ids = None
    if gather is None:
        per_edge = named + per_edge
    else:
        ids = operations.indices("gather", ids_in_own_library("gather", gather), named[0][1])
        per_edge.insert(0, ("gather", ids))
        _check_same_rows(named, "pass arrays with a row for each edge as weights= or edge_data=")
    for name, array in per_edge:
        count.check(name, array)
    _check_same_rows(per_edge, "pad all of them, or none")
    for name, array in per_node:
        if array.ndim == 0 or array.shape[0] != num_nodes:
            raise ValueError(
                f"{name} has shape {tuple(array.shape)}, but needs a row for each of the "
                f"{num_nodes:,} nodes"
            )
    for name, array in named:
        if weights is not None and not has_message:
            check_weights(weights, name, array)
    arrays, num_edges = [array for _, array in named], per_edge[0][1].shape[0]
    return Inputs(operations, values, arrays, ids, weights, node_data, edge_data, num_edges)


def _check_same_rows(named: list[tuple[str, Any]], remedy: str) -> None:
    first_name, first = named[0]
    for name, array in named:
        if array.ndim == 0:
            raise ValueError(f"{name} is a single number, but needs rows")
        if array.shape[0] != first.shape[0]:
            raise ValueError(
                f"{name} has {array.shape[0]:,} rows, but {first_name} has {first.shape[0]:,}: "
                + remedy
            )


def head_shape(weights: Array) -> tuple[int, ...]:
    """The axes of a message that the weights tell apart."""
    shape = tuple(weights.shape[1:])
    while shape and shape[-1] == 1:
        shape = shape[:-1]
    return shape


def check_weights(weights: Array, name: str, array: Array) -> None:
    heads = head_shape(weights)
    if tuple(array.shape[1 : 1 + len(heads)]) != heads:
        raise ValueError(
            f"weights has shape {tuple(weights.shape)}, but {name} has {tuple(array.shape)}: give "
            "(edges,), or (edges, heads) for values of shape (rows, heads, ...)"
        )


def weighted(operations: Operations, messages: Array, weights: Array) -> Array:
    """Each row times its weights. Whole weights take the type of the messages."""
    heads = head_shape(weights)
    if "float" in operations.dtype_name(messages) and "float" not in operations.dtype_name(weights):
        weights = operations.astype(weights, messages.dtype)
    ones = (1,) * (messages.ndim - 1 - len(heads))
    product: Array = messages * weights.reshape((weights.shape[0], *heads, *ones))
    return product
