"""What the commands that read a graph have in common: their flags, and a progress bar."""

import dataclasses
import functools
import sys
import time
from collections.abc import Callable
from typing import Any, get_args

import click

from ..files.read_options import DEFAULT_WIDTH, LayoutName, Reading, ReadOptions
from ..files.reading import read
from .flags import Flag

SECONDS_BEFORE_PROGRESS = 0.4

FILE_HELP = "FILE is a graph in any supported format, or - for a pipe."
LAYOUTS = click.Choice(get_args(LayoutName))

_flag = functools.partial(click.option, cls=Flag, heading="Reading")
_switch = functools.partial(_flag, is_flag=True)
_width = functools.partial(_flag, default=DEFAULT_WIDTH)

READ_FLAGS = (
    _flag("--format", type=LAYOUTS, help="What the rows mean, where the file cannot tell."),
    _flag("--source", help="The column of sources: a name, or a position from 0."),
    _flag("--target", help="The column of destinations."),
    _flag("--features", multiple=True, help="Columns to keep as edge features: 2,3 or values."),
    _flag("--array", help="The name of the graph, in an archive that holds several."),
    _flag(
        "--two-mode/--no-two-mode",
        default=None,
        help="Keep sources and destinations apart, as users and items.",
    ),
    _switch("--undirected", help="Add each edge's reverse."),
    _switch("--deduplicate", help="Keep only the first edge of each source and destination."),
    _flag("--num-nodes", type=int, help="Declare the nodes 0 to N-1, isolated ones included."),
    _switch("--text-ids", help="Read all ids as text."),
    _flag("--header/--no-header", default=None, help="Whether the first row names the columns."),
    _flag("--delimiter", help="What separates the columns: marks such as ; or ::, tab or space."),
    _flag("--comments", help="The marks that begin a comment line, # and % by default."),
    _flag("--encoding", help="The text's encoding, if it is not UTF-8."),
    _switch("--identifiers", help="Name a .py file's nodes by their identifiers too."),
    _width("--edge-width", help="Features for each edge of a .graph file."),
    _width("--node-width", help="Features for each node of a .graph file."),
)


def reads_a_graph(command: Callable[..., None]) -> Callable[..., None]:
    """Add `READ_FLAGS` to a command, which gets them as one `options`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        features = tuple(name for listed in arguments["features"] for name in listed.split(","))
        arguments["features"] = features or None
        names = [field.name for field in dataclasses.fields(ReadOptions) if field.name in arguments]
        options = ReadOptions(**{name: arguments.pop(name) for name in names})
        command(**arguments, options=options)

    for add_flag in reversed(READ_FLAGS):
        add_flag(wrapper)
    return wrapper


def read_with_progress(file: str, options: ReadOptions) -> Reading:
    if not sys.stderr.isatty():
        return read(file, options)
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task, started = bar.add_task("Reading"), time.monotonic()

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if time.monotonic() - started > SECONDS_BEFORE_PROGRESS:
            bar.start()

    try:
        return read(file, dataclasses.replace(options, progress=show))
    finally:
        if bar.live.is_started:
            bar.stop()
