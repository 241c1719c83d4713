"""The fallback backend: vectorized, with nothing to compile.

Nodes are counted and ranked by (degree, id). One plain sort of `rank << bits | position` then
orders the edges, which is several times faster than a stable argsort. Only functions that NumPy
and CuPy share are used, so with `xp=cupy` this is a second opinion on a GPU.
"""

from types import ModuleType

import numpy as np

from .ordering import Edges, Ids, Ordering, index_dtype, is_dense

WORD_BITS = 63


def order_edges(edges: Edges[Ids], xp: ModuleType = np) -> Ordering[Ids]:
    keys, dtype = edges.keys, edges.dtype
    listed = keys[:0] if edges.listed is None else edges.listed
    ids, key_slots, listed_slots = _number_nodes(keys, listed, xp)

    degrees = count_values(key_slots, len(ids), xp)
    busy = xp.flatnonzero(degrees)
    busy_degrees = degrees[busy]
    nodes_per_degree = count_values(busy_degrees, int(degrees.max()) + 1, xp)
    by_degree = _stable_order(busy_degrees, len(nodes_per_degree), xp)
    slots = busy[by_degree]

    ranks = xp.empty(len(ids), index_dtype(len(ids)))
    ranks[slots] = xp.arange(len(slots), dtype=ranks.dtype)
    order = _stable_order(ranks.take(key_slots), len(slots), xp)
    sources = (keys, *edges.payloads) if edges.with_keys else edges.payloads
    columns = [order if source is None else source.take(order) for source in sources]

    bucket_degrees = xp.flatnonzero(nodes_per_degree)
    node_counts = nodes_per_degree[bucket_degrees]
    edge_counts = bucket_degrees * node_counts
    if len(listed):
        is_listed = xp.zeros(len(ids), bool)
        is_listed[listed_slots] = True
        idle = xp.flatnonzero(is_listed & (degrees == 0))
        if len(idle):
            slots = xp.concatenate([slots, idle])
            bucket_degrees = xp.concatenate([bucket_degrees, xp.asarray([0])])
            node_counts = xp.concatenate([node_counts, xp.asarray([len(idle)])])

    return Ordering(
        bucket_degrees.astype(dtype, copy=False),
        ids[slots].astype(dtype, copy=False),
        node_counts.astype(dtype, copy=False),
        edge_counts.astype(dtype, copy=False),
        tuple(column.astype(dtype, copy=False) for column in columns),
    )


def count_values(values: Ids, length: int, xp: ModuleType) -> Ids:
    if xp is np:
        return np.bincount(values, minlength=length)
    # Before 14.3, cupy.bincount writes out of bounds with millions of bins.
    counts: Ids = xp.zeros(length, np.int32)
    xp.add.at(counts, values, 1)
    return counts


def _number_nodes(keys: Ids, listed: Ids, xp: ModuleType) -> tuple[Ids, Ids, Ids]:
    """Ascending ids that cover both arrays, and each array as indices into those ids."""
    present = [array for array in (keys, listed) if len(array)]
    low = min((int(array.min()) for array in present), default=0)
    high = max((int(array.max()) for array in present), default=0)
    count = len(keys) + len(listed)
    if low >= 0 and is_dense(high + 1, count):
        return xp.arange(high + 1), keys, listed
    if is_dense(high - low + 1, count):
        base = np.int64(low)
        return xp.arange(high - low + 1) + base, keys - base, listed - base
    ids, slots = xp.unique(xp.concatenate(present), return_inverse=True)
    return ids, slots[: len(keys)], slots[len(keys) :]


def _stable_order(values: Ids, limit: int, xp: ModuleType) -> Ids:
    """The stable argsort of values from 0 up to `limit`."""
    shift = len(values).bit_length()
    if limit.bit_length() + shift > WORD_BITS:
        order: Ids = xp.argsort(values, kind="stable")
        return order
    words: Ids = xp.left_shift(values, shift, dtype=np.int64)
    words |= xp.arange(len(values), dtype=index_dtype(len(values)))
    words.sort()
    words &= (1 << shift) - 1
    return words
