"""What the commands that read a graph have in common: their flags, and a progress bar."""

import dataclasses
import functools
import inspect
import sys
import time
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..files.read_options import LayoutName, Reading, ReadOptions
from ..files.reading import read

SECONDS_BEFORE_PROGRESS = 0.4

READ_OPTIONS: dict[str, tuple[object, str]] = {
    "format": (LayoutName | None, "What the rows mean, where the file cannot tell."),
    "source": (str | None, "The column of sources: a name, or a position from 0."),
    "target": (str | None, "The column of destinations."),
    "features": (list[str] | None, "Columns to keep as edge features, such as 2,3; or values."),
    "array": (str | None, "The name of the graph, in an archive that holds several."),
    "two_mode": (bool | None, "Keep sources and destinations apart, as users and items."),
    "undirected": (bool, "Add each edge's reverse."),
    "deduplicate": (bool, "Keep only the first edge of each source and destination."),
    "num_nodes": (int | None, "Declare the nodes 0 to N-1, isolated ones included."),
    "text_ids": (bool, "Read all ids as text."),
    "header": (bool | None, "Say whether the first row names the columns."),
    "delimiter": (str | None, "What separates the columns: marks such as ; or ::, tab or space."),
    "comments": (str | None, "The marks that begin a comment line, # and % by default."),
    "encoding": (str | None, "The text's encoding, if it is not UTF-8."),
    "identifiers": (bool, "Name a .py file's nodes by their identifiers too."),
    "edge_width": (int, "Features for each edge of a .graph file."),
    "node_width": (int, "Features for each node of a .graph file."),
}


def reads_a_graph(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer one option for each of `READ_OPTIONS`, and pass them on as `options`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        if lists := arguments["features"]:
            arguments["features"] = tuple(name for own in lists for name in own.split(","))
        options = ReadOptions(**{name: arguments.pop(name) for name in READ_OPTIONS})
        command(**arguments, options=options)

    own = dict(inspect.signature(command).parameters)
    template = own.pop("options")
    for name, (kind, text) in READ_OPTIONS.items():
        flag = [f"--{name.replace('_', '-')}"] if kind is bool else []
        option = typer.Option(*flag, help=text, rich_help_panel="Reading")
        own[name] = template.replace(
            name=name, default=getattr(ReadOptions, name), annotation=Annotated[kind, option]
        )
    wrapper.__signature__ = inspect.Signature(list(own.values()))  # type: ignore[attr-defined]
    wrapper.__annotations__ = {name: parameter.annotation for name, parameter in own.items()}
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
