"""A `Device` that runs the real CUDA source on the CPU, behind the real host pipeline."""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from bucketing_kernels.cuda import arguments
from bucketing_kernels.cuda.source import Tuning, cuda_source

FOLDER = Path(__file__).parent
BUILD = FOLDER.parents[1] / "build" / "emulator"
COMPILER = os.environ.get("CXX", "g++")
SANITIZERS = ("-fsanitize=address,undefined,bounds-strict", "-fno-sanitize-recover=all")
POISON = 0xA5

# Tiny tiles and digits put every boundary within reach of small inputs.
SMALL_TILES = Tuning(
    threads=64, items=2, digit_bits=4, blocks_per_multiprocessor=3, single_block_limit=300
)

_one_launch_at_a_time = threading.Lock()


def kernel_names(source):
    plain = re.findall(r"^(?:KERNEL )?(\w+)\(Job |^KERNEL (\w+)\(Sort", source, re.MULTILINE)
    keyed = re.findall(r"KERNEL (\w+)##Key", source)
    keys = re.findall(r"^KERNELS_FOR\((\w+)\)", source, re.MULTILINE)
    return ["".join(name) for name in plain] + [name + key for name in keyed for key in keys]


def _entry_points(source):
    """C++ that exports each kernel, and fails to compile if a struct differs from Python's."""
    for struct in (arguments.Column, arguments.Job, arguments.Sort):
        name = struct.__name__
        yield f"static_assert(sizeof({name}) == {ctypes.sizeof(struct)});"
        for field, kind in struct._fields_:
            yield f"static_assert(offsetof({name}, {field}) == {getattr(struct, field).offset});"
            yield f"static_assert(sizeof({name}::{field}) == {ctypes.sizeof(kind)});"
    for name in kernel_names(source):
        yield (
            f'extern "C" const char* launch_{name}(const char* bytes, unsigned blocks, u64 seed)'
            f" {{ return launch({name}, bytes, blocks, seed); }}"
        )
        yield f'extern "C" const char* signature_{name}() {{ return signature({name}); }}'


@functools.cache
def build(source, tuning, sanitize=False):
    """The path of a shared library, which is compiled unless an earlier run left it."""
    program = "\n".join(['#include "cuda_shim.h"', source, *_entry_points(source)])
    flags = [*tuning.options, "-fPIC", "-fno-strict-aliasing", "-fcf-protection=none"]
    kernel_flags = ["-O1", "-g", *SANITIZERS] if sanitize else ["-O1"]
    runtime = [(FOLDER / name).read_text() for name in ("cuda_shim.h", "fibers.cpp")]

    def compiled(suffix, key, *command):
        path = BUILD / (hashlib.sha256(repr((key, command)).encode()).hexdigest()[:20] + suffix)
        if not path.exists():
            BUILD.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=BUILD) as folder:
                output = Path(folder, "output")
                subprocess.run(
                    [COMPILER, *command, "-o", output], input=program, text=True, check=True
                )
                output.replace(path)
        return path

    fibers = compiled(".o", runtime, *flags, "-O2", "-c", FOLDER / "fibers.cpp")
    inputs = [fibers, "-I", FOLDER, "-x", "c++", "-"]
    return compiled(".so", program, *flags, *kernel_flags, "-shared", *inputs)


class EmulatedDevice:
    multiprocessors = 2

    def __init__(self, tuning=SMALL_TILES, source=None, sanitize=False, seed=0, memory=None):
        self.tuning = tuning
        self.library = ctypes.CDLL(str(build(source or cuda_source(), tuning, sanitize)))
        self.random = np.random.default_rng(seed)
        self.free_bytes = memory
        self.log = []

    def current(self):
        return contextlib.nullcontext()

    def adopt(self, array):
        return array.copy()

    def allocate(self, count, dtype):
        if self.free_bytes is not None:
            self.free_bytes -= count * dtype.itemsize
            if self.free_bytes < 0:
                raise MemoryError
        array = np.empty(count, dtype)
        array.view(np.uint8).fill(POISON)
        return array

    def address(self, array):
        return array.ctypes.data if len(array) else 0

    def launch(self, kernel, blocks, *structs):
        signature, launch = (self.library[f"{name}_{kernel}"] for name in ("signature", "launch"))
        signature.restype = launch.restype = ctypes.c_char_p
        # CuPy checks neither the number of arguments nor their types.
        expected = re.findall(r"\w+", signature().decode().rpartition("=")[2])
        assert [type(struct).__name__ for struct in structs] == expected, kernel
        assert blocks >= 1, kernel
        self.log.append(kernel)
        seed = ctypes.c_uint64(int(self.random.integers(2**63)))
        with _one_launch_at_a_time:
            error = launch(b"".join(map(bytes, structs)), blocks, seed)
        if error:
            raise RuntimeError(f"{kernel}: {error.decode()}")

    def read(self, address, words):
        self.log.append("read")
        return np.frombuffer(ctypes.string_at(address, 8 * words), np.uint64)
