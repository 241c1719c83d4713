"""Cut the node ids into partitions, and put their results in order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bucketing_kernels.ordering import Array

from ..files.sharded import SEGMENT
from .tasks import Piece, Rows

SAMPLES_PER_PARTITION = 1024


class Shard(NamedTuple):
    edges: Rows
    listed: Rows
    hub_degree: int = 0
    """If the shard is a share of one node's edges, that node's whole degree."""
    continues_hub: bool = False


def choose_splitters(samples: Sequence[Array], step: int) -> Array:
    """Where each partition but the first begins. A heavy id gets one to itself."""
    sample = np.sort(np.concatenate([np.empty(0, np.int64), *samples]))
    ids, counts = np.unique(sample, return_counts=True)
    heavy = ids[4 * counts > step]
    return np.unique(np.concatenate([sample[step::step], heavy, heavy[heavy < 2**63 - 1] + 1]))


def plan_shards(
    pieces: Sequence[Piece], offsets: Sequence[Array], splitters: Array, rows: int
) -> Iterator[Shard]:
    starts = [-(2**63), *splitters.tolist(), 2**63]
    for part in range(len(starts) - 1):
        edges: Rows = []
        listed: Rows = []
        for piece, own in zip(pieces, offsets, strict=True):
            if own[part] < own[part + 1]:
                (listed if piece.kind == "listed" else edges).append(
                    (piece.name, int(own[part]), int(own[part + 1]))
                )
        degree = sum(stop - start for _, start, stop in edges)
        if degree > rows and starts[part + 1] == starts[part] + 1:
            for at, share in enumerate(_shares(edges, rows)):
                yield Shard(share, [], degree, continues_hub=at > 0)
        elif edges or listed:
            yield Shard(edges, listed)


def _shares(edges: Rows, rows: int) -> list[Rows]:
    shares: list[Rows] = []
    room = 0
    for name, start, stop in edges:
        if stop - start > room:
            shares.append([])
            room = rows
        shares[-1].append((name, start, stop))
        room -= stop - start
    return shares


def list_segments(shards: Sequence[Shard], results: Sequence[tuple[Array, Array]]) -> Array:
    """Each shard's run of each degree. Shards ascend in id, so a stable sort gives our order."""
    tables = [np.empty(0, SEGMENT)]
    for number, (shard, (degrees, nodes)) in enumerate(zip(shards, results, strict=True)):
        table, edges = np.zeros(len(degrees), SEGMENT), degrees.astype(np.int64) * nodes
        table["degree"], table["shard"] = shard.hub_degree or degrees, number
        table["nodes"], table["first_node"] = (
            0 if shard.continues_hub else nodes,
            nodes.cumsum() - nodes,
        )
        table["edges"], table["first_edge"] = edges, edges.cumsum() - edges
        tables.append(table)
    segments = np.concatenate(tables)
    return segments[np.lexsort((segments["degree"], segments["degree"] == 0))]
