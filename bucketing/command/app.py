"""The `bucketing` command."""

import dataclasses
import functools
import sys
from pathlib import Path
from typing import Literal, get_args

import click

from ..backends import BACKENDS, Backend
from ..computation.pictures import Colouring, to_dot
from ..files.read_options import DEFAULT_WIDTH, ReadOptions
from ..files.registry import format_named_by
from ..files.sharded.manifest import JobName
from ..files.writing import write_graph
from ..version import __version__
from .demo import run_demo
from .drawing import write_dot
from .flags import Flag, Subcommand
from .jobs import Request, run_job
from .large import ClusterFlags, run_large_job
from .level_table import print_levels
from .memory import check_fits_in_memory
from .messages import describe_error, print_notes
from .outputs import check_outputs
from .reading_flags import FILE_HELP, read_with_progress, reads_a_graph
from .stopping import exit_on_termination

HELP_SETTINGS = {
    "help_option_names": ["-h", "--help"],
    "show_default": True,
    "max_content_width": 100,
}
PATH = click.Path(path_type=Path)

backend_flag = click.option(
    "--backend",
    type=click.Choice(BACKENDS),
    default="auto",
    help="auto: NumPy, or Numba for a large graph.",
)
plot_flag = click.option("--plot", type=PATH, help="Draw the degrees in a .png, .svg or .pdf file.")
json_flag = click.option("--json", is_flag=True, help="Print one JSON object instead of a table.")
dask_flag = functools.partial(click.option, cls=Flag, heading="Larger than memory")


@click.group(context_settings=HELP_SETTINGS)
@click.version_option(__version__, message="bucketing %(version)s", help="Print the version.")
def app() -> None:
    """Bucket a graph's nodes by degree."""


app.command_class = Subcommand


def _add_job(name: JobName, description: str) -> None:
    @app.command(name, help=description, epilog=FILE_HELP)
    @click.argument("file")
    @click.option(
        "--by",
        type=click.Choice(["dst", "src"]),
        default="dst",
        help="dst: in-degrees; src: out-degrees.",
    )
    @backend_flag
    @click.option("--out", metavar="PATH", help="An .npz file or, with Dask, a folder.")
    @plot_flag
    @json_flag
    @dask_flag("--memory", help="Work in parts within this budget, such as 2GB.")
    @dask_flag("--scheduler", help="The address of a running cluster.")
    @dask_flag("--edge-ids", help="The column of edge ids; row numbers by default.")
    @dask_flag("--dashboard", is_flag=True, help="Serve Dask's dashboard on loopback.")
    @reads_a_graph
    def command(
        file: str,
        by: Literal["dst", "src"],
        backend: Backend,
        out: str | None,
        plot: Path | None,
        json: bool,
        memory: str | None,
        scheduler: str | None,
        edge_ids: str | None,
        dashboard: bool,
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


_add_job("schedule", "Bucket nodes and their messages by degree, and print the buckets.")
_add_job("group", "Order edges by the degree of one end, and print the groups.")


@app.command(epilog=f"{FILE_HELP} OUT is a .csv, .tsv, .txt, .parquet or .graph file.")
@click.argument("file")
@click.argument("out", type=PATH)
@click.option("--drop", multiple=True, help="Leave out any of features,names,nodes.")
@reads_a_graph
def convert(file: str, out: Path, drop: tuple[str, ...], options: ReadOptions) -> None:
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
            "keep some with --features (columns, attributes, or else the word values), or leave "
            "them out with --drop features"
        )
    write_graph(reading.graph, out, drop=dropped, edge_width=edge_width, node_width=node_width)
    print_notes(reading.notes)
    print(f"Wrote {len(reading.graph.src):,} edges to {out}")


@app.command(epilog=FILE_HELP)
@click.argument("file")
@click.option("--reverse", is_flag=True, help="Go against the edges.")
@json_flag
@reads_a_graph
def levels(file: str, reverse: bool, json: bool, options: ReadOptions) -> None:
    """List the nodes in levels. Each depends only on earlier ones."""
    reading = read_with_progress(file, options)
    print_notes(reading.notes)
    graph = reading.graph
    print_levels(graph.reversed() if reverse else graph, Path(file).name, json)


@app.command(epilog=FILE_HELP)
@click.argument("file")
@click.option("--out", type=PATH, help="A .dot, .svg, .png or .pdf file.")
@click.option(
    "--colour-by", "--color-by", type=click.Choice(get_args(Colouring)), help="Fill the nodes."
)
@reads_a_graph
def dot(file: str, out: Path | None, colour_by: Colouring | None, options: ReadOptions) -> None:
    """Draw a graph with Graphviz, or print its DOT text."""
    check_outputs(file, out)
    reading = read_with_progress(file, options)
    print_notes(reading.notes)
    write_dot(to_dot(reading.operators or reading.graph, colour_by=colour_by), out)


@app.command()
@click.option("--edges", type=click.IntRange(1, 10**9), default=10**6, help="The graph's size.")
@backend_flag
@click.option("--out", type=PATH, help="Save the five arrays in this .npz file.")
@plot_flag
@json_flag
def demo(edges: int, backend: Backend, out: Path | None, plot: Path | None, json: bool) -> None:
    """Bucket a generated power-law graph, and aggregate over it."""
    check_outputs("-", out, plot)
    run_demo(Request("schedule", "dst", backend, out, plot, json), edges)


@app.command()
def selftest() -> None:
    """Check this machine's backends against each other."""
    from .selftest import check_backends

    if not check_backends():
        sys.exit(1)


def main() -> None:
    try:
        with exit_on_termination():
            app(prog_name="bucketing")
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {describe_error(error)}")
