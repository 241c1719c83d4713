"""What can be counted about the CUDA kernels without a GPU."""

import io
import re
from typing import NamedTuple

from bucketing_kernels.cuda.source import Tuning, cuda_source

# One multiprocessor of an H100.
REGISTERS, THREADS, SHARED_BYTES, RESERVED_SHARED_BYTES = 65536, 2048, 228 * 1024, 1024


class Kernel(NamedTuple):
    stack_bytes: int
    spill_bytes: int
    registers: int
    shared_bytes: int


def compile_report(architecture, tuning):
    from cuda.core import Program, ProgramOptions

    defines = [tuple(option[2:].split("=")) for option in tuning.options if option.startswith("-D")]
    options = ProgramOptions(
        arch=architecture, std="c++17", define_macro=defines, ptxas_options="-v", no_cache=True
    )
    log = io.StringIO()
    Program(cuda_source(), "c++", options).compile("cubin", logs=log)
    pattern = (
        r"entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
        r".*?Used (\d+) registers.*?(\d+) bytes smem"
    )
    found = re.findall(pattern, log.getvalue(), re.DOTALL)
    return {name: Kernel(*map(int, numbers)) for name, *numbers in found}


def run(options):
    tuning = Tuning()
    for name, kernel in sorted(compile_report("sm_90", tuning).items()):
        blocks = min(
            REGISTERS // (-(-kernel.registers // 8) * 8 * tuning.threads),
            THREADS // tuning.threads,
            SHARED_BYTES // (kernel.shared_bytes + RESERVED_SHARED_BYTES),
        )
        occupancy = f"{blocks * tuning.threads / THREADS:.0%}"
        yield {"kernel (sm_90)": name, **kernel._asdict(), "occupancy": occupancy}
