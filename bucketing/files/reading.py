"""Find a file's format, and read it."""

import dataclasses
import importlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..graph import Graph
from .atomic import PathName
from .read_options import Reading, ReadOptions


class Format(NamedTuple):
    name: str
    reader: str
    """`module.function`, imported only when a file needs it."""
    options: tuple[str, ...] = ()
    magic: bytes = b"(?!)"
    """A pattern for the first bytes."""
    suffixes: tuple[str, ...] = ()


COLUMNS = ("source", "target")
TEXT = Format(
    "text",
    "text.reader.read_text",
    (*COLUMNS, "text_ids", "header", "delimiter", "comments", "encoding"),
)
TABLE = (*COLUMNS, "text_ids")
FORMATS = (
    Format(
        "binary graph",
        "formats.binary.read_binary",
        ("edge_width", "node_width"),
        suffixes=(".graph",),
    ),
    Format("Python", "formats.python.read_python", ("identifiers",), suffixes=(".py", ".pyi")),
    Format(
        "model",
        "formats.models.read_dependencies",
        (),
        rb"....TFL3|\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]",
        (".onnx", ".tflite"),
    ),
    Format("Parquet", "formats.columnar.read_parquet", TABLE, rb"PAR1\x15", (".parquet",)),
    Format("Arrow", "formats.columnar.read_arrow", TABLE, rb"ARROW1\x00|\xff{4}"),
    Format("NumPy", "formats.npy.read_npy", COLUMNS, rb"\x93NUMPY"),
    Format("zip or sparse matrix", "formats.matrices.read_sparse_npz", (), rb"PK\x03\x04"),
    Format(
        "Matrix Market",
        "formats.matrices.read_matrix_market",
        (),
        rb"(?i)(\xef\xbb\xbf)?\s*%%?MatrixMarket",
    ),
)
COMMON_OPTIONS = ("undirected", "num_nodes", "progress")


def read_graph(path: PathName, **options: Any) -> Graph:
    """Read an edge list in any supported format. `"-"` is standard input.

    The options are `source`, `target`, `undirected`, `num_nodes`, `text_ids`, `header`,
    `delimiter`, `comments`, `encoding`, `edge_width`, `node_width`, `identifiers` and `progress`.
    A file that is damaged or ambiguous raises `ValueError`.
    """
    try:
        return read(path, ReadOptions(**options)).graph
    except ValueError as error:
        if "--" in str(error):
            error.add_note("In Python, an option such as --text-ids is written text_ids=True.")
        raise


def read(path: PathName, options: ReadOptions) -> Reading:
    from .input_file import STANDARD_INPUT, format_suffix, open_input

    name = os.fspath(path)
    try:
        with open_input(name) as source:
            found = find_format(source.head(64), format_suffix(Path(name)))
            _check_options(found, options)
            module, _, function = found.reader.rpartition(".")
            reader = getattr(importlib.import_module(f"{__package__}.{module}"), function)
            return _apply_common_options(reader(source, options), options)
    except ValueError as error:
        raise ValueError(
            f"{'standard input' if name == STANDARD_INPUT else name}: {error}"
        ) from None


def find_format(head: bytes, suffix: str) -> Format:
    """By the suffix where that names a format, and otherwise by the first 64 bytes."""
    by_suffix = (item for item in FORMATS if suffix in item.suffixes)
    by_content = (item for item in FORMATS if re.match(item.magic, head, re.DOTALL))
    found = next(by_suffix, None) or next(by_content, TEXT)
    if not head and found.name != "Python":
        raise ValueError("the file is empty: check the step that wrote or downloaded it")
    return found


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
