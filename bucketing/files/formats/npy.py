"""A NumPy array of ids in shape (2, edges) or (edges, 2)."""

import numpy as np

from ...graph import Graph
from ...graph.frozen import freeze
from ...tables.columns import choose_ends
from ...tables.frames import table_ends
from ...tables.numbering import whole_numbers
from ..input_file import InputFile
from ..numpy_files import damage_as
from ..read_options import TEXT_IDS_NOTE, Reading, ReadOptions


def read_npy(file: InputFile, options: ReadOptions) -> Reading:
    fault = "the array is truncated, damaged or pickled"
    with file.plain_path() as path, damage_as(fault, "save it again as integers"):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        if array.offset + array.nbytes != path.stat().st_size:
            raise ValueError("more follows its end")
    if array.ndim != 2 or array.dtype.kind not in "iufU":
        raise ValueError(
            f"expected ids in shape (2, edges) or (edges, 2), got {array.dtype} in {array.shape}"
        )
    is_chosen = options.source is not None or options.target is not None
    if array.shape == (2, 2) and not is_chosen and array[0, 1] != array[1, 0]:
        raise ValueError(
            "a (2, 2) array may hold an edge in each row or in each column: for rows give "
            "`source=0` and `target=1`, and for columns save it transposed"
        )
    columns = array if len(array) == 2 and array.shape[1] != 2 else array.T
    ends = choose_ends(None, len(columns), options.source, options.target)
    src, dst = (np.array(columns[end]) for end in ends)
    names = None
    if array.dtype.kind == "U":
        src, dst, names = table_ends({"src": src, "dst": dst}, None, None)
    elif not np.can_cast(array.dtype, np.int64):
        src, dst = whole_numbers(src), whole_numbers(dst)
    notes = () if names is None else (TEXT_IDS_NOTE,)
    return Reading(
        Graph(freeze(src), freeze(dst), names=names), notes, has_unread_values=len(columns) > 2
    )
