"""Run the three stages of `tasks` on a cluster."""

import io
import os
import zlib
from typing import Any, NamedTuple

import numpy as np

from bucketing_kernels.ordering import INT32, INT32_MAX, INT64

from ..files.atomic import PathName
from ..files.declarations import Declarations
from ..files.file_systems import open_location
from ..files.sharded.folder import SEGMENTS
from ..files.sharded.manifest import EDGE_FIELDS, JobName, Manifest
from ..files.sharded.shards import PAGE, Records, pages_name
from . import checks, partitions, tasks
from .cluster import Workers, connect
from .inputs import DaskFrame, file_input, frame_input
from .listing import Listing, list_files
from .options import Options
from .output import Output
from .splits import Input, Wanted
from .tasks import Context, Piece


class Summary(NamedTuple):
    edges: int
    nodes: int
    notes: tuple[str, ...]


def run(job: JobName, edges: PathName | DaskFrame, out: PathName, options: Options) -> Summary:
    output = Output(*open_location(out))
    given: Listing | DaskFrame
    if isinstance(edges, str | os.PathLike):  # A wrong path fails before a cluster starts.
        given = list_files(edges, output.system, output.folder)
    elif isinstance(edges, DaskFrame):
        given = edges
    else:
        raise TypeError(
            f"edges must be a path, a URL or a Dask DataFrame, got {type(edges).__name__}: "
            "what fits in memory goes to bucketing.degree_bucketing"
        )

    # The cluster closes first, so that none of its tasks outlives the clearing up.
    with output, connect(options) as workers:
        output.check_shared(workers.client)
        wanted = Wanted(options.for_reading(), options.edge_ids, workers.rows)
        found = (
            file_input(given, wanted) if isinstance(given, Listing) else frame_input(given, wanted)
        )
        declared = checks.apply_options(found.declared, options)
        context = Context(
            system=output.system,
            scratch=output.scratch,
            data=output.data,
            job=job,
            rows=workers.rows,
            sample_rate=min(partitions.SAMPLES_PER_PARTITION / workers.rows, 1),
            by_src=options.by == "src",
            undirected=declared.undirected,
            lists_other_ends=declared.nodes is None and not declared.two_mode,
        )
        pieces = _stage(workers, context, found, declared, options)
        edge_count = sum(piece.rows for piece in pieces if piece.kind != "listed")
        dtype = INT64 if edge_count > INT32_MAX or any(piece.is_wide for piece in pieces) else INT32
        shards = _partition(workers, context, pieces, numbers_edges=options.edge_ids is None)
        node_count, tables = _bucket(workers, context, shards, dtype)
        checksums = {name: _save_table(context, name, table) for name, table in tables.items()}
        output.commit(
            Manifest(output.data_name, job, edge_count, node_count, dtype.name, checksums)
        )
    return Summary(edge_count, node_count, (*found.notes, *output.notes()))


def _stage(
    workers: Workers, context: Context, found: Input, declared: Declarations, options: Options
) -> list[Piece]:
    """In the order that numbers the edges."""
    calls = [(context, at, split.name, split.read) for at, split in enumerate(found.splits)]
    by_split = workers.run(
        "Reading", tasks.stage, calls, [split.arguments for split in found.splits]
    )
    checks.check_edges(found.splits, by_split, declared, options)
    pieces = [piece for of_split in by_split for piece in of_split]
    if nodes := declared.nodes:
        starts = range(0, len(nodes), context.rows)
        spans = [(context, start, nodes[start : start + context.rows]) for start in starts]
        pieces += workers.run("Listing nodes", tasks.stage_nodes, spans)
    return sorted(pieces, key=lambda piece: piece.kind == "reverse")


def _partition(
    workers: Workers, context: Context, pieces: list[Piece], numbers_edges: bool
) -> list[partitions.Shard]:
    samples_each = max(round(context.rows * context.sample_rate), 1)
    splitters = partitions.choose_splitters([piece.sample for piece in pieces], samples_each)
    calls, edges = [], 0
    for piece in pieces:
        first_edge = edges if numbers_edges and piece.kind != "listed" else None
        calls.append((context, piece._replace(sample=np.empty(0, np.int64)), first_edge, splitters))
        if piece.kind != "listed":
            edges += piece.rows
    offsets = workers.run("Partitioning", tasks.sort_piece, calls)
    context.system.rm(f"{context.scratch}/staged", recursive=True)
    return list(partitions.plan_shards(pieces, offsets, splitters, context.rows))


def _bucket(
    workers: Workers, context: Context, shards: list[partitions.Shard], dtype: np.dtype[Any]
) -> tuple[int, dict[str, Records]]:
    """The number of nodes, and the tables that describe the shards, by file name."""
    calls = [(context, at, shard.edges, shard.listed, dtype) for at, shard in enumerate(shards)]
    results = workers.run("Bucketing", tasks.bucket_shard, calls)
    segments = partitions.list_segments(shards, results)
    fields = EDGE_FIELDS[context.job]
    if context.job == "group":
        tables = {SEGMENTS: segments[segments["degree"] > 0]}
    else:
        tables = {SEGMENTS: segments}
        fields += ("nids",)
    for field in fields:
        pages = [result.pages[field] for result in results]
        tables[pages_name(field)] = np.concatenate([np.empty(0, PAGE), *pages])
    return int(segments["nodes"].sum()), tables


def _save_table(context: Context, name: str, table: Records) -> int:
    """Returns the file's checksum."""
    content = io.BytesIO()
    np.save(content, table)
    context.system.pipe_file(f"{context.data}/{name}", content.getvalue())
    return zlib.crc32(content.getvalue())
