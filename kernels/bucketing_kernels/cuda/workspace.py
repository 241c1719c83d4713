"""What every call on a GPU needs: memory that lasts until its last launch, and grids."""

import math
from typing import Any

import numpy as np

from ..ordering import INT32, INT64
from .arguments import Column, Fill
from .device import Argument, Device, DeviceArray
from .programs import Program, elements_program

ALIGNMENT = 256
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def id_dtype(ids: DeviceArray) -> np.dtype[Any]:
    return INT64 if ids.itemsize == 8 else INT32


def float_dtype(values: DeviceArray) -> np.dtype[Any]:
    return FLOAT64 if values.itemsize == 8 else FLOAT32


class Workspace:
    """One call's memory. It may be dropped while kernels still run: both CuPy's allocator and
    torch's hand it out again only to later work on the same stream."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.arrays: list[DeviceArray] = []
        self.held_bytes = 0
        self.wanted_bytes = 0
        """More than `held_bytes` after an allocation has failed."""

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        self.wanted_bytes += math.prod(shape) * dtype.itemsize
        self.arrays.append(self.device.allocate(shape, dtype))
        self.held_bytes = self.wanted_bytes
        return self.arrays[-1]

    def carve(self, **sizes: int) -> dict[str, int]:
        """The addresses of parts with these sizes in bytes. They share one allocation, since each
        costs the host about as much as a launch."""
        offsets, total = {}, 0
        for name, size in sizes.items():
            offsets[name] = total
            total += -(-size // ALIGNMENT) * ALIGNMENT
        start = self.device.address(self.allocate((total // 8,), INT64)) if total else 0
        return {name: start + offset for name, offset in offsets.items()}

    def address(self, array: DeviceArray | None) -> int:
        """0 for an array that is absent or empty."""
        return 0 if array is None or 0 in array.shape else self.device.address(array)

    def column(self, array: DeviceArray | None) -> Column:
        return Column() if array is None else Column(self.device.address(array), array.itemsize)

    def launch_over(self, count: int, program: Program, kernel: str, *arguments: Argument) -> None:
        """Launch a kernel whose threads stride over `count` items, if there are any."""
        if count:
            most = self.device.multiprocessors * self.device.tuning.blocks_per_multiprocessor
            blocks = min(-(-count // program.threads), 16 * most)
            self.device.launch(program, kernel, blocks, *arguments)

    def launch_together(
        self,
        blocks: int,
        arrivals: int,
        program: Program,
        kernel: str,
        *arguments: Argument,
    ) -> None:
        """Launch a kernel whose blocks meet at `grid_barrier`, with its counter at `arrivals`."""
        if blocks > 1:
            self.device.clear(arrivals, 4)
        self.device.launch(program, kernel, blocks, *arguments, cooperative=blocks > 1)

    def fill(self, address: int, count: int, value: np.number[Any]) -> None:
        """Write a value of four or eight bytes `count` times."""
        bits = int.from_bytes(value.tobytes(), "little")
        fill = Fill(Column(address, value.itemsize), count, bits)
        self.launch_over(count, elements_program(self.device.tuning), "fill", fill)
