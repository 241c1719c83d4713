"""What `ci/gpu` runs under compute-sanitizer: every kernel, on few enough edges for racecheck."""

import numpy as np

from bucketing import backends
from bucketing_kernels.cuda.device import CupyDevice, import_cupy
from bucketing_kernels.cuda.source import Tuning

from .. import cases


def exercise_every_kernel():
    random = np.random.default_rng(0)
    for shape in ("int32", "one hub", "33 bits"):
        for edges in (1, 4097, 20_001):
            cases.check_both_functions("cuda", cases.SHAPES[shape](random, edges), random)


if __name__ == "__main__":
    import_cupy().cuda.set_allocator(None)  # A pool rounds sizes up, which would hide overruns.
    device = CupyDevice()
    device.multiprocessors, device.tuning = 1, Tuning(blocks_per_multiprocessor=2)  # Long chunks.
    backends.open_device = lambda keys, gpu: device
    exercise_every_kernel()
