"""The GPU as a torch caller sees it."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from bucketing_kernels.cuda.device import CupyDevice
from bucketing_kernels.ordering import Array


class TorchDevice(CupyDevice):
    """Launches on torch's current stream, and allocates from torch, which cannot reclaim what
    CuPy's pool holds."""

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        # Only recent versions of torch give their streams this protocol.
        handle = torch.cuda.current_stream(self.index).cuda_stream
        stream = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
        with super().current(), self.cupy.cuda.Stream.from_external(stream):
            yield

    def adopt(self, array: Any) -> Array:
        if isinstance(array, np.ndarray):
            return torch.tensor(array, device=self.index)
        if isinstance(array, torch.Tensor):
            return array
        with super().current():  # The producer waits on the current device's stream.
            return torch.from_dlpack(array)

    def allocate(self, count: int, dtype: np.dtype[Any]) -> Array:
        torch_dtype = torch.int64 if dtype.itemsize == 8 else torch.int32
        try:
            return torch.empty(count, dtype=torch_dtype, device=self.index)
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error

    def address(self, array: Array) -> int:
        return int(array.data_ptr())
