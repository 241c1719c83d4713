"""Find a file's format, and read it."""

import dataclasses
import importlib
import os
from pathlib import Path
from typing import Any, NamedTuple

from ..graph import Graph
from .atomic import PathName
from .options import Reading, ReadOptions


class Format(NamedTuple):
    name: str
    reader: str
    """`module.function`, imported only when a file needs it."""
    options: tuple[str, ...] = ()
    magic: tuple[bytes, ...] = ()
    """In lower case."""
    suffix: str | None = None


COLUMNS = ("source", "target")
TEXT = Format(
    "text",
    "text.reader.read_text",
    (*COLUMNS, "text_ids", "header", "delimiter", "comments", "encoding"),
)
FORMATS = (
    Format("binary graph", "binary.read_binary", ("edge_width", "node_width"), suffix=".graph"),
    Format("Parquet", "columnar.read_parquet", (*COLUMNS, "text_ids"), (b"par1\x15",), ".parquet"),
    Format("Arrow", "columnar.read_arrow", (*COLUMNS, "text_ids"), (b"arrow1\0", b"\xff" * 4)),
    Format("NumPy", "npy.read_npy", COLUMNS, (b"\x93numpy",)),
    Format("sparse matrix", "matrices.read_sparse_npz", (), (b"pk\x03\x04",)),
    Format(
        "Matrix Market", "matrices.read_matrix_market", (), (b"%%matrixmarket", b"%matrixmarket")
    ),
)
COMMON_OPTIONS = ("undirected", "num_nodes", "progress")


def read_graph(path: PathName, **options: Any) -> Graph:
    """Read an edge list in any supported format. `"-"` is standard input.

    The options are `source`, `target`, `undirected`, `num_nodes`, `text_ids`, `header`,
    `delimiter`, `comments`, `encoding`, `edge_width`, `node_width` and `progress`. A file that is
    damaged or ambiguous raises `ValueError`.
    """
    try:
        return read(path, ReadOptions(**options)).graph
    except ValueError as error:
        if "--" in str(error):
            error.add_note("In Python, an option such as --text-ids is written text_ids=True.")
        raise


def read(path: PathName, options: ReadOptions) -> Reading:
    from .source import STANDARD_INPUT, format_suffix, open_source

    name = os.fspath(path)
    try:
        with open_source(name) as source:
            found = _find_format(source.head(64), format_suffix(Path(name)))
            _check_options(found, options)
            module, _, function = found.reader.rpartition(".")
            reader = getattr(importlib.import_module(f"{__package__}.{module}"), function)
            return _apply_common_options(reader(source, options), options)
    except ValueError as error:
        raise ValueError(
            f"{'standard input' if name == STANDARD_INPUT else name}: {error}"
        ) from None


def _find_format(head: bytes, suffix: str) -> Format:
    if not head:
        raise ValueError("the file is empty: check the step that wrote or downloaded it")
    head = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    matches = (item for item in FORMATS if item.suffix == suffix or head.startswith(item.magic))
    return next(matches, TEXT)


def _check_options(found: Format, options: ReadOptions) -> None:
    for field in dataclasses.fields(options):
        is_set = getattr(options, field.name) != field.default
        if is_set and field.name not in found.options + COMMON_OPTIONS:
            option = field.name.replace("_", "-")
            raise ValueError(f"--{option} does not apply to a {found.name} file: leave it out")


def _apply_common_options(reading: Reading, options: ReadOptions) -> Reading:
    graph = reading.graph
    if options.num_nodes is not None:
        has_names = graph.names is not None and len(graph.names) != options.num_nodes
        if has_names or graph.two_mode:
            kind = "is two-mode" if graph.two_mode else "names its nodes"
            raise ValueError(
                f"--num-nodes declares the ids from 0, but this graph {kind}: leave it out"
            )
        graph = graph.replace(nodes=options.num_nodes)
    if options.undirected and not reading.is_symmetric:
        graph = graph.undirected()
    return reading._replace(graph=graph)
