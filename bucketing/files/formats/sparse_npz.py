"""The `.npz` of `scipy.sparse.save_npz`."""

import numpy as np
import scipy.sparse

from ...graph import Graph
from ...graph.frozen import freeze
from ..input_file import InputFile
from ..numpy_files import check_archive, damage_as
from ..read_options import Reading, ReadOptions, check_declared_nodes


def read_sparse_npz(file: InputFile, options: ReadOptions) -> Reading:
    fault = "this zip archive is damaged, or is not a sparse matrix from scipy.sparse.save_npz"
    remedy = "save it again, or unpack it and give the edge list inside"
    with file.plain_path() as path, path.open("rb") as stream, damage_as(fault, remedy):
        check_archive(stream)
        matrix = scipy.sparse.load_npz(path)  # Never unpickles.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)  # Converting trusts the indices.
    check_declared_nodes(max(matrix.shape), matrix.nnz, options)
    return Reading(matrix_graph(matrix), has_unread_values=bool(np.any(matrix.data != 1)))


def matrix_graph(matrix: scipy.sparse.sparray) -> Graph:
    """`Graph.from_scipy` for a matrix that nobody else holds, whose indices need no copy."""
    entries = matrix.tocoo()
    entries.coords = tuple(map(freeze, entries.coords))
    return Graph.from_scipy(entries)
