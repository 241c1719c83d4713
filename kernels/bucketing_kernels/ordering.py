"""The one operation that every backend implements: `order_edges(Edges) -> Ordering`.

It orders edges by (degree of the key, key, position) and carries payload columns along.
"""

from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Ids: TypeAlias = NDArray[np.signedinteger[Any]]
"""A host array of int32 or int64."""
Floats: TypeAlias = NDArray[np.floating[Any]]
"""A host array of float32 or float64."""

Numbers: TypeAlias = NDArray[Any]
"""A host array of a type that a kernel is generic over."""
ArrayT = TypeVar("ArrayT")
"""A contiguous array in a backend's own memory. Here: one-dimensional, of int32 or int64."""

INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
INT32_MAX = 2**31 - 1


class Edges(NamedTuple, Generic[ArrayT]):
    """What to order. Backends trust it: the caller has validated every field."""

    keys: ArrayT
    """The node that each edge counts towards."""
    payloads: tuple[ArrayT | None, ...]
    """One or two columns as long as `keys`. `None` stands for the positions 0, 1, 2, ..."""
    listed: ArrayT | None
    """Nodes that form the zero bucket unless they are among `keys`. They may repeat."""
    dtype: np.dtype[Any]
    """The type of every result: int32 or int64, and wide enough for every input."""
    with_keys: bool = False
    """Whether the ordered keys are wanted too, as the first column."""


class Ordering(NamedTuple, Generic[ArrayT]):
    """Buckets in ascending degree, then the zero bucket if it has nodes."""

    degrees: ArrayT
    nodes: ArrayT
    node_counts: ArrayT
    edge_counts: ArrayT
    """Has no entry for the zero bucket."""
    columns: tuple[ArrayT, ...]


def index_dtype(largest: int) -> np.dtype[Any]:
    """The narrower of int32 and int64 that holds `largest`."""
    return INT32 if largest <= INT32_MAX else INT64


def is_dense(span: int, ids: int) -> bool:
    """Whether a table over `span` consecutive ids is cheaper than numbering `ids` of them."""
    return span <= 4 * ids + 1024


def contiguous(array: Numbers) -> Numbers:
    """In the form that Numba's kernels are compiled for."""
    if not (array.flags.c_contiguous and array.flags.aligned):
        return array.copy()
    if array.flags.writeable:
        return array
    # Numba would compile again for an array that is read-only. Kernels write to no input.
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
