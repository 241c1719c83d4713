"""A NumPy array."""

import numpy as np

from ..input_file import InputFile
from ..numeric_arrays import array_reading
from ..numpy_files import damage_as
from ..read_options import Reading, ReadOptions


def read_npy(file: InputFile, options: ReadOptions) -> Reading:
    fault = "the array is truncated, damaged or pickled"
    with file.plain_path() as path, damage_as(fault, "save it again as integers"):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        if array.offset + array.nbytes != path.stat().st_size:
            raise ValueError("more follows its end")
    return array_reading(array, options)
