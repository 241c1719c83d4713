"""NumPy's archives: a sparse matrix, an array of edges, or the two ends as arrays of their own."""

import functools
import re
import zipfile
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import scipy.sparse

from ...graph.edge_list import Rows
from ...tables.columns import is_name, named_ends
from ..archives import Member, choose_member
from ..foreign import refuse_foreign_archive
from ..input_file import InputFile
from ..numeric_arrays import array_reading, sparse_reading
from ..numpy_files import check_archive, damage_as
from ..read_options import Reading, ReadOptions
from .columnar import table_reading

CSR_PARTS = ("data", "indices", "indptr", "shape")
SCIPY_MEMBERS = {"format", "shape", "data"}

_damage = functools.partial(
    damage_as, "the archive is truncated, damaged or pickled", "save it again"
)


def read_npz(file: InputFile, options: ReadOptions) -> Reading:
    with file.plain_path() as path, path.open("rb") as stream:
        with _damage(), zipfile.ZipFile(stream) as archive:
            members = archive.namelist()
        refuse_foreign_archive(members)
        with _damage():
            shapes = check_archive(stream)
        if shapes.keys() >= SCIPY_MEMBERS:
            with _damage():
                matrix = _checked(scipy.sparse.load_npz(path))
            return sparse_reading(matrix, options)
        with np.load(path, allow_pickle=False) as arrays:
            return _read_named(arrays, shapes, options)


def _read_named(
    arrays: Mapping[str, Rows], shapes: dict[str, tuple[int, ...]], options: ReadOptions
) -> Reading:
    """Only what is chosen is loaded, so pickles among the rest do no harm."""
    vectors = [name for name, shape in shapes.items() if len(shape) == 1]
    ends = named_ends(vectors, weak=False)
    if options.array is None and (ends or is_name(options.source)):
        length = shapes[vectors[ends[0]]] if ends else shapes.get(str(options.source))
        with _damage():
            table = pa.table({name: arrays[name] for name in vectors if shapes[name] == length})
        return table_reading(table.schema, table.select, options)

    prefixes = {
        re.sub(r"[_.]?indptr$", "", name): name.removesuffix("indptr")
        for name in shapes
        if name.endswith("indptr")
        and all(name.removesuffix("indptr") + part in shapes for part in CSR_PARTS)
    }
    members = [Member(name, shape, is_sparse=False) for name, shape in shapes.items()]
    with _damage():
        for name, prefix in prefixes.items():
            members.append(Member(name, tuple(arrays[f"{prefix}shape"].tolist()), is_sparse=True))
    chosen = choose_member(members, options)
    if not chosen.is_sparse:
        with _damage():
            array = arrays[chosen.name]
        return array_reading(array, options)
    with _damage():
        data, indices, offsets, _ = (arrays[prefixes[chosen.name] + part] for part in CSR_PARTS)
        matrix = _checked(scipy.sparse.csr_array((data, indices, offsets), chosen.shape))
    return sparse_reading(matrix, options)


def _checked(matrix: scipy.sparse.sparray) -> scipy.sparse.sparray:
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # Converting trusts the indices.
    return matrix
