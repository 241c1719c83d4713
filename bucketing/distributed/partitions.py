"""Cut the node ids into partitions, and put their results in order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bucketing_kernels.ordering import Ids

from ..files.sharded.folder import SEGMENT
from ..files.sharded.shards import Records
from .tasks import Piece, ShardResult, Span

SAMPLES_PER_PARTITION = 1024


class Shard(NamedTuple):
    edges: list[Span]
    listed: list[Span]
    hub_degree: int = 0
    """If the shard is a portion of one node's edges, that node's whole degree."""
    continues_hub: bool = False


def choose_splitters(samples: Sequence[Ids], step: int) -> Ids:
    """Where each partition but the first begins. A heavy id gets one to itself."""
    sample = np.sort(np.concatenate([np.empty(0, np.int64), *samples]))
    ids, counts = np.unique(sample, return_counts=True)
    heavy = ids[4 * counts > step]
    return np.unique(np.concatenate([sample[step::step], heavy, heavy[heavy < 2**63 - 1] + 1]))


def plan_shards(
    pieces: Sequence[Piece], offsets: Sequence[Ids], splitters: Ids, rows: int
) -> Iterator[Shard]:
    starts = [-(2**63), *splitters.tolist(), 2**63]
    for part in range(len(starts) - 1):
        edges: list[Span] = []
        listed: list[Span] = []
        for piece, bounds in zip(pieces, offsets, strict=True):
            if bounds[part] < bounds[part + 1]:
                spans = listed if piece.kind == "listed" else edges
                spans.append(Span(piece.name, int(bounds[part]), int(bounds[part + 1])))
        degree = sum(stop - start for _, start, stop in edges)
        if degree > rows and starts[part + 1] == starts[part] + 1:
            for at, portion in enumerate(_portions(edges, rows)):
                yield Shard(portion, [], degree, continues_hub=at > 0)
        elif edges or listed:
            yield Shard(edges, listed)


def _portions(edges: list[Span], rows: int) -> list[list[Span]]:
    portions: list[list[Span]] = []
    room = 0
    for name, start, stop in edges:
        if stop - start > room:
            portions.append([])
            room = rows
        portions[-1].append(Span(name, start, stop))
        room -= stop - start
    return portions


def list_segments(shards: Sequence[Shard], results: Sequence[ShardResult]) -> Records:
    """Each shard's run of each degree. Shards ascend in id, so a stable sort gives our order."""
    tables = [np.empty(0, SEGMENT)]
    for number, (shard, result) in enumerate(zip(shards, results, strict=True)):
        nodes = result.node_counts
        edges = result.degrees.astype(np.int64) * nodes
        table = np.zeros(len(nodes), SEGMENT)
        table["degree"] = shard.hub_degree or result.degrees
        table["shard"] = number
        table["first_node"] = nodes.cumsum() - nodes
        table["nodes"] = 0 if shard.continues_hub else nodes
        table["first_edge"] = edges.cumsum() - edges
        table["edges"] = edges
        tables.append(table)
    segments = np.concatenate(tables)
    return segments[np.lexsort((segments["degree"], segments["degree"] == 0))]
