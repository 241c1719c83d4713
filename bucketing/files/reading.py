"""Find a file's format, and read it."""

import os
from pathlib import Path
from typing import Unpack

from ..graph import Graph
from .atomic import PathName
from .read_options import DECLARES_TWO_SIDES, Reading, ReadKeywords, ReadOptions
from .registry import HEAD_BYTES, find_format


def read_graph(path: PathName, **options: Unpack[ReadKeywords]) -> Graph:
    """Read a graph in any supported format. docs/formats.md has the rules.

    Args:
        path: the file, or "-" for standard input. It may be compressed, or alone in a zip archive.
        format: what the rows mean: "edges", "adjacency", "matrix", "edge-index", "metis" or
            "dimacs".
        source: the column of sources, by name or by position from 0.
        target: the column of destinations.
        features: the columns to keep as `edge_features`, of shape `(edges, columns)`, or "values"
            for those of a matrix.
        array: the name of the graph, in an archive that holds several.
        two_mode: whether sources and destinations are different nodes, whatever their ids. By
            default they are if the file says so, as with a header of user and item.
        undirected: appends each edge's reverse, self-loops excepted.
        deduplicate: then keeps only the first edge of each (source, destination).
        num_nodes: declares the nodes 0 to `num_nodes - 1`.
        text_ids: reads all ids as text.
        header: whether the first row names the columns.
        delimiter: what separates the fields, such as ";", "::", "tab" or "space".
        comments: the marks that begin a comment line, "#%" by default.
        encoding: the text's encoding, if it is not UTF-8.
        edge_width: the features in each edge's record of a `.graph` file.
        node_width: the features in each node's record.
        identifiers: names the nodes of a `.py` file by their identifiers too.
        progress: is called with the bytes of text read so far, and their total.

    Raises:
        OSError: if the file cannot be opened.
        ValueError: if it is damaged or ambiguous, or an option does not apply to its format.
    """
    return read(path, ReadOptions(**options)).graph


def read(path: PathName, options: ReadOptions) -> Reading:
    """`read_graph`, with all else that the reader found."""
    from .input_file import STANDARD_INPUT, open_input

    name = os.fspath(path)
    try:
        with open_input(name) as file:
            path = Path(file.member.filename if file.member else name)
            found = find_format(path, file.head(HEAD_BYTES), options)
            found.check_options(options)
            return _apply_common_options(found.read(file, options), options)
    except ValueError as error:
        shown = "standard input" if name == STANDARD_INPUT else name
        raise ValueError(f"{shown}: {error}") from None


def _apply_common_options(reading: Reading, options: ReadOptions) -> Reading:
    graph = reading.graph
    if graph.two_mode and options.two_mode is False:
        raise ValueError(DECLARES_TWO_SIDES)
    if options.num_nodes is not None:
        has_names = graph.names is not None and len(graph.names) != options.num_nodes
        if has_names or graph.two_mode:
            kind = "is two-mode" if graph.two_mode else "names its nodes"
            raise ValueError(
                f"`num_nodes` declares the ids from 0, but this graph {kind}: leave it out"
            )
        graph = graph.replace(nodes=options.num_nodes)
    if options.undirected and not reading.is_symmetric:
        graph = graph.undirected()
    if options.deduplicate:
        graph = graph.deduplicated()
    return reading._replace(graph=graph)
