"""What can be counted about the CUDA kernels without a GPU."""

from bucketing_kernels.cuda.programs import Tuning, scheduler_program
from tests.kernels.cuda.nvrtc import compile_report

# One multiprocessor of an H100.
REGISTERS, THREADS, SHARED_BYTES, RESERVED_SHARED_BYTES = 65536, 2048, 228 * 1024, 1024


def run(options):
    tuning = Tuning()
    for name, kernel in sorted(compile_report(scheduler_program(tuning), "sm_90").items()):
        blocks = min(
            REGISTERS // (-(-kernel.registers // 8) * 8 * tuning.threads),
            THREADS // tuning.threads,
            SHARED_BYTES // (kernel.shared_bytes + RESERVED_SHARED_BYTES),
        )
        occupancy = f"{blocks * tuning.threads / THREADS:.0%}"
        yield {"kernel (sm_90)": name, **kernel._asdict(), "occupancy": occupancy}
