"""What `read_graph` checks once it has all edges, from what the workers report of them."""

import dataclasses
import itertools
from functools import partial

from ..files.declarations import Declarations
from ..files.questions import header_or_not, question
from ..files.read_options import check_declared_nodes
from ..files.text.doubts import Tally, check_integer_rows
from ..files.text.outline import Outline
from .options import Options
from .splits import Split, faults_of
from .tasks import Piece


def apply_options(declared: Declarations, options: Options) -> Declarations:
    """In the result, `nodes` is the side that is bucketed."""
    if declared.two_mode and (options.undirected or options.num_nodes is not None):
        raise ValueError("`undirected` and `num_nodes` do not apply to a two-mode graph")
    undirected = declared.undirected or options.undirected
    if undirected and options.edge_ids is not None:
        raise ValueError("the reverses of undirected edges have no ids: leave `edge_ids` out")
    declared = declared.for_columns((1, 0) if options.by == "src" else (0, 1))
    nodes = declared.nodes if options.num_nodes is None else range(options.num_nodes)
    return dataclasses.replace(declared, nodes=nodes, undirected=undirected)


def check_edges(
    splits: list[Split], pieces: list[list[Piece]], declared: Declarations, options: Options
) -> None:
    """`pieces` has a list for each split."""
    files: dict[str, list[Piece]] = {}
    for split, of_split in zip(splits, pieces, strict=True):
        files.setdefault(split.name, []).extend(
            piece for piece in of_split if piece.kind == "edges"
        )
    rows = sum(piece.rows for of_file in files.values() for piece in of_file)
    _check_declared_edges({split.name: split.declared_edges for split in splits}, files)
    check_declared_nodes(len(declared.nodes or ()), rows, options)
    _check_first_rows(
        {split.name: split.outline for split in splits if split.outline}, files, options
    )

    sides = (declared.nodes, declared.src_nodes if declared.two_mode else declared.nodes)
    for name, of_file in files.items():
        for piece, (column, nodes) in itertools.product(of_file, enumerate(sides)):
            if nodes is not None and (ids := [x for x in piece.bounds[column] if x not in nodes]):
                raise ValueError(
                    f"{name}: the id {ids[0]} is not among the declared nodes: correct it, or "
                    "declare more"
                )


def _check_declared_edges(declared: dict[str, int], files: dict[str, list[Piece]]) -> None:
    """A count is that of its own file or, exactly, of that and the next files that have none."""
    rows = {name: sum(piece.rows for piece in of_file) for name, of_file in files.items()}
    later_rows = 0
    for name in reversed(files):
        if not declared[name]:
            later_rows += rows[name]
            continue
        together = rows[name] + later_rows
        # Some of SNAP's undirected graphs list each edge in both directions, and count it once.
        is_continued = together <= declared[name] or together == 2 * declared[name]
        with faults_of(name):
            found = together if is_continued else rows[name]
            Declarations(edges=declared[name]).check_edge_count(found)
        later_rows = 0


def _highest(pieces: list[Piece], options: Options, with_first_row: bool) -> tuple[int, int]:
    """The highest source and the highest destination."""
    rows = [piece.later_highest for piece in pieces if piece.later_highest]
    rows += [piece.first_row for piece in pieces[0 if with_first_row else 1 :]]
    keys, others = (max(row[column] for row in rows) for column in (0, 1))
    return (keys, others) if options.by == "src" else (others, keys)


def _check_first_rows(
    outlines: dict[str, Outline], files: dict[str, list[Piece]], options: Options
) -> None:
    """The rules of one file in memory. Counts may be those of their own file, or of all files."""
    pieces = [piece for of_file in files.values() for piece in of_file]
    rows = sum(piece.rows for piece in pieces)
    zeros_and_ones = sum(piece.zeros_and_ones for piece in pieces)
    for name, outline in outlines.items():
        if of_file := files[name]:
            # Only the first file can speak for all, and a later one for itself.
            is_first = of_file[0] is pieces[0]
            highest = partial(_highest, of_file, options)
            tally = Tally(sum(piece.rows for piece in of_file), highest, lambda: zeros_and_ones)
            whole = tally._replace(rows=rows, highest=partial(_highest, pieces, options))
            with faults_of(name):
                check_integer_rows(outline, options, tally)
                if is_first:
                    check_integer_rows(dataclasses.replace(outline, titles=[]), options, whole)

    unnamed = [name for name, outline in outlines.items() if outline.header is None and files[name]]
    first_rows = {files[name][0].first_row for name in unnamed}
    if options.header is None and len(unnamed) > 1 and len(first_rows) == 1:
        with faults_of(unnamed[0]):
            raise question(
                "every file begins with the same row, so it may be a header or an edge",
                (line.text for line in outlines[unnamed[0]].first_lines),
                header_or_not("is a header"),
            )
