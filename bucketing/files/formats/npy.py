"""A NumPy array of ids in shape (2, edges) or (edges, 2)."""

import tokenize

import numpy as np

from ...graph import Graph
from ...tables.columns import choose_ends
from ...tables.frames import table_ends
from ...tables.numbering import whole_numbers
from ..input_file import InputFile
from ..read_options import TEXT_IDS_NOTE, Reading, ReadOptions


def read_npy(source: InputFile, options: ReadOptions) -> Reading:
    with source.plain_path() as path:
        try:
            array = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            raise ValueError(
                f"the array is truncated, damaged or pickled ({error}): save it again as integers"
            ) from None
    if array.ndim != 2 or array.dtype.kind not in "iufU":
        raise ValueError(
            f"expected ids in shape (2, edges) or (edges, 2), got {array.dtype} in {array.shape}"
        )
    is_chosen = options.source is not None or options.target is not None
    if array.shape == (2, 2) and not is_chosen and array[0, 1] != array[1, 0]:
        raise ValueError(
            "a (2, 2) array may hold an edge in each row or in each column: for rows give "
            "--source 0 --target 1, and for columns save it transposed"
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
    return Reading(Graph(src, dst, names=names), notes, len(columns) > 2)
