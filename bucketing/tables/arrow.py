"""Between Arrow and NumPy through buffers. Arrow's own conversions import pandas, which takes
longer than reading most files."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """Numbers or booleans without nulls."""
    if array.type == pa.bool_():
        return to_numpy(array.cast(pa.int8())).view(bool)
    dtype = np.dtype(str(array.type))
    if len(array) == 0:
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def from_numpy(array: NDArray[np.number[Any]]) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(array))
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [None, data])


def to_objects(strings: pa.Array) -> NDArray[np.object_]:
    return np.fromiter(strings.to_pylist(), object, len(strings))


def offsets_and_text(strings: pa.Array) -> tuple[Ids, NDArray[np.uint8]]:
    """The buffers of a string array."""
    if len(strings) == 0:
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    dtype = np.dtype(np.int64 if strings.type == pa.large_string() else np.int32)
    _, offsets, text = strings.buffers()
    offsets = np.frombuffer(offsets, dtype, len(strings) + 1, strings.offset * dtype.itemsize)
    return offsets, np.frombuffer(text, np.uint8, offsets[-1])
