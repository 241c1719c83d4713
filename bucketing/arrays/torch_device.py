"""The GPU as a torch caller sees it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.func import debug_unwrap

from bucketing_kernels.cuda.device import CupyDevice, DeviceArray, external_stream
from bucketing_kernels.formulas.plan import ITEM_BYTES, numpy_dtype

TORCH_DTYPES = {numpy_dtype(name): getattr(torch, name) for name in ITEM_BYTES}


class TorchDevice(CupyDevice):
    """Launches on torch's current stream, and allocates from torch, which cannot reclaim what
    CuPy's pool holds.

    Its arrays are plain tensors with storage. Under a `torch.func` transform every operation
    returns a wrapper that has none, so each result is unwrapped.
    """

    def __init__(self, index: int | None = None) -> None:
        super().__init__(index)
        self.place = torch.device("cuda", self.index)

    def adopt(self, array: Any, keeps_strides: bool = False) -> DeviceArray:
        if type(array) is torch.Tensor and self._is_ready(array, keeps_strides):
            ready: DeviceArray = array.detach() if array.requires_grad else array
            return ready
        if isinstance(array, np.ndarray):
            array = torch.tensor(np.ascontiguousarray(array), device=self.place)
        elif not isinstance(array, torch.Tensor):
            with self.current():  # The producer waits on the current device's stream.
                array = torch.from_dlpack(array)
        return self._plain(array, keeps_strides)

    def strides(self, array: torch.Tensor) -> tuple[int, ...]:
        return tuple([stride * array.itemsize for stride in array.stride()])

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        handle = torch._C._cuda_getCurrentRawStream(self.index)  # Without making a `Stream`.
        with self.cupy.cuda.Device(self.index), external_stream(handle) as self._stream:
            yield

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        try:
            tensor = torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=self.place)
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error
        array: DeviceArray = debug_unwrap(tensor)
        return array

    def address(self, array: torch.Tensor) -> int:
        address: int = array.data_ptr()
        if address == 0 and array.numel():
            raise TypeError(
                f"a kernel cannot read a {type(array).__name__} that has no storage: "
                "pass a plain tensor"
            )
        return address

    def _is_ready(self, tensor: torch.Tensor, keeps_strides: bool) -> bool:
        """Whether `_plain`, which takes as long as a launch, would change nothing."""
        return bool(
            not torch._C._are_functorch_transforms_active()
            and debug_unwrap(tensor) is tensor
            and tensor.device == self.place
            and (keeps_strides or tensor.is_contiguous())
            and not tensor.is_neg()
            and tensor.data_ptr()
        )

    def _plain(self, given: torch.Tensor, keeps_strides: bool) -> DeviceArray:
        tensor = given.detach() if given.requires_grad else given
        if debug_unwrap(given) is not given:
            tensor = tensor.clone()  # Applies the changes that functionalize has deferred.
        tensor = debug_unwrap(tensor)
        if tensor.shape != given.shape:
            raise TypeError(
                "a kernel cannot read a tensor that vmap has batched: pass it with in_dims=None"
            )
        if hasattr(tensor, "as_tensor"):  # PyG's Index and EdgeIndex.
            tensor = tensor.as_tensor()
        tensor = tensor.to(self.place).resolve_neg()
        tensor = debug_unwrap(tensor if keeps_strides else tensor.contiguous())
        if tensor.data_ptr() == 0 and tensor.numel():  # Any other wrapper knows how to be copied.
            copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=self.place)
            tensor = debug_unwrap(copy.copy_(tensor))
        array: DeviceArray = tensor
        return array
