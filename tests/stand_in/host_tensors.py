"""The real `TorchDevice` on the stand-in, with CPU tensors in place of CUDA's."""

import ctypes

import torch

from bucketing.arrays.torch_device import TorchDevice

from . import map_host_memory, take_costs

POISON = 0xA5


class HostTorchDevice(TorchDevice):
    def __init__(self, tuning):
        super().__init__(0)
        self.place, self.tuning = torch.device("cpu"), tuning
        self.allocations = 0

    def allocate(self, shape, dtype):
        tensor = super().allocate(shape, dtype)
        ctypes.memset(tensor.data_ptr(), POISON, tensor.nbytes)
        self.allocations += tensor.nbytes > 0
        return tensor

    def address(self, array):
        address = super().address(array)
        last = sum(
            (size - 1) * stride for size, stride in zip(array.shape, array.stride(), strict=True)
        )
        return address and map_host_memory(address, (last + 1) * array.itemsize)

    def take_costs(self):
        """With torch's allocations, which the stand-in does not see."""
        costs = take_costs()
        assert costs.allocations == 0, "torch cannot reclaim what CuPy's pool holds"
        costs, self.allocations = costs._replace(allocations=self.allocations), 0
        return costs
