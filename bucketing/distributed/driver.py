"""Run the three stages of `tasks` on a cluster."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, Literal

import dask
import numpy as np
from distributed import KilledWorker, as_completed

from bucketing_kernels.ordering import INT32, INT32_MAX, INT64

from ..files.declarations import Declarations
from ..files.options import ReadOptions, check_declared_nodes
from ..files.sharded import SEGMENTS, open_location
from ..graph.columns import ColumnChoice
from . import output, partitions, tasks
from .cluster import connect
from .inputs import file_input, frame_input
from .splits import NEEDS_INTEGERS, Input
from .tasks import Context, Piece


@dataclasses.dataclass(frozen=True)
class Options(ReadOptions):
    """Those of `read_graph`, and the following."""

    by: Literal["dst", "src"] = "dst"
    edge_ids: ColumnChoice = None
    """The column of edge ids. By default they are row numbers."""
    memory: int | str | None = None
    """For all processes together. Without `scheduler`, a local cluster is started."""
    scheduler: Any = None
    """An address or a `Client`. With neither this nor `memory`, it is the current client."""
    dashboard: bool = False
    partition_edges: int | None = None
    """Overrides what follows from the memory."""
    report: Callable[[str, int, int], None] | None = None
    """Called with a stage's name, its finished tasks and their total."""


def run(job: str, edges: Any, out: Any, options: Options) -> dict[str, Any]:
    """Returns the result's `edges`, `nodes` and `dtype`."""
    if options.by not in ("dst", "src"):
        raise ValueError(f"by must be 'dst' or 'src', got {options.by!r}")
    if options.text_ids:
        raise ValueError(NEEDS_INTEGERS)
    system, folder = open_location(out)
    source = None if hasattr(edges, "to_delayed") else open_location(edges)
    if source is not None:
        source[0].info(source[1])  # A wrong path fails before a cluster starts.
        if source[0] == system and any(
            f"{a}/".startswith(f"{b}/") for a, b in itertools.permutations((folder, source[1]))
        ):
            raise ValueError(
                f"{folder} overlaps the input, which is never written to: choose another --out"
            )
    output.check_folder(system, folder)
    reading = ReadOptions(
        **{field.name: getattr(options, field.name) for field in dataclasses.fields(ReadOptions)}
    )

    # The cluster closes first, so that none of its tasks outlives the clearing up.
    with (
        output.working_folders(system, folder) as (scratch, data),
        connect(options.memory, options.scheduler, options.dashboard) as (client, rows),
    ):
        if options.dashboard and options.report:
            options.report(f"Dashboard at {client.dashboard_link}", 1, 1)
        rows = options.partition_edges or rows
        if source is None:
            found = frame_input(edges, reading, options.edge_ids)
        else:
            found = file_input(*source, reading, options.edge_ids, rows)
        declared = _declarations(found.declared, options)
        rate = min(partitions.SAMPLES_PER_PARTITION / rows, 1)
        lists_others = declared.nodes is None and not declared.two_mode
        context = Context(
            system,
            scratch,
            data,
            job,
            rows,
            rate,
            options.by == "src",
            declared.undirected,
            lists_others,
        )
        facts = _run_stages(context, found, declared, options, _runner(client, options.report))
        output.commit(context, folder, facts)
        return facts


def _declarations(declared: Declarations, options: Options) -> Declarations:
    """With the options applied, and with `nodes` as the side that is bucketed."""
    if declared.two_mode and (options.undirected or options.num_nodes is not None):
        raise ValueError("--undirected and --num-nodes do not apply to a two-mode graph")
    undirected = declared.undirected or options.undirected
    if undirected and options.edge_ids is not None:
        raise ValueError("the reverses of undirected edges have no ids: leave --edge-ids out")
    declared = declared.for_columns((1, 0) if options.by == "src" else (0, 1))
    nodes = declared.nodes if options.num_nodes is None else range(options.num_nodes)
    return dataclasses.replace(declared, nodes=nodes, undirected=undirected)


