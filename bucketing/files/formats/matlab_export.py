"""A script: `python matlab_export.py FILE NAME OUT` saves one MATLAB variable in NumPy's format."""

import sys

import numpy as np
import scipy.io
import scipy.sparse


def export(path: str, name: str, out: str) -> None:
    """A sparse matrix becomes an `.npz` archive, and any other an `.npy` file."""
    found = scipy.io.loadmat(path, appendmat=False, variable_names=[name], spmatrix=False)[name]
    if found.dtype.names:  # SuiteSparse keeps the matrix in a struct.
        found = found["A"][0, 0]
    with open(out, "wb") as file:
        if scipy.sparse.issparse(found):
            scipy.sparse.save_npz(file, found, compressed=False)
        else:
            np.save(file, found, allow_pickle=False)


if __name__ == "__main__":
    export(*sys.argv[1:])
