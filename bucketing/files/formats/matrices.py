"""Sparse matrices, through SciPy: Matrix Market and `.npz`."""

import zipfile
import zlib
from typing import IO

import numpy as np
import scipy.io
import scipy.sparse

from ...graph import Graph
from ..input_file import InputFile
from ..read_options import Reading, ReadOptions, check_declared_nodes

MIN_ENTRY_BYTES = 2


def read_matrix_market(source: InputFile, options: ReadOptions) -> Reading:
    with source.plain_path() as path, path.open("rb") as file:
        try:
            # Given a path, SciPy would go by its suffix.
            rows, columns, entries, layout, field, symmetry = scipy.io.mminfo(_Forward(file))
            if layout == "array":
                entries = rows * (columns if symmetry == "general" else columns - 1) // 2
            size = path.stat().st_size
            if entries * MIN_ENTRY_BYTES > size:
                raise ValueError(f"it declares more entries than its {size:,} bytes can hold")
            file.seek(0)
            matrix = scipy.io.mmread(_Forward(file), spmatrix=False)
        except (ValueError, OverflowError) as error:
            raise ValueError(
                f"the Matrix Market data is truncated or damaged ({str(error).rstrip('.')}): "
                "correct it, or download it again"
            ) from None
    check_declared_nodes(max(rows, columns), entries, options)
    graph = Graph.from_scipy(scipy.sparse.coo_array(matrix))
    return Reading(graph, (), field != "pattern", is_symmetric=symmetry != "general")


class _Forward:
    """A file that can only be read. SciPy's reader aborts the process if a seek fails in its
    destructor, as one does after the file is closed."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read = file.read


def read_sparse_npz(source: InputFile, options: ReadOptions) -> Reading:
    with source.plain_path() as path:
        try:
            matrix = scipy.sparse.load_npz(path)  # Never unpickles.
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)  # Converting trusts the indices.
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            raise ValueError(
                f"this zip archive is not a sparse matrix from scipy.sparse.save_npz ({error}): "
                "unpack it, and give the edge list inside"
            ) from None
    check_declared_nodes(max(matrix.shape), matrix.nnz, options)
    return Reading(Graph.from_scipy(matrix), (), bool(np.any(matrix.data != 1)))
