"""The one seam between host code and a GPU: allocate, launch, read back."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from ..ordering import Array
from .source import Tuning, cuda_source


class Device(Protocol):
    tuning: Tuning
    multiprocessors: int

    def allocate(self, count: int, dtype: np.dtype[Any]) -> Array:
        """An uninitialized array. Raises `MemoryError` if there is no room."""

    def address(self, array: Array) -> int: ...

    def launch(self, kernel: str, blocks: int, *arguments: ctypes.Structure) -> None: ...

    def read(self, address: int, words: int) -> Array:
        """Wait for all launches, and return 64-bit words as an unsigned NumPy array."""


@functools.cache
def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "the cuda backend needs CuPy: pip install 'cupy-cuda13x[ctk]', or "
            "'cupy-cuda12x[ctk]' if nvidia-smi shows CUDA 12"
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"the cuda backend found no usable GPU ({error}): install an NVIDIA driver for "
            "CuPy's CUDA version, or choose another backend"
        ) from error
    return cupy


class CupyDevice:
    """A GPU, with CuPy's current stream and its memory pool. Use it inside `current()`."""

    tuning = Tuning()

    def __init__(self, index: int | None = None) -> None:
        self.cupy = import_cupy()
        self.index: int = self.cupy.cuda.runtime.getDevice() if index is None else index
        self.multiprocessors = _multiprocessors(self.index)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with self.cupy.cuda.Device(self.index):
            yield

    def adopt(self, array: Any) -> Array:
        """A NumPy array, or any library's array on this GPU, as this device's kind of array."""
        if isinstance(array, self.cupy.ndarray):
            return array
        with self.cupy.cuda.Device(self.index):
            if isinstance(array, np.ndarray):
                return self.cupy.asarray(array, blocking=True)
            return self.cupy.from_dlpack(array)  # Unlike asarray, waits for the producer's stream.

    def allocate(self, count: int, dtype: np.dtype[Any]) -> Array:
        return self.cupy.empty(count, dtype)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def launch(self, kernel: str, blocks: int, *arguments: ctypes.Structure) -> None:
        # CuPy passes a NumPy array of one element by value.
        by_value = tuple(np.frombuffer(bytes(item), _opaque(type(item))) for item in arguments)
        _kernel(self.tuning, self.index, kernel)((blocks,), (self.tuning.threads,), by_value)

    def read(self, address: int, words: int) -> Array:
        host, stream = np.empty(words, np.uint64), self.cupy.cuda.get_current_stream()
        runtime = self.cupy.cuda.runtime
        runtime.memcpyAsync(
            host.ctypes.data, address, host.nbytes, runtime.memcpyDeviceToHost, stream.ptr
        )
        stream.synchronize()
        return host


@functools.cache
def _multiprocessors(index: int) -> int:
    runtime = import_cupy().cuda.runtime
    return int(runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, index))


@functools.cache
def _opaque(struct: type[ctypes.Structure]) -> np.dtype[Any]:
    return np.dtype(f"V{ctypes.sizeof(struct)}")


@functools.cache
def _module(tuning: Tuning, _device_index: int) -> Any:
    return import_cupy().RawModule(code=cuda_source(), options=tuning.options)


@functools.cache
def _kernel(tuning: Tuning, device_index: int, name: str) -> Any:
    return _module(tuning, device_index).get_function(name)
