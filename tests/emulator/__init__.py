"""The CUDA source compiled for the CPU, where the sanitizers can watch it.

Each thread is a fiber, and runs in any order with those of its own warp too. The stand-in GPU keeps
a warp together, so it would not notice a missing `__syncwarp`.
"""

import contextlib
import ctypes
import re

import numpy as np

from ..devices import SMALL_TILES
from .building import load

POISON = 0xA5


class EmulatedDevice:
    """A `Device` whose arrays are NumPy's. `launched` gets the name of each kernel."""

    index = 0
    multiprocessors = 2

    def __init__(self, tuning=SMALL_TILES, edits=(), sanitize=False):
        self.tuning, self.edits, self.sanitize = tuning, edits, sanitize
        self.random = np.random.default_rng(0)
        self.launched = set()

    def adopt(self, array, keeps_strides=False):
        return array if keeps_strides else np.array(array, order="C")

    def strides(self, array):
        return array.strides

    def clear(self, address, size):
        ctypes.memset(address, 0, size)

    def current(self):
        return contextlib.nullcontext()

    def stream(self):
        return 0

    def allocate(self, shape, dtype):
        array = np.empty(shape, dtype)
        ctypes.memset(self.address(array), POISON, array.nbytes)
        return array

    def address(self, array):
        return array.ctypes.data if array.size else 0

    def launch(self, program, kernel, blocks, *structs, cooperative=False):
        library = load(program, self.sanitize, self.edits)
        signature, launch = (library[f"{name}_{kernel}"] for name in ("signature", "launch"))
        signature.restype = launch.restype = ctypes.c_char_p
        # CuPy checks neither the number of arguments nor their types.
        expected = re.findall(r"\w+", signature().decode().rpartition("=")[2])
        given = [type(struct).__name__ for struct in structs]
        assert given in (expected, ["bytes"] * len(expected)), kernel
        arguments = b"".join(map(bytes, structs))
        assert len(arguments) == library[f"size_{kernel}"](), kernel
        assert 1 <= blocks < 2**31, kernel
        self.launched.add(kernel)
        seed = ctypes.c_uint64(int(self.random.integers(2**63)))
        if error := launch(arguments, blocks, cooperative, seed):
            raise RuntimeError(f"{kernel}: {error.decode()}")

    def read(self, address, count, dtype):
        return np.frombuffer(ctypes.string_at(address, count * dtype.itemsize), dtype)
