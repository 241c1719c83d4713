"""A graph's set of nodes: declared as a range or as ids, or else those that occur in its edges."""

import functools

import numpy as np

from bucketing_kernels.jit.threads import run_tasks
from bucketing_kernels.ordering import Array, is_dense

from ..arrays.ids import IdArray, flat_ids
from ..arrays.libraries import to_host
from ..backends import numba_repays

Nodes = int | range | IdArray
THREADS_FROM_IDS = 1 << 19
SECONDS_SAVED_PER_SEARCH = 1e-7


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def host_ids(name: str, ids: IdArray) -> Array:
    # A strided view stays one, so that a memory-mapped file is not copied.
    is_flat = isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype in (np.int32, np.int64)
    is_flat = is_flat and not isinstance(ids, np.ma.MaskedArray)
    return read_only(np.asarray(ids) if is_flat else to_host(flat_ids(name, ids)[0]))


def declared_nodes(name: str, nodes: Nodes | None) -> range | Array | None:
    """Consecutive nodes are kept as a range, which costs no memory."""
    if nodes is None or (isinstance(nodes, range) and nodes.step == 1):
        return nodes
    if isinstance(nodes, int | np.integer):
        if nodes < 0:
            raise ValueError(f"the number of {name} cannot be negative, got {nodes}")
        return range(nodes)
    ids = _distinct((host_ids(name, nodes),))
    first, last = (int(ids[0]), int(ids[-1])) if len(ids) else (0, -1)
    return range(first, last + 1) if last - first + 1 == len(ids) else read_only(ids)


def check_ends(name: str, ends: Array, nodes: range | Array | None) -> None:
    if nodes is None or not len(ends):
        return
    if isinstance(nodes, range):
        if nodes.start <= int(ends.min()) and int(ends.max()) < nodes.stop:
            return
        outside = (ends < nodes.start) | (ends >= nodes.stop)
        declared = f"the {len(nodes):,} declared nodes, which start at {nodes.start}"
    else:
        outside, declared = ~np.isin(ends, nodes), "the declared nodes"
    if outside.any():
        edge = int(outside.argmax())
        raise ValueError(
            f"edge {edge:,} has {name} {ends[edge]}, which is not among {declared}: "
            "correct the id, or declare more nodes"
        )


def list_nodes(declared: range | Array | None, ends: tuple[Array, ...]) -> Array:
    if declared is None:
        return read_only(_distinct(ends))
    if not isinstance(declared, range):
        return declared
    dtype = np.result_type(*ends) if max(-declared.start, declared.stop) < 2**31 else np.int64
    return read_only(np.arange(declared.start, declared.stop, dtype=dtype))


def _distinct(arrays: tuple[Array, ...]) -> Array:
    dtype, count = np.result_type(*arrays), sum(map(len, arrays))
    if count == 0:
        return np.empty(0, dtype)
    each = run_tasks if count > THREADS_FROM_IDS else lambda work, tasks: list(map(work, tasks))
    lows, highs = zip(*each(lambda ids: (int(ids.min()), int(ids.max())), arrays), strict=True)
    if min(lows) >= 0 and is_dense(max(highs), count):

        def mark(ids: Array) -> Array:
            occurs = np.zeros(max(highs) + 1, bool)
            occurs[ids] = True
            return occurs

        occurs = functools.reduce(np.logical_or, each(mark, arrays))
        return np.flatnonzero(occurs).astype(dtype, copy=False)
    ids = np.concatenate(arrays)
    ids.sort()  # Several times faster than np.unique, which hashes first.
    return ids[np.concatenate([[True], ids[1:] != ids[:-1]])]


def counts_from_zero(nodes: Array) -> bool:
    return len(nodes) == 0 or bool(nodes[0] == 0 and nodes[-1] == len(nodes) - 1)


def positions_among(nodes: Array, src: Array, dst: Array) -> tuple[Array, Array]:
    if counts_from_zero(nodes):
        return np.ascontiguousarray(src), np.ascontiguousarray(dst)
    if nodes[0] >= 0 and is_dense(int(nodes[-1]), len(src)):
        table = np.empty(int(nodes[-1]) + 1, np.int64)
        table[nodes] = np.arange(len(nodes))
        return table[src], table[dst]
    if numba_repays(2 * len(src) * SECONDS_SAVED_PER_SEARCH):
        from bucketing_kernels.cpu.ranks import rank_ids

        ranks = rank_ids(np.concatenate([src, dst, nodes]))[1]
        return ranks[: len(src)], ranks[len(src) : 2 * len(src)]
    return np.searchsorted(nodes, src), np.searchsorted(nodes, dst)
