"""What can be counted about the CUDA kernels without a GPU: by NVRTC, and on the emulator."""

import ctypes

import numpy as np

from bucketing_kernels.cuda.programs import Tuning, scheduler_program
from bucketing_kernels.cuda.selection.launches import selection_program
from bucketing_kernels.cuda.target import CudaTarget
from bucketing_kernels.reducers.contract import Statistic
from tests.emulator import EmulatedDevice
from tests.emulator.building import load
from tests.kernels.cuda.nvrtc import compile_report
from tests.kernels.cuda.usual_programs import JOBS as USUAL_JOBS
from tests.kernels.cuda.usual_programs import programs_of
from tests.kernels.reducers.running import OnTarget

from .workloads import SHAPES, node_count

# One multiprocessor of an H100, which has 132.
REGISTERS, THREADS, SHARED_BYTES, RESERVED_SHARED_BYTES = 65536, 2048, 228 * 1024, 1024
EDGES, FEATURES, HUB = 10**6, 32, 200_000

# Every load from a table with a column for each feature: values, gradients, what is saved, pieces.
LOAD_OF_A_PACK = "return *(const Pack<T>*)address;"
LOAD_OF_A_VALUE = "loaded[item] = (messages.values +"
LOAD_OF_A_PIECE = "states[at] = pieces[places[at] * pass.columns];"
TALLIES = (
    (LOAD_OF_A_PACK, f"tally(sizeof(Pack<T>)); {LOAD_OF_A_PACK}"),
    (LOAD_OF_A_VALUE, f"tally(sizeof(STORED)); {LOAD_OF_A_VALUE}"),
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
    named = [
        ("", scheduler_program(Tuning())),
        ("", selection_program("float32", "int32", Tuning())),
    ]
    for job in USUAL_JOBS:
        named += [(f"{job}, pass {at}: ", each) for at, each in enumerate(programs_of(job), 1)]
    for prefix, program in named:
        for name, kernel in sorted(compile_report(program, "sm_90").items()):
            blocks = min(
                REGISTERS // (-(-kernel.registers // 8) * 8 * program.threads),
                THREADS // program.threads,
                SHARED_BYTES // (kernel.shared_bytes + RESERVED_SHARED_BYTES),
            )
            occupancy = f"{blocks * program.threads / THREADS:.0%}"
            yield {"kernel (sm_90)": prefix + name, **kernel._asdict(), "occupancy": occupancy}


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
        graph = OnTarget(target, index, num_nodes, gather, num_nodes)
        for job, kinds in JOBS.items():
            if not options.wants(f"{job}, {shape}", EDGES):
                continue
            statistics = list(map(Statistic, kinds))
            device.take_counts()
            results = graph.reduce(statistics, values)
            forward = device.take_counts()
            graph.backward(results)
            pairs = zip(forward, device.take_counts(), strict=True)
            launches, megabytes, chain = (f"{there:,} / {back:,}" for there, back in pairs)
            row = {"graph": shape, "job": job, "launches": launches}
            yield row | {"MB loaded": megabytes, "longest chain": chain}
