"""Find the edges that repeat an earlier one."""

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids


def first_occurrences(src: Ids, dst: Ids) -> NDArray[np.bool_]:
    """For each edge, whether no earlier one has the same source and destination."""
    is_first = np.zeros(len(src), bool)
    if len(src):
        keys = _below_two_to_32(src) << np.uint64(32) | _below_two_to_32(dst)
        order = keys.argsort()  # Several times faster than a stable sort, hence the minimum below.
        keys = keys[order]
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        is_first[np.minimum.reduceat(order, starts)] = True
    return is_first


def _below_two_to_32(ids: Ids) -> NDArray[np.uint64]:
    """Numbers that are equal where the ids are."""
    lowest = ids.min()
    if int(ids.max()) - int(lowest) >= 2**32:
        return np.unique(ids, return_inverse=True)[1].astype(np.uint64)
    distances: Ids = np.subtract(ids, lowest, dtype=np.int64)
    return distances.view(np.uint64)
