"""Run one of the two functions on a graph, and hand out the result."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from ..backends import Backend, numba_repays
from ..engine import DegreeBuckets, EdgeGroups, degree_bucketing, group_edge_by_node_degree
from ..files.read_options import Reading
from ..files.schedules import save_schedule
from ..files.sharded.manifest import JobName
from ..graph import Graph
from ..graph.edge_list import Rows
from .messages import with_flags
from .summary import BucketSize, print_summary

SECONDS_SAVED_PER_ID = 2.5e-8
OTHER_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".parquet", ".png")


class Request(NamedTuple):
    job: JobName
    by: Literal["dst", "src"]
    backend: Backend
    out: Path | None
    plot: Path | None
    as_json: bool


class Outcome(NamedTuple):
    result: DegreeBuckets | EdgeGroups
    edges: int
    nodes: int
    notes: tuple[str, ...]
    backend: Backend
    timing: str


def check_request(request: Request) -> None:
    if request.plot:
        from .plot import check_plot_path

        check_plot_path(request.plot)
    if request.backend == "cuda":  # Without a GPU, fail before a long read.
        degree_bucketing(None, [], backend="cuda")


def check_request_in_memory(request: Request) -> None:
    if request.out and request.out.suffix.lower() in OTHER_SUFFIXES:
        raise ValueError(f"{request.out}: --out writes NumPy arrays: end its name in .npz")
    check_request(request)


def choose_backend(backend: Backend, graph: Graph) -> Backend:
    """`auto` is NumPy while that is done before Numba would have loaded."""
    if backend != "auto":
        return backend
    ids = len(graph.dst) + len(graph.nodes)
    return "numba" if numba_repays(ids * SECONDS_SAVED_PER_ID) else "numpy"


def run_job(request: Request, title: str, read: Callable[[], Reading]) -> None:
    check_request_in_memory(request)
    started = time.perf_counter()
    reading = read()
    graph = reading.graph if request.by == "dst" else reading.graph.reversed()
    nodes, edges = len(graph.nodes), len(graph.dst)
    read_seconds = time.perf_counter() - started

    backend = choose_backend(request.backend, graph)
    started = time.perf_counter()
    result = bucket(request.job, graph, backend)
    seconds = time.perf_counter() - started

    notes = reading.notes
    if graph.two_mode:
        notes += (f"the graph is two-mode, and only the {request.by} side's nodes count",)
    timing = f"Read in {duration(read_seconds)}, bucketed in {duration(seconds)} on {backend}"
    if backend != "numpy":
        timing += " (loading its kernels included)"
    hand_out(request, title, Outcome(result, edges, nodes, notes, backend, timing), graph.names)


def hand_out(request: Request, title: str, outcome: Outcome, names: Rows | None) -> None:
    if request.out:
        save_schedule(outcome.result, request.out, names)
        outcome = outcome._replace(timing=f"{outcome.timing}\nSaved in {request.out}")
    present(request, title, outcome)


def present(request: Request, title: str, outcome: Outcome) -> None:
    result, edges, nodes = outcome.result, outcome.edges, outcome.nodes
    notes = tuple(map(with_flags, outcome.notes))
    buckets = _list_buckets(result)
    if request.plot:
        from .plot import draw_buckets

        draw_buckets(buckets, title, request.plot)
    if request.as_json:
        sections = {
            name: array.tolist()
            for name, array in result._asdict().items()
            if name == "degrees" or "section" in name
        }
        counts = {"edges": edges, "nodes": nodes}
        print(json.dumps(counts | sections | {"backend": outcome.backend, "notes": notes}))
    else:
        heading = f"{title}: {edges:,} edges, {nodes:,} nodes"
        print_summary(heading, notes, buckets, request.by, outcome.timing)


def bucket(job: JobName, graph: Graph, backend: Backend) -> DegreeBuckets | EdgeGroups:
    if job == "schedule":
        return degree_bucketing(None, graph.dst, graph.nodes, backend=backend)
    return group_edge_by_node_degree(graph.dst, graph.src, backend=backend)


def _list_buckets(result: DegreeBuckets | EdgeGroups) -> list[BucketSize]:
    counts = (
        result.nid_section
        if isinstance(result, DegreeBuckets)
        else result.sections // result.degrees
    )
    return list(map(BucketSize, result.degrees.tolist(), counts.tolist()))


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"
