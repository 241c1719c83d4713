"""The Numba backend: a stable counting sort by node, with the nodes laid out by degree.

Dense ids are sorted by `serial` or, on threads, by `partitioned` or `presorted`. Any others are
first replaced by their ranks (`ranks`). `buckets` lays out the nodes for all three.
"""

import numpy as np

from ..ordering import Edges, Ids, Ordering, is_dense
from . import partitioned, presorted, serial
from .buckets import repeat_nodes
from .passes import bounds, gather
from .ranks import rank_ids

SERIAL_LIMIT = 1 << 19
"""With fewer ids than this, everything fits in cache and threads cost more than they save."""

_NO_IDS = np.empty(0, np.int64)


def order_edges(edges: Edges[Ids], key_bounds: tuple[int, int] | None = None) -> Ordering[Ids]:
    """`key_bounds` are the lowest and the highest key, if the caller has them already."""
    keys = edges.keys
    listed = _NO_IDS if edges.listed is None else edges.listed
    count = len(keys) + len(listed)
    order_dense = serial.order_dense if count < SERIAL_LIMIT else partitioned.order_dense
    if count >= SERIAL_LIMIT and presorted.ascends(keys):
        order_dense, (low, high) = presorted.order_dense, (int(keys[0]), int(keys[-1]))
    else:
        low, high = key_bounds or bounds(keys)
    if len(listed):
        listed_low, listed_high = bounds(listed)
        low, high = min(low, listed_low), max(high, listed_high)
    low, span = (low, high - low + 1) if count else (0, 0)  # Python's integers cannot overflow.

    if is_dense(span, count):
        ordering = order_dense(keys, listed, low, span, edges.payloads, edges.dtype)
    else:
        ids, ranks = rank_ids(np.concatenate([keys, listed]) if len(listed) else keys)
        keys, listed = ranks[: len(keys)], ranks[len(keys) :]
        ordering = order_dense(keys, listed, 0, len(ids), edges.payloads, edges.dtype)
        gather(ids, ordering.nodes, out=ordering.nodes)

    if edges.with_keys:
        return ordering._replace(columns=(repeat_nodes(ordering, len(keys)), *ordering.columns))
    return ordering
