"""The `bucketing` command."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..backends import Backend
from ..computation.pictures import Colouring, to_dot
from ..files.read_options import DEFAULT_WIDTH, ReadOptions
from ..files.registry import format_named_by
from ..files.sharded.manifest import JobName
from ..files.writing import write_graph
from ..version import __version__
from .demo import run_demo
from .drawing import write_dot
from .jobs import Request, run_job
from .large import ClusterFlags, run_large_job
from .level_table import print_levels
from .memory import check_fits_in_memory
from .messages import describe_error, print_notes
from .outputs import check_outputs
from .reading_flags import read_with_progress, reads_a_graph
from .stopping import exit_on_termination

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
)

File = Annotated[str, typer.Argument(help="A graph in any supported format, or - for a pipe.")]
By = Annotated[Literal["dst", "src"], typer.Option(help="The end whose degree counts.")]
BackendOption = Annotated[Backend, typer.Option(help="auto: NumPy, or Numba for a large graph.")]
Out = Annotated[Path | None, typer.Option(help="Save the five arrays in this .npz file.")]
Plot = Annotated[
    Path | None, typer.Option(help="Draw the degrees in this .png, .svg or .pdf file.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"bucketing {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Bucket a graph's nodes by degree."""


def _dask(text: str, *names: str) -> object:
    return typer.Option(*names, help=text, rich_help_panel="Larger than memory")


def _add_job(name: JobName, description: str) -> None:
    @app.command(name, help=description)
    @reads_a_graph
    def command(
        file: File,
        by: By = "dst",
        backend: BackendOption = "auto",
        out: Annotated[
            str | None, typer.Option(help="An .npz file or, with Dask, a folder.")
        ] = None,
        plot: Plot = None,
        json: Json = False,
        memory: Annotated[
            str | None, _dask("Work in parts within this budget, such as 2GB.")
        ] = None,
        scheduler: Annotated[str | None, _dask("The address of a running cluster.")] = None,
        edge_ids: Annotated[
            str | None, _dask("The column of edge ids; row numbers by default.")
        ] = None,
        dashboard: Annotated[
            bool, _dask("Serve Dask's dashboard on loopback.", "--dashboard")
        ] = False,
        *,
        options: ReadOptions,
    ) -> None:
        request = Request(name, by, backend, None if out is None else Path(out), plot, json)
        if memory or scheduler:
            check_outputs(file if Path(file).exists() else "-", plot)
            cluster = ClusterFlags(memory, scheduler, edge_ids, dashboard)
            run_large_job(request, file, out, options, cluster)
            return
        if edge_ids or dashboard:
            raise ValueError("--edge-ids and --dashboard need --memory or --scheduler")
        check_fits_in_memory(file)
        check_outputs(file, request.out, plot)
        run_job(request, Path(file).name, lambda: read_with_progress(file, options))


_add_job("schedule", "Bucket nodes and their messages by degree (degree_bucketing).")
_add_job("group", "Order edges by the degree of one end (group_edge_by_node_degree).")


@app.command()
@reads_a_graph
def convert(
    file: File,
    out: Annotated[Path, typer.Argument(help="A .csv, .tsv, .txt, .parquet or .graph file.")],
    drop: Annotated[
        list[str] | None, typer.Option(help="Leave out any of features,names,nodes.")
    ] = None,
    *,
    options: ReadOptions,
) -> None:
    """Write a graph in another format."""
    check_outputs(file, out)
    edge_width, node_width = options.edge_width, options.node_width
    given = None if options.format else format_named_by(Path(file))
    if given is None or "edge_width" not in given.options:  # The widths are for the output alone.
        options = dataclasses.replace(options, edge_width=DEFAULT_WIDTH, node_width=DEFAULT_WIDTH)
    dropped = ",".join(drop).split(",") if drop else []
    reading = read_with_progress(file, options)
    if reading.has_unread_values and not options.feature_columns and "features" not in dropped:
        raise ValueError(
            f"{file} has values besides the ends of its edges, which would be lost: "
            "keep some with --features (columns, attributes, or values for a matrix), or leave "
            "them out with --drop features"
        )
    write_graph(reading.graph, out, drop=dropped, edge_width=edge_width, node_width=node_width)
    print_notes(reading.notes)
    print(f"Wrote {len(reading.graph.src):,} edges to {out}")


@app.command()
@reads_a_graph
def levels(
    file: File,
    reverse: Annotated[bool, typer.Option("--reverse", help="Go against the edges.")] = False,
    json: Json = False,
    *,
    options: ReadOptions,
) -> None:
    """List the nodes in levels, each of which depends only on earlier ones."""
    reading = read_with_progress(file, options)
    print_notes(reading.notes)
    graph = reading.graph
    print_levels(graph.reversed() if reverse else graph, Path(file).name, json)


@app.command()
@reads_a_graph
def dot(
    file: File,
    out: Annotated[Path | None, typer.Option(help="A .dot, .svg, .png or .pdf file.")] = None,
    colour_by: Annotated[
        Colouring | None, typer.Option("--colour-by", "--color-by", help="Fill the nodes.")
    ] = None,
    *,
    options: ReadOptions,
) -> None:
    """Draw a graph with Graphviz, or print its DOT text."""
    check_outputs(file, out)
    reading = read_with_progress(file, options)
    print_notes(reading.notes)
    write_dot(to_dot(reading.operators or reading.graph, colour_by=colour_by), out)


@app.command()
def demo(
    edges: Annotated[
        int, typer.Option(min=1, max=10**9, help="The size of the graph.")
    ] = 1_000_000,
    backend: BackendOption = "auto",
    out: Out = None,
    plot: Plot = None,
    json: Json = False,
) -> None:
    """Bucket a generated power-law graph, and aggregate over it."""
    check_outputs("-", out, plot)
    run_demo(Request("schedule", "dst", backend, out, plot, json), edges)


@app.command()
def selftest() -> None:
    """Say which backends this machine has, and check each against the others."""
    from .selftest import check_backends

    if not check_backends():
        raise typer.Exit(1)


def main() -> None:
    try:
        with exit_on_termination():
            app(prog_name="bucketing")
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {describe_error(error)}")
