"""The threaded counting sort for large graphs.

A counting sort over all nodes misses the cache on every edge. So the edges are first partitioned
by the high bits of their key (`packing`), and each part is then counted and scattered with its
counters in cache. Threads own whole parts, which keeps the sort stable without atomics. A part
that is too heavy for one thread, as a hub's is, is shared out by tiles.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..jit.compiling import CACHE_LINE_BYTES, i64, kernel, prefetch, u64
from ..jit.threads import run_tasks, task_count
from ..ordering import Ids, Numbers, Ordering
from . import buckets
from .buckets import EDGE, Plan, mark_degrees, place_nodes
from .packing import Packed, pack
from .passes import claim, gather
from .tiles import part_count, prefetch_segment

PREFETCH_LINES = 1 << 15
STRIDE, LINES_PER_STRIDE = 64, 10  # 64 edges fill 8 lines.


class PartShare(NamedTuple):
    """One task: the edges that some parts have in some tiles."""

    chunk: int
    parts: tuple[int, int]
    tiles: tuple[int, int]
    counts: Numbers
    """One row for each part: the nodes' states or, in a shared part, private counters."""


def order_dense(
    keys: Ids,
    listed: Ids,
    low: int,
    span: int,
    payloads: tuple[Ids | None, ...],
    dtype: np.dtype[Any],
) -> Ordering[Ids]:
    shift = ((span - 1) // part_count(len(keys) + len(listed))).bit_length()
    parts = ((span - 1) >> shift) + 1
    states = buckets.listed_states(listed, low, parts << shift, len(keys)).reshape(parts, -1)
    packed = pack(keys, low, shift, parts, payloads[0])
    part_edges = np.diff(packed.offsets.sum(axis=0))
    chunks, shares = _share_out(packed.offsets, part_edges, states)
    occurs = np.zeros(buckets.occurs_length(int(part_edges.max())), np.uint8)
    largest = _count_edges(packed, shares, states, occurs)

    chunk_states = [states[first:last].reshape(-1) for first, last in chunks]
    plan = buckets.plan_buckets(chunk_states, occurs, largest, dtype)

    def order_column(packed: Packed) -> Numbers:
        column = np.empty(len(keys), dtype)

        def place(share: PartShare) -> None:
            earlier = share.counts[0] if share.tiles[0] else states[0, :0]
            words, offsets, tile_bases, _ = packed
            chunk, parts, tiles, _ = share
            _place(
                words, offsets, tile_bases, chunk, parts, tiles, states, low, plan, earlier, column
            )

        run_tasks(place, shares)
        if packed.left_out is not None:
            gather(packed.left_out, column, out=column)
        return column

    columns = [order_column(packed)]
    del packed  # The next column's words take over its memory.
    columns += [order_column(pack(keys, low, shift, parts, other)) for other in payloads[1:]]
    return plan.ordering(tuple(columns))


def _share_out(
    offsets: Ids, part_edges: Numbers, states: Numbers
) -> tuple[list[tuple[int, int]], list[PartShare]]:
    """Cut the parts into chunks of about equal work, and each heavy part into ranges of tiles."""
    parts, width = states.shape
    work = np.cumsum(part_edges + width)
    fair = max(int(work[-1]) // task_count(), width)
    heavy = np.flatnonzero(part_edges >= 2 * fair).tolist()
    even_cuts = np.searchsorted(work, np.arange(fair, work[-1], fair), side="right").tolist()
    cuts = {0, parts, *even_cuts, *heavy, *(part + 1 for part in heavy)}
    chunks = list(pairwise(sorted(cuts)))

    shares = []
    for chunk, (first, last) in enumerate(chunks):
        tile_cuts = {0}
        if first in heavy:
            edges = np.cumsum(offsets[:, last] - offsets[:, first])
            tile_cuts.update(np.searchsorted(edges, np.arange(fair, edges[-1], fair)).tolist())
        for tiles in pairwise([*sorted(tile_cuts), len(offsets)]):
            counts = np.zeros_like(states[:1]) if tiles[0] else states[first:last]
            shares.append(PartShare(chunk, (first, last), tiles, counts))
    return chunks, shares


def _count_edges(packed: Packed, shares: list[PartShare], states: Numbers, occurs: Numbers) -> int:
    """Complete `states` and `occurs`, and return the largest degree.

    Private counters end up holding the edges that each node has in earlier shares of its part.
    """

    def count(share: PartShare) -> int:
        return _count(packed.words, packed.offsets, share.parts, share.tiles, share.counts, occurs)

    largest = max(run_tasks(count, shares))
    for share in shares:
        if share.tiles[0]:
            total, counts = states[share.parts[0]], share.counts[0]
            counts[:], total[:] = total >> 1, total + counts
            if share.tiles[1] == len(packed.offsets):
                largest = max(largest, mark_degrees(total, occurs))
    return largest


@kernel
def _count(
    words: Numbers,
    offsets: Ids,
    parts: tuple[int, int],
    tiles: tuple[int, int],
    counts: Numbers,
    occurs: Numbers,
) -> int:
    largest, mask = 0, u64(counts.shape[1] - 1)
    for part in range(parts[0], parts[1]):
        states = counts[part - parts[0]]
        for tile in range(tiles[0], tiles[1]):
            prefetch_segment(words, offsets, tile, part)
            for index in range(u64(offsets[tile, part]), u64(offsets[tile, part + 1])):
                states[u64(words[index]) & mask] += EDGE
        if tiles[1] - tiles[0] == len(offsets):
            largest = max(largest, mark_degrees(states, occurs))
    return largest


@kernel
def _place(
    words: Numbers,
    offsets: Ids,
    tile_bases: Ids,
    chunk: int,
    parts: tuple[int, int],
    tiles: tuple[int, int],
    states: Numbers,
    low: int,
    plan: Plan,
    earlier: Numbers,
    column: Ids,
) -> None:
    """A part's edges land at random within one run of `column` for each bucket. So its nodes are
    placed one part ahead, and those runs are fetched while the part before is being scattered."""
    width = states.shape[1]
    mask, shift = u64(width - 1), u64(np.log2(width) + 0.5)
    all_cursors, node_cursors = np.zeros((2, width), states.dtype), plan.cursors[chunk].copy()
    lines = np.empty(PREFETCH_LINES, np.int64)
    for ahead in range(parts[0], parts[1] + 1):
        left = 0
        if ahead < parts[1]:
            before, cursors = node_cursors.copy(), all_cursors[ahead % 2]
            first_id = low + ahead * width
            place_nodes(
                states[ahead],
                first_id,
                plan.bucket_of,
                plan.bases,
                node_cursors,
                plan.nodes,
                cursors,
            )
            for node in range(len(earlier)):
                cursors[node] += earlier[node]
            left = _list_lines(
                plan, before, node_cursors, CACHE_LINE_BYTES // column.itemsize, lines
            )
        if ahead > parts[0]:
            part, cursors = ahead - 1, all_cursors[(ahead - 1) % 2]
            for tile in range(tiles[0], tiles[1]):
                prefetch_segment(words, offsets, tile, part)
                base, stop = tile_bases[tile], offsets[tile, part + 1]
                for first in range(offsets[tile, part], stop, STRIDE):
                    left = _prefetch_lines(column, lines, left, LINES_PER_STRIDE)
                    for index in range(u64(first), u64(min(first + STRIDE, stop))):
                        word = u64(words[index])
                        column[claim(cursors, word & mask)] = base + i64(word >> shift)
        _prefetch_lines(column, lines, left, left)


@kernel
def _list_lines(plan: Plan, starts: Numbers, stops: Numbers, step: int, lines: Numbers) -> int:
    """An index into each cache line that these nodes' edges go to, as far as there is room."""
    count = 0
    for bucket in range(len(plan.edge_counts)):
        degree = plan.degrees[bucket]
        start = plan.bases[bucket] + starts[bucket] * degree
        length = min((stops[bucket] - starts[bucket]) * degree, (len(lines) - count) * step)
        for index in range(start, start + length, step):
            lines[u64(count)] = index
            count += 1
    return count


@kernel
def _prefetch_lines(column: Ids, lines: Numbers, left: int, count: int) -> int:
    """Fetch up to `count` of `lines[:left]`, and return how many are left then."""
    rest = max(left - count, 0)
    for line in range(u64(rest), u64(left)):
        prefetch(column, lines[line])
    return rest
