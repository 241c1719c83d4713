"""Validate any kind of IdArray, and make it a flat int32 or int64 array where it lives."""

from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.ordering import INT32, INT64, Ids

from .imported import imported
from .libraries import HOST, as_cupy, is_jax, is_on_cuda, is_torch, on_device_of, to_host
from .protocols import Array, SupportsArray, SupportsCudaArray, SupportsDLPack

IdArray: TypeAlias = Array | SupportsArray | SupportsDLPack | SupportsCudaArray | Sequence[int]
"""A one-dimensional integer array of NumPy, CuPy, torch, JAX, Numba or DLPack, or a list."""


def ids_in_own_library(name: str, value: IdArray) -> Array:
    """Like `flat_ids`, but a tensor stays a tensor and a JAX array a JAX array, which their tracers
    need. Their values are not read."""
    ids: Any = value
    if is_torch(ids):
        torch = imported.torch
        if ids.ndim == 1 and ids.dtype in (torch.int32, torch.int64):
            return cast(Array, ids)
        return cast(Array, torch.as_tensor(flat_ids(name, ids)[0], device=ids.device))
    if is_jax(ids):
        target = _flat_dtype(name, ids.shape, ids.dtype.kind in "iu", ids.dtype)
        return cast(Array, ids.astype(imported.jax.dtypes.canonicalize_dtype(target)))
    return cast(Array, flat_ids(name, ids)[0])


def flat_ids(name: str, value: IdArray) -> tuple[Any, str | None]:
    """A contiguous array and the name of its device. A list has no device.

    The array is NumPy's unless `value` is on a CUDA device. There it is torch's or CuPy's.
    """
    if type(value) is np.ndarray:
        return _flatten(name, value), HOST
    if is_torch(value):
        return _from_torch(name, value)
    if isinstance(value, list | tuple | range):
        return _from_list(name, value), None
    if is_jax(value) and isinstance(value, imported.jax.core.Tracer):
        raise TypeError(f"{name} is traced, but the buckets' shapes depend on it: call outside jit")
    if is_on_cuda(value):
        array = as_cupy(value)
        with on_device_of(array):
            return _flatten(name, array), f"cuda:{array.device.id}"
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries: drop or fill them first")
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(cast(Any, value))
    array = np.asarray(value)
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array or a list of ids, got {type(value).__name__}")
    return _flatten(name, array), HOST


def _flatten(name: str, array: NDArray[Any]) -> Ids:
    """For NumPy and CuPy arrays."""
    source = array.dtype
    if array.ndim == 1 and (source is INT64 or source is INT32) and array.flags.c_contiguous:
        return array
    target = _flat_dtype(name, array.shape, source.kind in "iu", source)
    if source == np.uint64:
        array = array.view(target)
    return _checked_sign(name, array.astype(target, order="C", copy=False), source)


def _from_torch(name: str, tensor: Any) -> tuple[Any, str]:
    is_integer = "int" in str(tensor.dtype) and not tensor.is_quantized
    if tensor.is_cpu and is_integer:
        return _flatten(name, to_host(tensor)), HOST
    source = np.dtype(str(tensor.dtype).removeprefix("torch.")) if is_integer else tensor.dtype
    target = _flat_dtype(name, tuple(tensor.shape), is_integer, source)
    if not tensor.is_cuda:
        return _flatten(name, to_host(tensor)), str(tensor.device)
    if source != target:
        tensor = tensor.to(getattr(imported.torch, target.name))
    return _checked_sign(name, tensor.contiguous(), source), f"cuda:{tensor.get_device()}"


def _from_list(name: str, values: Any) -> Ids:
    kinds = set(map(type, values))
    if not all(issubclass(kind, int | np.integer) and kind is not bool for kind in kinds):
        # Iterating over a tensor gives tensors, which NumPy can read.
        try:
            values = _flatten(name, np.array(values)) if bool not in kinds else None
        except ValueError:
            raise ValueError(f"{name} must be one-dimensional, got nested lists") from None
        if values is None:
            raise TypeError(f"{name} must hold integers, got bool")
    try:
        array = np.array(values, INT64)
    except OverflowError:
        raise ValueError(f"{name} holds an id beyond int64: renumber the ids") from None
    narrow = array.astype(INT32)
    return narrow if (narrow == array).all() else array


def _flat_dtype(name: str, shape: tuple[int, ...], is_integer: bool, source: Any) -> np.dtype[Any]:
    if not is_integer:
        hint = "cast it to int64, if its values are whole and none is missing"
        if "bool" in str(source):
            hint = "for a mask, pass the indices of its true entries"
        raise TypeError(f"{name} must hold integers, got {source}: {hint}")
    if len(shape) != 1:
        raise ValueError(
            f"{name} must be one-dimensional, got shape {shape}: pass one row or column of it"
        )
    return INT32 if np.can_cast(source, INT32) else INT64


def _checked_sign(name: str, array: Ids, source: np.dtype[Any]) -> Ids:
    if source.kind == "u" and source.itemsize == 8 and len(array) and array.min() < 0:
        raise ValueError(
            f"{name} holds an unsigned id beyond int64: view the array as int64, which keeps "
            "distinct ids distinct"
        )
    return array
