"""The CUDA source and the constants that it is compiled with."""

from importlib import resources
from typing import NamedTuple

FILES = ("block.cuh", "job.cuh", "radix.cuh", "buckets.cuh", "kernels.cu")


class Tuning(NamedTuple):
    threads: int = 512
    items: int = 8
    """For each thread, so that a tile has `threads * items`."""
    digit_bits: int = 8
    blocks_per_multiprocessor: int = 12
    """Whole waves, whether 1, 2, 3, 4 or 6 blocks fit on a multiprocessor."""
    single_block_limit: int = 16384
    """Up to this many ids, one block does the whole job in one launch."""

    @property
    def tile(self) -> int:
        return self.threads * self.items

    @property
    def options(self) -> tuple[str, ...]:
        defines = {"THREADS": self.threads, "ITEMS": self.items, "DIGIT_BITS": self.digit_bits}
        return ("-std=c++17", *(f"-D{name}={value}" for name, value in defines.items()))


def cuda_source() -> str:
    """All files as one, so that CuPy's cache notices a change in any of them."""
    folder = resources.files(__package__)
    return "".join(f'#line 1 "{name}"\n{(folder / name).read_text("ascii")}' for name in FILES)
