"""Run by test_reducers.py with NUMBA_ENABLE_CUDASIM=1: the CUDA kernels in place of the CPU's."""

import sys
from types import SimpleNamespace

import numpy as np
import torch

from bucketing import Schedule

from .reducer_cases import TWINS, awkward_values, check_against_torch


def main():
    from bucketing_kernels.reducers import cpu, cuda

    def zeros(shape, like, dtype=None):
        assert dtype or np.prod(shape) * like.itemsize <= cuda.SCRATCH_BYTES
        return np.zeros(shape, dtype or like.dtype)

    cpu.run = lambda work: cuda.run(work, SimpleNamespace(index=0, stream=0, zeros=zeros))
    cuda.THREADS, cuda.SCRATCH_BYTES = 8, 500  # Several batches, and a hub split by features.
    random = np.random.default_rng(0)
    src = torch.tensor(random.integers(12, size=50))
    dst = torch.tensor(random.permutation(np.repeat([1, 2, 4, 5, 7, 9], [1, 2, 2, 5, 10, 30])))
    for name in TWINS:
        for build in (Schedule, lambda *graph: Schedule(*graph).padded(0.3)):
            check_against_torch(name, build, awkward_values(random, (12, 3), name), src, dst)
    sys.stdout.write("agreed")


if __name__ == "__main__":
    main()
