"""What can be counted about the CUDA kernels without a GPU: by NVRTC, and on the emulator."""

import ctypes

import numpy as np

from bucketing_kernels.cuda.programs import Tuning, scheduler_program
from bucketing_kernels.cuda.shipped.variants import Variant, reducer_program
from bucketing_kernels.cuda.target import CudaTarget
from bucketing_kernels.reducers.contract import Messages, Statistic
from tests.emulator import EmulatedDevice
from tests.emulator.building import load
from tests.kernels.cuda.nvrtc import compile_report
from tests.kernels.reducers.reference import lay_out_returns

from .workloads import SHAPES, node_count

# One multiprocessor of an H100, which has 132.
REGISTERS, THREADS, SHARED_BYTES, RESERVED_SHARED_BYTES = 65536, 2048, 228 * 1024, 1024
EDGES, FEATURES, HUB = 10**6, 32, 200_000

# Every load from a table with a column for each feature: values, gradients, what is kept, pieces.
LOAD_OF_A_PACK = "return ((const Pack<T>*)(table + row * features))[column];"
LOAD_OF_A_PIECE = "states[at] = pieces[places[at] * pass.columns];"
TALLIES = (
    (LOAD_OF_A_PACK, f"tally(sizeof(Pack<T>)); {LOAD_OF_A_PACK}"),
    (LOAD_OF_A_PIECE, f"tally(sizeof(State)), {LOAD_OF_A_PIECE}"),
)
JOBS = {
    "sum": ["sum"],
    "max": ["max"],
    "mean, min, max, std": ["mean", "min", "max", "std"],
    "median": ["median"],
}


def kernels(options):
    """For float32 values whose features are a multiple of four."""
    tuning, widths = Tuning(), {"folds": 4, "ranks": 1, "gradients": 4, "softmax": 1}
    reducing = [reducer_program(name, Variant(4, widths[name], 4, 4), tuning) for name in widths]
    for program in (scheduler_program(tuning), *reducing):
        for name, kernel in sorted(compile_report(program, "sm_90").items()):
            blocks = min(
                REGISTERS // (-(-kernel.registers // 8) * 8 * program.threads),
                THREADS // program.threads,
                SHARED_BYTES // (kernel.shared_bytes + RESERVED_SHARED_BYTES),
            )
            occupancy = f"{blocks * program.threads / THREADS:.0%}"
            yield {"kernel (sm_90)": name, **kernel._asdict(), "occupancy": occupancy}


class TallyingDevice(EmulatedDevice):
    multiprocessors = 132

    def __init__(self):
        super().__init__(Tuning(), TALLIES)
        self.launches = self.loaded_bytes = self.chain = 0

    def launch(self, program, *arguments, **options):
        super().launch(program, *arguments, **options)
        self.launches += 1
        library = load(program, self.sanitize, self.edits)
        self.loaded_bytes += ctypes.c_uint64.in_dll(library, "tallied_bytes").value
        self.chain += ctypes.c_uint64.in_dll(library, "most_loads_of_a_thread").value

    def take_counts(self):
        """The chain is the most loads of one thread, summed over the launches."""
        counts = (self.launches, round(self.loaded_bytes / 1e6), self.chain)
        self.launches = self.loaded_bytes = self.chain = 0
        return counts


def graphs():
    """The receivers and the sources of each."""
    random = np.random.default_rng(0)
    for shape in ("uniform", "power law"):
        yield shape, *(SHAPES[shape](EDGES, np, random) for _ in range(2))
    ends = [SHAPES["uniform"](EDGES, np, random) for _ in range(2)]
    for end in ends:
        end[random.permutation(EDGES)[:HUB]] = 7
    yield f"a hub of {HUB:,}", *ends


def reducers(options):
    """Each cell is forward / backward."""
    device, num_nodes = TallyingDevice(), node_count(EDGES)
    target = CudaTarget(device)
    values = np.random.default_rng(0).standard_normal((num_nodes, FEATURES), np.float32)
    for shape, index, gather in graphs():
        layout = target.lay_out(index, num_nodes)
        messages = Messages(layout, target.in_slot_order(gather, layout, num_nodes), values, None)
        returns = lay_out_returns(target, index, gather, num_nodes)
        for job, kinds in JOBS.items():
            if not options.wants(f"{job}, {shape}", EDGES):
                continue
            statistics = list(map(Statistic, kinds))
            device.take_counts()
            results, kept, degrees = target.reduce(statistics, messages, num_nodes, 0, True)
            forward = device.take_counts()
            target.reduce_backward(
                statistics, results, kept, degrees, returns, values, None, True, False
            )
            pairs = zip(forward, device.take_counts(), strict=True)
            launches, megabytes, chain = (f"{there:,} / {back:,}" for there, back in pairs)
            row = {"graph": shape, "job": job, "launches": launches}
            yield row | {"MB loaded": megabytes, "longest chain": chain}
