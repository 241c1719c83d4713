"""What a skilled user would write with each library.

A recipe orders the message columns and no more, so it does less than the call that it is timed
against. It is told whether the ids are dense, which our calls must find out.
"""

import numpy as np

from bucketing_kernels.numpy_backend import count_values


def _ranks(keys, listed, is_dense, xp):
    """Each edge's node, and the nodes by degree."""
    if not is_dense:
        keys = xp.unique(keys, return_inverse=True)[1]
    least = 0 if listed is None else len(listed)
    degrees = count_values(keys, least if xp is np else max(int(keys.max()) + 1, least), xp)
    if listed is not None:
        idle = xp.zeros(len(degrees), bool)
        idle[listed] = True
        xp.flatnonzero(idle & (degrees == 0))
    return keys, _packed_argsort(degrees, xp)


def _packed_argsort(values, xp):
    words = values.astype(np.int64) << 32
    words |= xp.arange(len(values))
    words.sort()
    words &= 2**32 - 1
    return words


def sort_recipe(keys, columns, listed, is_dense, xp=np, argsort=_packed_argsort):
    keys, nodes = _ranks(keys, listed, is_dense, xp)
    ranks = xp.empty(len(nodes), np.int32)
    ranks[nodes] = xp.arange(len(nodes), dtype=np.int32)
    order = argsort(ranks[keys], xp)
    return [column[order] for column in columns]


def argsort_recipe(keys, columns, listed, is_dense, xp):
    return sort_recipe(keys, columns, listed, is_dense, xp, lambda values, xp: xp.argsort(values))


def scipy_recipe(keys, columns, listed, is_dense):
    import scipy.sparse

    keys, nodes = _ranks(keys, listed, is_dense, np)
    positions = np.arange(len(keys), dtype=np.int32)
    entries = scipy.sparse.coo_array((columns[-1], (keys, positions)), (len(nodes), len(keys)))
    rows = entries.tocsr()[nodes]
    return [*(column[rows.indices] for column in columns[:-1]), rows.data]


def torch_recipe(keys, columns, listed, is_dense):
    import torch

    if not is_dense:
        keys = torch.unique(keys, return_inverse=True)[1]
    degrees = torch.bincount(keys, minlength=0 if listed is None else len(listed))
    if listed is not None:
        idle = torch.zeros_like(degrees, dtype=torch.bool)
        idle[listed] = True
        (idle & (degrees == 0)).nonzero()
    nodes = torch.sort(degrees.int(), stable=True).indices
    ranks = torch.empty_like(nodes, dtype=torch.int32)
    ranks[nodes] = torch.arange(len(nodes), dtype=torch.int32, device=keys.device)
    order = torch.sort(ranks.index_select(0, keys), stable=True).indices
    return [column.index_select(0, order) for column in columns]


def split_arguments(job, arguments):
    """A public function's arguments as a recipe's `keys`, `columns` and `listed`."""
    if job == "group":
        return arguments[0], arguments, None
    return arguments[1], arguments[:1], arguments[2]


def ordered_columns(job, result):
    """The part of a public function's result that a recipe returns."""
    return result[1:4] if job == "group" else result[3:4]
