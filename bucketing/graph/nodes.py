"""A graph's set of nodes: declared as a range or as ids, or else those that occur in its edges."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.jit.threads import run_tasks
from bucketing_kernels.ordering import INT32, INT64, Ids, is_dense

from ..arrays.ids import IdArray, flat_ids
from ..arrays.libraries import to_host
from ..backends import numba_repays
from .frozen import freeze, frozen_copy

Nodes: TypeAlias = int | range | IdArray
Result = TypeVar("Result")

THREADS_FROM_IDS = 1 << 19
SECONDS_SAVED_PER_SEARCH = 1e-7


def own_ends(src: IdArray, dst: IdArray) -> list[Ids]:
    """Both as host arrays of one length that nobody can change."""
    ends = [_host_ids("src", src), _host_ids("dst", dst)]
    if len(ends[0]) != len(ends[1]):
        raise ValueError(f"src has {len(ends[0]):,} entries but dst has {len(ends[1]):,}")
    return _for_each(frozen_copy, ends)


def _host_ids(name: str, ids: IdArray) -> Ids:
    # A strided view stays one, so that the ids in immutable bytes are not copied.
    if type(ids) is np.ndarray and ids.ndim == 1 and ids.dtype in (INT32, INT64):
        return ids
    host: Ids = to_host(flat_ids(name, ids)[0])
    return host


def _for_each(work: Callable[[Ids], Result], arrays: Sequence[Ids]) -> list[Result]:
    if sum(map(len, arrays)) > THREADS_FROM_IDS:
        return run_tasks(work, arrays)
    return list(map(work, arrays))


def _are_indices(ids: Ids, length: int) -> bool:
    """Whether all are from 0 to `length - 1`. One pass tells: unsigned, a negative id is huge."""
    unsigned, limit = (np.uint32, 2**31) if ids.itemsize == 4 else (np.uint64, 2**63)
    return not len(ids) or int(ids.view(unsigned).max()) < min(length, limit)


def declared_nodes(name: str, nodes: Nodes | None) -> range | Ids | None:
    """Consecutive nodes are kept as a range, which costs no memory."""
    if nodes is None or (isinstance(nodes, range) and nodes.step == 1):
        return nodes
    if isinstance(nodes, int | np.integer):
        if nodes < 0:
            raise ValueError(f"the number of {name} cannot be negative, got {nodes}")
        return range(nodes)
    ids = distinct_ids((_host_ids(name, nodes),))
    first, last = (int(ids[0]), int(ids[-1])) if len(ids) else (0, -1)
    return range(first, last + 1) if last - first + 1 == len(ids) else freeze(ids)


def check_ends(name: str, ends: Ids, nodes: range | Ids | None) -> None:
    if nodes is None or not len(ends):
        return
    if isinstance(nodes, range):
        if nodes.start == 0 and _are_indices(ends, nodes.stop):
            return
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


def list_nodes(declared: range | Ids | None, ends: tuple[Ids, ...]) -> Ids:
    if declared is None:
        return freeze(distinct_ids(ends))
    if not isinstance(declared, range):
        return declared
    dtype = np.result_type(*ends) if max(-declared.start, declared.stop) < 2**31 else np.int64
    return freeze(np.arange(declared.start, declared.stop, dtype=dtype))


def distinct_ids(arrays: tuple[Ids, ...]) -> Ids:
    """The ids that occur in any of `arrays`, ascending."""
    dtype, count = np.result_type(*arrays), sum(map(len, arrays))
    if count == 0:
        return np.empty(0, dtype)
    lows, highs = zip(*_for_each(lambda ids: (int(ids.min()), int(ids.max())), arrays), strict=True)
    if min(lows) >= 0 and is_dense(max(highs), count):

        def mark(ids: Ids) -> NDArray[np.bool_]:
            occurs = np.zeros(max(highs) + 1, bool)
            occurs[ids] = True
            return occurs

        occurs = functools.reduce(np.logical_or, _for_each(mark, arrays))
        return np.flatnonzero(occurs).astype(dtype, copy=False)
    ids = np.concatenate(arrays)
    ids.sort()  # Several times faster than np.unique, which hashes first.
    is_first: NDArray[np.bool_] = np.concatenate([[True], ids[1:] != ids[:-1]])
    return ids[is_first]


def own_names(ends: Ids, names: NDArray[np.object_]) -> tuple[Ids, NDArray[np.object_]]:
    """One side of a two-mode graph, numbered from 0, and those of `names` that occur on it."""
    occurs = np.zeros(len(names), bool)
    occurs[ends] = True
    return freeze((np.cumsum(occurs) - 1)[ends]), freeze(names[occurs])


def counts_from_zero(nodes: Ids) -> bool:
    return len(nodes) == 0 or bool(nodes[0] == 0 and nodes[-1] == len(nodes) - 1)


def positions_among(nodes: Ids, src: Ids, dst: Ids) -> tuple[Ids, Ids]:
    """Where each end is in `nodes`. Kernels index with the result unchecked."""
    positions = _search(nodes, src, dst)
    if not all(_are_indices(ends, len(nodes)) for ends in positions):
        raise ValueError(
            "the graph's read-only ids were overwritten, as a tensor that shares their memory "
            "can do: copy them with torch.tensor(graph.src) before changing them"
        )
    return positions


def _search(nodes: Ids, src: Ids, dst: Ids) -> tuple[Ids, Ids]:
    if counts_from_zero(nodes):
        return np.ascontiguousarray(src), np.ascontiguousarray(dst)
    if nodes[0] >= 0 and is_dense(int(nodes[-1]), len(src)):
        table = np.full(int(nodes[-1]) + 1, -1, np.int64)
        table[nodes] = np.arange(len(nodes))
        return table[src], table[dst]
    if numba_repays(2 * len(src) * SECONDS_SAVED_PER_SEARCH):
        from bucketing_kernels.cpu.ranks import rank_ids

        ranks = rank_ids(np.concatenate([src, dst, nodes]))[1]
        return ranks[: len(src)], ranks[len(src) : 2 * len(src)]
    return np.searchsorted(nodes, src), np.searchsorted(nodes, dst)
