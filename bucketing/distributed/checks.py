"""What `read_graph` checks once it has all edges, from what the workers report of them."""

import dataclasses
import itertools

from ..files.declarations import Declarations
from ..files.read_options import check_declared_nodes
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
    for split, own in zip(splits, pieces, strict=True):
        files.setdefault(split.name, []).extend(piece for piece in own if piece.kind == "edges")
    rows = sum(piece.rows for own in files.values() for piece in own)
    _check_declared_edges({split.name: split.declared_edges for split in splits}, files)
    check_declared_nodes(len(declared.nodes or ()), rows, options)
    doubtful = {split.name: files[split.name] for split in splits if split.may_start_with_counts}
    _check_first_rows({name: own for name, own in doubtful.items() if own}, rows, options)

    sides = (declared.nodes, declared.src_nodes if declared.two_mode else declared.nodes)
    for name, own in files.items():
        for piece, (column, nodes) in itertools.product(own, enumerate(sides)):
            if nodes is not None and (ids := [x for x in piece.bounds[column] if x not in nodes]):
                raise ValueError(
                    f"{name}: the id {ids[0]} is not among the declared nodes: correct it, or "
                    "declare more"
                )


def _check_declared_edges(declared: dict[str, int], files: dict[str, list[Piece]]) -> None:
    """A count is that of its own file or, exactly, of that and the next files that have none."""
    rows = {name: sum(piece.rows for piece in own) for name, own in files.items()}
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


def _check_first_rows(files: dict[str, list[Piece]], all_rows: int, options: Options) -> None:
    """The nodes are not counted yet, so whatever could be their number is doubted."""
    remedy = "put # before it or, if it is an edge, give `header=False`"
    for name, own in files.items():
        key, other, *_ = own[0].first_row
        nodes, edges = (key, other) if options.by == "src" else (other, key)
        if edges + 1 in (sum(piece.rows for piece in own), all_rows) and 1 < nodes <= 2 * edges:
            raise ValueError(f"{name}: the first row may hold counts: {remedy}")
    if len(files) > 1 and len({own[0].first_row for own in files.values()}) == 1:
        raise ValueError(
            f"{next(iter(files))}: every file begins with the same row, so it may be a header or "
            "an edge: say which with `header=True` or `header=False`"
        )
