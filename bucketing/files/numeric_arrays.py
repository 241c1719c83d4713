"""The graph in a sparse matrix or in an array, whichever file it came from."""

from typing import TYPE_CHECKING

import numpy as np

from ..graph import Graph
from ..graph.edge_list import Rows
from ..graph.frozen import freeze
from ..tables.columns import choose_ends, find_column
from ..tables.frames import table_ends
from ..tables.numbering import whole_numbers
from .declarations import Declarations
from .questions import AS_CHOSEN_COLUMNS, AS_EDGE_INDEX, AS_MATRIX, ROWS_SHOWN, question
from .read_options import Reading, ReadOptions, check_declared_nodes

if TYPE_CHECKING:
    from scipy.sparse import sparray


def sparse_reading(matrix: "sparray", options: ReadOptions) -> Reading:
    """An edge for each stored entry. It takes the matrix over."""
    if options.source is not None or options.target is not None:
        raise ValueError("a matrix has no columns to choose: leave `source` and `target` out")
    if len(matrix.shape) != 2:
        raise ValueError(f"the matrix must be two-dimensional, got shape {matrix.shape}")
    check_declared_nodes(max(matrix.shape), matrix.nnz, options)
    entries, (rows, columns) = matrix.tocoo(), matrix.shape
    graph = Graph(
        freeze(entries.row),
        freeze(entries.col),
        columns,
        src_nodes=rows if options.two_mode or rows != columns else None,
        edge_features=freeze(entries.data[:, None]) if options.wants_values() else None,
    )
    return Reading(graph, has_unread_values=bool(np.any(entries.data != 1)))


def array_reading(array: Rows, options: ReadOptions) -> Reading:
    """Ids in shape (2, edges) or (edges, 2), or whatever else the options say."""
    kinds = "biuf" if options.format == "matrix" else "iufU"
    if array.ndim == 2 and array.dtype.kind == "b" and options.format is None:
        raise question("it holds booleans, which are no ids", [], AS_MATRIX)
    if array.ndim != 2 or array.dtype.kind not in kinds:
        raise ValueError(
            f"expected ids in shape (2, edges) or (edges, 2), got {array.dtype} in {array.shape}"
        )
    if options.format == "matrix":
        return _dense_reading(array, options)
    columns = array if _has_an_edge_in_each_column(array, options) else array.T
    ends = choose_ends(None, len(columns), options.source, options.target)
    src, dst = (np.array(columns[end]) for end in ends)
    names = None
    if array.dtype.kind == "U":
        (src, dst, names), _ = table_ends({"src": src, "dst": dst}, None, None)
    elif not np.can_cast(array.dtype, np.int64):
        src, dst = whole_numbers(src), whole_numbers(dst)
    kept = [
        find_column("features", choice, None, len(columns)) for choice in options.feature_columns
    ]
    features = np.array(columns[kept].T, order="C") if kept else None
    reading = Declarations().with_sides(options).reading(src, dst, names, options, features)
    return reading._replace(has_unread_values=len(columns) > 2)


def _dense_reading(array: Rows, options: ReadOptions) -> Reading:
    from scipy.sparse import coo_array

    rows, columns = np.nonzero(array)
    values = array[rows, columns]
    if not np.isfinite(values).all():
        raise ValueError("the matrix holds NaN or an infinity: write 0 where there is no edge")
    values = values.astype(np.result_type(values, np.float32 if values.dtype.kind == "f" else bool))
    return sparse_reading(coo_array((values, (rows, columns)), array.shape), options)


def _has_an_edge_in_each_column(array: Rows, options: ReadOptions) -> bool:
    if options.format == "edge-index" and len(array) != 2 and not options.has_both_ends:
        raise ValueError(f"an edge index has 2 rows, but this has {len(array):,}: correct `format`")
    if options.format is not None:
        return options.format == "edge-index"
    rows, columns = array.shape
    first_rows = (" ".join(map(str, row[:40])) for row in array[:ROWS_SHOWN])
    is_chosen = options.source is not None or options.target is not None
    if array.shape == (2, 2) and not is_chosen and array[0, 1] != array[1, 0]:
        raise question(
            "a (2, 2) array may hold an edge in each row or in each column",
            first_rows,
            {"each row is an edge": "`format='edges'`"} | AS_EDGE_INDEX,
        )
    if rows != 2 and columns > 2 and not options.has_both_ends:
        readings = AS_CHOSEN_COLUMNS if array.dtype.kind == "U" else AS_CHOSEN_COLUMNS | AS_MATRIX
        raise question(
            f"an array of shape {array.shape} has several readings", first_rows, readings
        )
    return bool(rows == 2 and columns != 2)
