"""METIS: a row of counts, and then a line for each of the nodes 1, 2, ... with its neighbours.

The counts are nodes, edges and, optionally, three digits that say whether nodes have sizes, nodes
have weights and edges have weights, and then the number of weights for each node.
"""

from typing import NamedTuple

import numpy as np

from bucketing_kernels.ordering import Ids

from ...graph import Graph
from ...graph.frozen import freeze
from ..input_file import InputFile
from ..read_options import Reading, ReadOptions, check_declared_nodes
from ..text.row_stream import RowsOfIds, RowStream, read_rows_of_ids

REMEDY = "correct it, or download it again"


class MetisCounts(NamedTuple):
    nodes: int
    edges: int
    node_values: int
    """The sizes and weights that begin each node's line."""
    has_edge_weights: bool


def read_metis(file: InputFile, options: ReadOptions) -> Reading:
    stream = RowStream(file, options)
    counts = _read_counts(stream)
    if options.wants_values() and not counts.has_edge_weights:
        raise ValueError("its edges have no weights: leave `features` out")
    stream.skips_first_row = True
    rows = read_rows_of_ids(stream, no_text="METIS has only integers")
    check_declared_nodes(counts.nodes, len(rows.ids), options)
    # An empty line is a node without neighbours, so only comments are left out of the numbering.
    lines = np.concatenate([[stream.first_lines[0].number], rows.lines])
    places = lines - np.searchsorted(rows.comment_lines, lines)
    nodes = places[1:] - places[0]
    if len(nodes) and nodes[-1] > counts.nodes:
        raise ValueError(
            f"it declares {counts.nodes:,} nodes, but line {rows.lines[-1]} would be node "
            f"{nodes[-1]:,}, since each empty line is a node too: {REMEDY}"
        )

    entries, degrees = _entries(rows, counts)
    src, dst = np.repeat(nodes, degrees), np.ascontiguousarray(entries[:, 0])
    _check_both_directions(src, dst, counts)
    features = freeze(entries[:, 1:].copy()) if options.wants_values() else None
    graph = Graph(freeze(src), freeze(dst), range(1, counts.nodes + 1), edge_features=features)
    has_values = counts.has_edge_weights or counts.node_values > 0
    return Reading(graph, stream.notes, has_unread_values=has_values, is_symmetric=True)


def _read_counts(stream: RowStream) -> MetisCounts:
    line = stream.first_lines[0]
    fields = [field for field in stream.syntax.split(line.text) if field]
    flags = fields[2].zfill(3) if len(fields) > 2 else "000"
    are_counts = all(field.isdecimal() and len(field) < 19 for field in fields)
    if not are_counts or not 2 <= len(fields) <= 4 or len(flags) > 3 or flags.strip("01"):
        raise ValueError(
            f"line {line.number} should give the numbers of nodes and edges, as METIS begins: "
            "correct it or, if it is a title, put % before it"
        )
    has_sizes, has_node_weights, has_edge_weights = (flag == "1" for flag in flags)
    weights_each = max(int(fields[3]), 1) if len(fields) == 4 else 1
    node_values = int(has_sizes) + (weights_each if has_node_weights else 0)
    return MetisCounts(int(fields[0]), int(fields[1]), node_values, has_edge_weights)


def _entries(rows: RowsOfIds, counts: MetisCounts) -> tuple[Ids, Ids]:
    """A row of neighbour and any weight for each edge, and how many each line has."""
    width = 2 if counts.has_edge_weights else 1
    degrees, left_over = np.divmod(rows.lengths - counts.node_values, width)
    if (is_bad := (degrees < 0) | (left_over > 0)).any():
        raise ValueError(f"line {rows.lines[is_bad.argmax()]} lacks a weight: {REMEDY}")
    ids = rows.ids
    if counts.node_values and len(ids):
        starts = np.cumsum(rows.lengths) - rows.lengths
        ids = np.delete(ids, (starts[:, None] + np.arange(counts.node_values)).ravel())
    entries = ids.reshape(-1, width)
    if (is_outside := (entries[:, 0] < 1) | (entries[:, 0] > counts.nodes)).any():
        edge = is_outside.argmax()
        line = rows.lines[np.searchsorted(np.cumsum(degrees), edge, side="right")]
        raise ValueError(
            f"line {line} has the neighbour {entries[edge, 0]}, but the nodes are 1 to "
            f"{counts.nodes:,}: {REMEDY}"
        )
    return entries, degrees


def _check_both_directions(src: Ids, dst: Ids, counts: MetisCounts) -> None:
    """Each edge is listed at both of its ends, which shows a lost or an added line."""
    loops = int(np.count_nonzero(src == dst))
    if 2 * counts.edges not in (len(dst), len(dst) + loops):
        raise ValueError(
            f"it declares {counts.edges:,} edges, which take {2 * counts.edges:,} neighbours, but "
            f"it has {len(dst):,}, so it is truncated or damaged: {REMEDY}"
        )
    listed, named = (np.bincount(ends, minlength=counts.nodes + 1) for ends in (src, dst))
    if (differs := listed != named).any():
        node = differs.argmax()
        raise ValueError(
            f"node {node:,} lists {listed[node]:,} neighbours, but {named[node]:,} list it, so a "
            f"line is lost, added or damaged: {REMEDY}"
        )
