"""Telling array libraries apart without importing any, and moving arrays between them."""

import contextlib
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.cuda.device import import_cupy, uncaptured_stream

from .imported import imported

HOST = "cpu"
DLPACK_CUDA_TYPES = (2, 13)  # Device memory and managed memory.


def is_torch(value: object) -> bool:
    torch = imported.torch
    return torch is not None and isinstance(value, torch.Tensor)


def is_cupy(value: object) -> bool:
    cupy = imported.cupy
    return cupy is not None and isinstance(value, cupy.ndarray)


def is_jax(value: object) -> bool:
    jax = imported.jax
    return jax is not None and isinstance(value, jax.Array)


def name_of(dtype: object) -> str:
    """Of any library's type. NumPy takes microseconds to print one."""
    return _numpy_name(dtype) if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


_numpy_name = functools.cache(str)


def is_on_cuda(value: Any) -> bool:
    """For any array but a torch tensor. A JAX array over several devices goes through the host."""
    if is_jax(value):
        return [device.platform for device in value.devices()] == ["gpu"]
    return hasattr(value, "__cuda_array_interface__") or (
        not hasattr(value, "__array__")
        and hasattr(value, "__dlpack_device__")
        and value.__dlpack_device__()[0] in DLPACK_CUDA_TYPES
    )


def as_cupy(value: Any) -> Any:
    """A view of a CUDA array, safe to use on CuPy's current stream of the array's device."""
    cupy = import_cupy()
    if isinstance(value, cupy.ndarray):
        return value
    if hasattr(value, "__dlpack__"):
        with cupy.cuda.Device(value.__dlpack_device__()[1]):
            return cupy.from_dlpack(value)
    pointer = value.__cuda_array_interface__["data"][0]
    index = cupy.cuda.runtime.pointerGetAttributes(pointer).device if pointer else None
    with cupy.cuda.Device(index):
        return cupy.asarray(value)


def on_device_of(array: Any) -> contextlib.AbstractContextManager[object]:
    """The context for work on an array. CuPy allocates on the current device, whatever the
    operands' is, and must not be capturing a graph there."""
    if not is_cupy(array):
        return contextlib.nullcontext()
    uncaptured_stream(array.device.id)
    device: contextlib.AbstractContextManager[object] = array.device
    return device


def gpu_of(array: Any) -> int | None:
    """The number of the GPU that a NumPy, CuPy or torch array is on."""
    if isinstance(array, np.ndarray):
        return None
    if is_torch(array):
        return int(array.get_device()) if array.is_cuda else None
    return int(array.device.id)


def to_host(array: Any) -> NDArray[Any]:
    """A NumPy, CuPy, torch or JAX array as a NumPy array. On the host that is a view."""
    if not is_torch(array):
        return np.asarray(array.get() if is_cupy(array) else array)
    torch = imported.torch
    if type(array) is torch.Tensor and not torch.jit.is_tracing():
        with contextlib.suppress(RuntimeError):  # Under a transform or a tracer.
            return np.asarray(array.numpy(force=True))
    plain = torch.func.debug_unwrap(array.as_tensor() if hasattr(array, "as_tensor") else array)
    if plain.shape != array.shape:
        raise TypeError("vmap has batched an array that must be read: pass it with in_dims=None")
    if plain.is_cpu and type(plain) is torch.Tensor and not plain.requires_grad:
        return np.from_dlpack(plain)
    copy = torch.empty(plain.shape, dtype=plain.dtype).copy_(plain.detach())
    return np.from_dlpack(torch.func.debug_unwrap(copy))


def restore(arrays: list[Any], like: Any) -> list[Any]:
    """Results, which are all of one kind, in the library and on the device of `like`."""
    on_host = isinstance(arrays[0], np.ndarray)
    if is_torch(like):
        if not on_host:
            return arrays
        tensors = list(map(imported.torch.from_numpy, arrays))
        return tensors if like.is_cpu else [tensor.to(like.device) for tensor in tensors]
    if is_jax(like):
        return [_to_jax(array, like) for array in arrays]
    if isinstance(like, np.ndarray) or not is_on_cuda(like):
        return arrays if on_host else list(map(to_host, arrays))
    if not on_host:
        return arrays
    with as_cupy(like).device:
        return [imported.cupy.asarray(array, blocking=True) for array in arrays]


def _to_jax(array: Any, like: Any) -> Any:
    jax = imported.jax
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise ValueError(
            "the results need int64, which JAX would truncate: pass only int32 arrays, or call "
            "jax.config.update('jax_enable_x64', True) first"
        )
    if not isinstance(array, np.ndarray) and array.size:
        with array.device:  # JAX waits for the stream of the current device.
            return jax.numpy.from_dlpack(array)
    devices = list(like.devices())
    return jax.device_put(to_host(array), devices[0] if len(devices) == 1 else None)
