"""The one seam between host code and a GPU: allocate, launch, read back."""

import contextlib
import ctypes
import functools
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .programs import Program, Tuning

WHEN_CUDA_12 = "if torch.version.cuda is 12 or, without torch, if nvidia-smi shows CUDA 12"
"""Packages for CUDA 12 cannot be installed beside a torch for CUDA 13, nor the other way round."""
Argument: TypeAlias = ctypes.Structure | bytes
"""A struct that a kernel takes by value."""


class DeviceArray(Protocol):
    """An array in a GPU's memory, of the library that the `Device` stands on."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> object: ...

    @property
    def itemsize(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Self: ...


class CupyStream(Protocol):
    ptr: int

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    def is_capturing(self) -> bool: ...

    def synchronize(self) -> None: ...


class Device(Protocol):
    """A GPU, with the allocator and the stream of the caller's library."""

    index: int
    tuning: Tuning
    multiprocessors: int

    def adopt(self, array: object, keeps_strides: bool = False) -> DeviceArray:
        """A NumPy array, or any library's array on this GPU, as this device's kind of array. It is
        contiguous unless it `keeps_strides`."""

    def strides(self, array: DeviceArray) -> tuple[int, ...]:
        """In bytes."""

    def clear(self, address: int, size: int) -> None:
        """Set that many bytes to zero."""

    def current(self) -> contextlib.AbstractContextManager[object]:
        """The context that the methods below need. It takes the library's current stream."""

    def stream(self) -> int:
        """The handle of the stream that kernels run on."""

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        """An uninitialized array. Raises `MemoryError` if there is no room."""

    def address(self, array: DeviceArray) -> int:
        """It is 0 only for an empty array."""

    def launch(
        self,
        program: Program,
        kernel: str,
        blocks: int,
        *arguments: Argument,
        cooperative: bool = False,
    ) -> None:
        """A cooperative launch runs all blocks at once, so that they may wait for each other."""

    def read(self, address: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Wait for all launches, and copy to the host."""


@functools.cache
def import_cupy() -> ModuleType:
    """Raises `ImportError` without CuPy, and `RuntimeError` without a GPU."""
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "the cuda backend needs CuPy: pip install 'cupy-cuda13x[ctk]', or "
            f"'cupy-cuda12x[ctk]' {WHEN_CUDA_12}"
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"the cuda backend found no usable GPU ({error}): install an NVIDIA driver for "
            "CuPy's CUDA version, or choose another backend"
        ) from error
    module: ModuleType = cupy
    return module


def external_stream(handle: int) -> CupyStream:
    """Another library's stream, which its own object may have no protocol to hand over."""
    cuda = import_cupy().cuda
    # CuPy can be set to take 0 for a stream of the calling thread.
    protocol = (0, handle or cuda.runtime.streamLegacy)
    foreign = SimpleNamespace(__cuda_stream__=lambda: protocol)
    stream: CupyStream = cuda.Stream.from_external(foreign)
    return stream


def uncaptured_stream(index: int) -> CupyStream:
    """CuPy's current stream. Raises `RuntimeError` while it captures a CUDA graph."""
    stream: CupyStream = import_cupy().cuda.get_current_stream(index)
    if stream.ptr and stream.is_capturing():  # The default stream cannot capture.
        raise RuntimeError(
            "a call on CuPy arrays cannot be captured in a CUDA graph, since its scratch returns "
            "to CuPy's pool and a replay would overwrite other arrays: call it outside the "
            "capture, or capture torch tensors with torch.cuda.graph"
        )
    return stream


class CupyDevice:
    """A `Device` with CuPy's current stream and its memory pool."""

    tuning = Tuning()

    def __init__(self, index: int | None = None) -> None:
        self.cupy = import_cupy()
        self.index: int = self.cupy.cuda.runtime.getDevice() if index is None else index
        self.multiprocessors = _multiprocessors(self.index)

    def adopt(self, array: Any, keeps_strides: bool = False) -> DeviceArray:
        is_here = isinstance(array, self.cupy.ndarray) and array.data.device_id == self.index
        if is_here and (keeps_strides or array.flags.c_contiguous):
            ready: DeviceArray = array
            return ready
        with self.cupy.cuda.Device(self.index):
            is_foreign = not isinstance(array, np.ndarray | self.cupy.ndarray)
            if is_foreign and hasattr(array, "__dlpack__"):
                array = self.cupy.from_dlpack(array)  # Unlike asarray, follows the producer.
            # Only an upload blocks.
            adopted: DeviceArray = self.cupy.asarray(array, order="C", blocking=True)
        return adopted

    def strides(self, array: Any) -> tuple[int, ...]:
        strides: tuple[int, ...] = array.strides
        return strides

    def clear(self, address: int, size: int) -> None:
        self.cupy.cuda.runtime.memsetAsync(address, 0, size, self._stream.ptr)

    def current(self) -> contextlib.AbstractContextManager[object]:
        self._stream = uncaptured_stream(self.index)
        context: contextlib.AbstractContextManager[object] = self.cupy.cuda.Device(self.index)
        return context

    def stream(self) -> int:
        return self._stream.ptr

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        array: DeviceArray = self.cupy.ndarray(shape, dtype)
        return array

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def launch(
        self,
        program: Program,
        kernel: str,
        blocks: int,
        *arguments: Argument,
        cooperative: bool = False,
    ) -> None:
        # CuPy passes a NumPy array of one element by value.
        by_value = [np.frombuffer(item, _opaque(len(item))) for item in map(bytes, arguments)]
        _kernel(program, kernel, cooperative)((blocks,), (program.threads,), tuple(by_value))

    def read(self, address: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        host, runtime = np.empty(count, dtype), self.cupy.cuda.runtime
        runtime.memcpyAsync(
            host.ctypes.data, address, host.nbytes, runtime.memcpyDeviceToHost, self._stream.ptr
        )
        self._stream.synchronize()
        return host


@functools.cache
def _multiprocessors(index: int) -> int:
    runtime = import_cupy().cuda.runtime
    return int(runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, index))


@functools.cache
def _opaque(size: int) -> np.dtype[np.void]:
    return np.dtype(f"V{size}")


@functools.lru_cache(maxsize=1024)
def _kernel(program: Program, name: str, cooperative: bool) -> Callable[..., None]:
    """CuPy compiles each source once, and keeps the result on disk."""
    kernel: Callable[..., None] = import_cupy().RawKernel(
        program.source(), name, program.options, enable_cooperative_groups=cooperative
    )
    return kernel
