"""CUDA source files, and the constants that they are compiled with."""

import functools
from importlib import resources
from typing import NamedTuple

CPP_TYPES = {
    "bool": "bool",
    "float16": "Float16",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "int32": "u32",
    "int64": "u64",
}


class Tuning(NamedTuple):
    """The sizes that decide speed. Chunks and the fan-in are powers of two."""

    threads: int = 512
    """In a block of the scheduler."""
    items: int = 8
    """For each thread, so that a tile has `threads * items`."""
    digit_bits: int = 8
    blocks_per_multiprocessor: int = 12
    """Whole waves, whether 1, 2, 3, 4 or 6 blocks fit on a multiprocessor."""
    single_block_limit: int = 16384
    """Up to this many ids, one block does the whole job."""
    single_kernel_limit: int = 2**21
    """Up to this many ids, one kernel does, with a block on each multiprocessor."""
    reducer_threads: int = 256
    fold_chunk: int = 64
    """From twice this degree, threads share a node's fold in chunks of at least this length."""
    fold_fan_in: int = 128
    """The same for merging the results of chunks."""
    rank_chunk: int = 512
    """The same as `fold_chunk` for order statistics, from 32 to 512. A warp ranks lighter nodes."""

    @property
    def tile(self) -> int:
        return self.threads * self.items


class Program(NamedTuple):
    """What is compiled at once, on first use."""

    files: tuple[str, ...]
    threads: int
    """In each block."""
    defines: tuple[tuple[str, int | str], ...] = ()
    generated: str = ""
    """What follows the files."""

    @property
    def macros(self) -> tuple[tuple[str, int | str], ...]:
        return (("THREADS", self.threads), *self.defines)

    @property
    def options(self) -> tuple[str, ...]:
        macros = (f"-D{name}={value}" for name, value in self.macros)
        return ("-std=c++17", "--device-int128", *macros)

    def source(self) -> str:
        """All files as one, so that CuPy's cache notices a change in any of them."""
        folder = resources.files(__package__)
        parts = {name: (folder / name).read_text("ascii") for name in ("common.cuh", *self.files)}
        parts["generated"] = self.generated
        return "".join(f'#line 1 "{name}"\n{text}' for name, text in parts.items() if text)


def exponent(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


SWEEP = (
    Tuning(),
    Tuning(threads=256, items=8),
    Tuning(threads=512, items=4),
    Tuning(threads=512, items=6, digit_bits=9),
    Tuning(threads=512, items=8, digit_bits=7),
    Tuning(blocks_per_multiprocessor=4, single_block_limit=4096),
    Tuning(single_kernel_limit=16384),
)
"""The scheduler's tunings that are tested, and that the benchmarks compare on a GPU."""


@functools.cache
def scheduler_program(tuning: Tuning) -> Program:
    files = ("block.cuh", "job.cuh", "radix.cuh", "buckets.cuh", "rows.cuh", "scheduler.cu")
    defines = (("ITEMS", tuning.items), ("DIGIT_BITS", tuning.digit_bits))
    return Program(files, tuning.threads, defines)


@functools.cache
def elements_program(tuning: Tuning) -> Program:
    return Program(("elements.cu",), tuning.reducer_threads)