def _runner(
    client: Any, report: Callable[[str, int, int], None] | None
) -> Callable[..., list[Any]]:
    def run_all(stage: str, function: Any, calls: list[tuple[Any, ...]]) -> list[Any]:
        # Dask would search every plain argument for its own collections.
        delayed = [
            dask.delayed(_call)(dask.delayed((function, call[0]), traverse=False), *call[1:])
            for call in calls
        ]
        futures = client.compute(delayed, retries=1)
        places, results = {future.key: at for at, future in enumerate(futures)}, [None] * len(calls)
        try:
            for done, future in enumerate(as_completed(futures, loop=client.loop), 1):
                results[places[future.key]] = future.result()
                if report:
                    report(stage, done, len(calls))
        except KilledWorker:
            raise MemoryError(f"workers kept dying while {stage.lower()}: raise --memory") from None
        finally:
            client.cancel(futures)
        return results

    return run_all


def _call(prepared: tuple[Any, tuple[Any, ...]], *computed: Any) -> Any:
    return prepared[0](*prepared[1], *computed)


def _run_stages(
    context: Context, found: Input, declared: Declarations, options: Options, run_all: Any
) -> dict[str, Any]:
    calls = [
        (
            (context, at, split.name, split.read),
            *([] if split.argument is None else [split.argument]),
        )
        for at, split in enumerate(found.splits)
    ]
    pieces: list[Piece] = [piece for own in run_all("Reading", tasks.stage, calls) for piece in own]
    _check_edges([piece for piece in pieces if piece.kind == "edges"], found, declared, options)
    if declared.nodes:
        spans = (
            declared.nodes[at : at + context.rows]
            for at in range(0, len(declared.nodes), context.rows)
        )
        calls = [((context, at, span),) for at, span in enumerate(spans)]
        pieces += [own[0] for own in run_all("Listing nodes", tasks.stage_nodes, calls)]
    pieces.sort(key=lambda piece: piece.kind == "reverse")

    splitters = partitions.choose_splitters(
        [piece.sample for piece in pieces], max(round(context.rows * context.sample_rate), 1)
    )
    calls, edges = [], 0
    for piece in pieces:
        is_numbered = piece.kind != "listed" and options.edge_ids is None
        calls.append(
            ((context, piece._replace(sample=None), edges if is_numbered else None, splitters),)
        )
        edges += piece.rows * (piece.kind != "listed")
    offsets = run_all("Partitioning", tasks.sort_piece, calls)
    context.system.rm(f"{context.scratch}/staged", recursive=True)

    dtype = INT64 if edges > INT32_MAX or any(piece.is_wide for piece in pieces) else INT32
    shards = list(partitions.plan_shards(pieces, offsets, splitters, context.rows))
    calls = [((context, at, shard.edges, shard.listed, dtype),) for at, shard in enumerate(shards)]
    segments = partitions.list_segments(shards, run_all("Bucketing", tasks.bucket_shard, calls))
    kept = segments[segments["degree"] > 0] if context.job == "group" else segments
    tasks.save(context, f"{context.data}/{SEGMENTS}", kept)
    return {"edges": edges, "nodes": int(np.sum(segments["nodes"])), "dtype": dtype.name}


def _check_edges(
    pieces: list[Piece], found: Input, declared: Declarations, options: Options
) -> None:
    """What `read_graph` checks once it has all edges."""
    rows = sum(piece.rows for piece in pieces)
    declared.check_edge_count(rows)
    check_declared_nodes(len(declared.nodes or ()), rows, options)
    if (
        found.may_start_with_counts
        and rows > 1
        and pieces[0].first_row[options.by == "src"] == rows - 1
    ):
        raise ValueError(
            "the first row may hold counts: put # before it or, if it is an edge, give --no-header"
        )
    sides = (declared.nodes, declared.src_nodes if declared.two_mode else declared.nodes)
    for piece, (column, nodes) in itertools.product(pieces, enumerate(sides)):
        for end in () if nodes is None else piece.bounds[column]:
            if end not in (nodes or ()):
                raise ValueError(
                    f"the id {end} is not among the declared nodes: correct it, or declare more"
                )
