"""MATLAB's `.mat` files up to version 7, through SciPy."""

import functools

import scipy.io
import scipy.sparse

from ..archives import Member, choose_member
from ..input_file import InputFile
from ..numeric_arrays import array_reading, sparse_reading
from ..numpy_files import damage_as
from ..read_options import Reading, ReadOptions

NOT_NUMBERS = ("cell", "char", "function", "object", "opaque", "struct", "unknown")
SUITESPARSE = ("Problem", (1, 1), "struct")

_damage = functools.partial(damage_as, "the MATLAB data is truncated or damaged", "save it again")


def read_matlab(file: InputFile, options: ReadOptions) -> Reading:
    with file.plain_path() as path, path.open("rb") as stream:
        with _damage():
            listed = scipy.io.whosmat(stream)
        if SUITESPARSE in listed and options.array is None:
            name = "Problem"
        else:
            members = [
                Member(name, shape, is_sparse=kind == "sparse")
                for name, shape, kind in listed
                if kind not in NOT_NUMBERS
            ]
            name = choose_member(members, options).name
        with _damage():
            found = scipy.io.loadmat(stream, variable_names=[name], spmatrix=False)[name]
            if found.dtype.names:
                found = found["A"][0, 0]
            if hasattr(found, "check_format"):
                found.check_format(full_check=True)  # Converting trusts the indices.
    if scipy.sparse.issparse(found):
        return sparse_reading(found, options)
    return array_reading(found, options)
