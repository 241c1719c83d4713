"""Arrays in the form that kernels read: contiguous where they must be, and bfloat16 as uint16."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from bucketing_kernels.ordering import Numbers, contiguous

from .imported import imported
from .libraries import is_torch, to_host

BITS = np.dtype(np.uint16)


def has_rows_apart(array: Any) -> bool:
    """Whether it is a table that is quick to read row by row, as a slice of columns is. The rows
    of a transposed one are interleaved, and worth a copy."""
    if array.ndim < 2:
        return False
    row, *others = map(abs, array.stride() if is_torch(array) else array.strides)
    return bool(row == 0 or row >= max(others))


def for_host_kernels(arrays: Sequence[Any], takes_views: bool) -> list[Numbers | None]:
    """Arrays of one library, some of them absent."""
    views = []
    for array in _as_numpy(arrays):
        is_ready = array is None or array.flags.carray or (takes_views and has_rows_apart(array))
        views.append(array if is_ready else contiguous(array))
    return views


def _as_numpy(arrays: Sequence[Any]) -> list[Any]:
    if is_torch(arrays[0]):
        with contextlib.suppress(RuntimeError, TypeError):  # As below, in a third of the time.
            return [
                None if each is None else (each.detach() if each.requires_grad else each).numpy()
                for each in arrays
            ]
    return [None if array is None else to_host(_as_bits(array)) for array in arrays]


def _as_bits(array: Any) -> Any:
    if not _is_bfloat16(array):
        return array
    return array.resolve_neg().view(imported.torch.uint16) if is_torch(array) else array.view(BITS)


def _is_bfloat16(array: Any) -> bool:
    dtype = array.dtype
    return dtype.itemsize == 2 and "bfloat16" in str(dtype)


def with_bfloat16(results: list[Any], inputs: Sequence[Any]) -> list[Any]:
    """The results that a kernel gave as uint16, in the type of those inputs."""
    for at, result in enumerate(results):
        if result.itemsize == 2 and "uint16" in str(result.dtype):
            dtypes = [array.dtype for array in inputs if array is not None and _is_bfloat16(array)]
            dtypes = [imported.torch.bfloat16] if is_torch(result) else dtypes
            results[at] = result.view(dtypes[0]) if dtypes else result
    return results
