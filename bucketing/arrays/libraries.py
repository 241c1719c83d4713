"""Telling array libraries apart without importing any, and moving arrays between them."""

import sys
from typing import Any

import numpy as np

from bucketing_kernels.ordering import Array

HOST = "cpu"
DLPACK_CUDA_TYPES = (2, 13)  # Device memory and managed memory.


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_cupy(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def is_jax(value: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


def is_on_cuda(value: Any) -> bool:
    """For any array but a torch tensor. A JAX array over several devices goes through the host."""
    if is_jax(value):
        return [device.platform for device in value.devices()] == ["gpu"]
    return hasattr(value, "__cuda_array_interface__") or (
        not hasattr(value, "__array__")
        and hasattr(value, "__dlpack_device__")
        and value.__dlpack_device__()[0] in DLPACK_CUDA_TYPES
    )


def as_cupy(value: Any) -> Array:
    """A view of a CUDA array, safe to use on CuPy's current stream of the array's device."""
    from bucketing_kernels.cuda.device import import_cupy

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


def tensor_ids(tensor: Any) -> Array:
    """A view of a host tensor of integers."""
    try:
        return tensor.numpy()
    except RuntimeError:  # Inside torch.func.grad. Ids have no gradient to lose.
        return np.from_dlpack(sys.modules["torch"].func.debug_unwrap(tensor))


def to_host(array: Array) -> Array:
    """A NumPy, CuPy or torch array as a NumPy array."""
    if isinstance(array, np.ndarray):
        return array
    return array.numpy(force=True) if is_torch(array) else array.get()


def restore(arrays: list[Array], like: Any) -> list[Any]:
    """Results, which are all of one kind, in the library and on the device of `like`."""
    on_host = isinstance(arrays[0], np.ndarray)
    if is_torch(like):
        if not on_host:
            return arrays
        tensors = list(map(sys.modules["torch"].from_numpy, arrays))
        return tensors if like.is_cpu else [tensor.to(like.device) for tensor in tensors]
    if is_jax(like):
        return [_to_jax(array, like) for array in arrays]
    if isinstance(like, np.ndarray) or not is_on_cuda(like):
        return arrays if on_host else list(map(to_host, arrays))
    if not on_host:
        return arrays
    with as_cupy(like).device:
        return [sys.modules["cupy"].asarray(array, blocking=True) for array in arrays]


def _to_jax(array: Array, like: Any) -> Any:
    jax = sys.modules["jax"]
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise ValueError(
            "the results need int64, which JAX would truncate: pass only int32 arrays, or call "
            "jax.config.update('jax_enable_x64', True) first"
        )
    if not isinstance(array, np.ndarray) and len(array):
        return jax.numpy.from_dlpack(array)
    devices = list(like.devices())
    return jax.device_put(to_host(array), devices[0] if len(devices) == 1 else None)
