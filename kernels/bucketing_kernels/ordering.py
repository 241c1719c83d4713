"""The one operation that every backend implements: `order_edges(Edges) -> Ordering`.

It orders edges by (degree of the key, key, position) and carries payload columns along.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ids: TypeAlias = NDArray[np.signedinteger[Any]]
"""A host array of int32 or int64."""
Floats: TypeAlias = NDArray[np.floating[Any]]
"""A host array of float32 or float64."""

Array: TypeAlias = Any
"""A contiguous one-dimensional int32 or int64 array in the backend's own memory."""

INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
INT32_MAX = 2**31 - 1


class Edges(NamedTuple):
    """What to order. Backends trust it: the caller has validated every field."""

    keys: Array
    """The node that each edge counts towards."""
    payloads: tuple[Array | None, ...]
    """One or two columns as long as `keys`. `None` stands for the positions 0, 1, 2, ..."""
    listed: Array | None
    """Nodes that form the zero bucket unless they are among `keys`. They may repeat."""
    dtype: np.dtype[Any]
    """The type of every result: int32 or int64, and wide enough for every input."""
    with_keys: bool = False
    """Whether the ordered keys are wanted too, as the first column."""


class Ordering(NamedTuple):
    """Buckets in ascending degree, then the zero bucket if it has nodes."""

    degrees: Array
    nodes: Array
    node_counts: Array
    edge_counts: Array
    """Has no entry for the zero bucket."""
    columns: tuple[Array, ...]


def index_dtype(largest: int) -> np.dtype[Any]:
    """The narrower of int32 and int64 that holds `largest`."""
    return INT32 if largest <= INT32_MAX else INT64


def is_dense(span: int, ids: int) -> bool:
    """Whether a table over `span` consecutive ids is cheaper than numbering `ids` of them."""
    return span <= 4 * ids + 1024
