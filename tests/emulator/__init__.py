"""Devices that run the real CUDA source on the CPU, behind the real host code."""

import contextlib
import ctypes
import math
import re
import threading
from typing import NamedTuple

import numpy as np

from bucketing_kernels.cuda.programs import Tuning

from .building import load

POISON = 0xA5

# Tiny tiles, digits and chunks put every boundary within reach of small inputs.
SMALL_TILES = Tuning(
    threads=64,
    items=2,
    digit_bits=4,
    blocks_per_multiprocessor=3,
    single_block_limit=300,
    single_kernel_limit=700,
    reducer_threads=64,
    fold_chunk=4,
    fold_fan_in=4,
    rank_chunk=32,
)

_one_launch_at_a_time = threading.Lock()


class DeviceAssertionError(RuntimeError):
    """On a GPU it would surface at the next wait, and end the process's use of CUDA."""


class Costs(NamedTuple):
    launches: int
    allocations: int
    waits: int


class EmulatedDevice:
    """A `Device` whose arrays are NumPy's.

    `log` gets the name of each kernel that is launched, "allocate" for each array that is not
    empty, and "read" for each wait. A failed assertion raises `DeviceAssertionError` at once.
    """

    index = 0
    multiprocessors = 2

    def __init__(self, tuning=SMALL_TILES, edits=(), sanitize=False, seed=0, memory=None):
        self.tuning, self.edits, self.sanitize = tuning, edits, sanitize
        self.random = np.random.default_rng(seed)
        self.free_bytes = memory
        self.log = []

    def take_costs(self):
        """What the log holds. It starts anew."""
        allocations, waits = self.log.count("allocate"), self.log.count("read")
        costs = Costs(len(self.log) - allocations - waits, allocations, waits)
        self.log.clear()
        return costs

    def adopt(self, array):
        return np.array(array, order="C")

    def current(self):
        return contextlib.nullcontext()

    def stream(self):
        return 0

    def allocate(self, shape, dtype):
        return self.poisoned(np.empty(shape, dtype))

    def poisoned(self, array):
        size = math.prod(array.shape) * array.itemsize
        if size:
            self.log.append("allocate")
        if self.free_bytes is not None:
            self.free_bytes -= size
            if self.free_bytes < 0:
                raise MemoryError
        ctypes.memset(self.address(array), POISON, size)
        return array

    def address(self, array):
        assert array.flags.c_contiguous
        return array.ctypes.data if array.size else 0

    def launch(self, program, kernel, blocks, *structs, cooperative=False):
        library = load(program, self.sanitize, self.edits)
        signature, launch = (library[f"{name}_{kernel}"] for name in ("signature", "launch"))
        signature.restype = launch.restype = ctypes.c_char_p
        # CuPy checks neither the number of arguments nor their types.
        expected = re.findall(r"\w+", signature().decode().rpartition("=")[2])
        assert [type(struct).__name__ for struct in structs] == expected, kernel
        assert 1 <= blocks < 2**31, kernel
        self.log.append(kernel)
        seed = ctypes.c_uint64(int(self.random.integers(2**63)))
        with _one_launch_at_a_time:
            error = launch(b"".join(map(bytes, structs)), blocks, cooperative, seed)
        if error:
            kind = DeviceAssertionError if error.startswith(b"device assertion") else RuntimeError
            raise kind(f"{kernel}: {error.decode()}")

    def read(self, address, count, dtype):
        self.log.append("read")
        return np.frombuffer(ctypes.string_at(address, count * dtype.itemsize), dtype)


def emulated_torch_device(**options):
    """The real `TorchDevice` on CPU tensors, with the launches and the log of `EmulatedDevice`."""
    import torch

    from bucketing.arrays.torch_device import TorchDevice

    class EmulatedTorchDevice(EmulatedDevice, TorchDevice):
        place = torch.device("cpu")
        adopt, address = TorchDevice.adopt, TorchDevice.address

        def allocate(self, shape, dtype):
            return self.poisoned(TorchDevice.allocate(self, shape, dtype))

    return EmulatedTorchDevice(**options)
