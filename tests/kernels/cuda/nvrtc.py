"""Compile a program as CuPy would, which needs no GPU."""

import importlib.metadata
import json
import re
from typing import NamedTuple

from ...compiling import cached

ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")


class Resources(NamedTuple):
    stack_bytes: int
    spill_bytes: int
    registers: int
    shared_bytes: int


def run_nvrtc(program, *options):
    """The log and the PTX, which an earlier run may have left."""
    source, options = program.source(), (*program.options, *ADDED_BY_CUPY, *options)

    def write(path):
        path.write_text(json.dumps(_compile(source, options)))

    key = (source, options, importlib.metadata.version("nvidia-cuda-nvrtc"))
    return json.loads(cached(".json", key, write).read_text())


def _compile(source, options):
    from cuda.bindings import nvrtc

    def output(get_size, get):
        text = bytearray(get_size(handle)[1])
        get(handle, text)
        return text.decode()

    _, handle = nvrtc.nvrtcCreateProgram(source.encode(), b"program.cu", 0, [], [])
    options = [option.encode() for option in options]
    (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), options)
    log = output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    assert "warning" not in log, log
    ptx = output(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    nvrtc.nvrtcDestroyProgram(handle)
    return log, ptx


def compile_report(program, architecture):
    """What each kernel uses."""
    log, _ = run_nvrtc(program, f"-arch={architecture}", "--ptxas-options=-v", "--no-cache")
    pattern = (
        r"entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
        r".*?Used (\d+) registers(?:[^\n]*?(\d+) bytes smem)?"
    )
    found = re.findall(pattern, log, re.DOTALL)
    return {name: Resources(*(int(text or 0) for text in numbers)) for name, *numbers in found}


def kernel_ptx(program, architecture):
    """Each kernel's instructions."""
    _, ptx = run_nvrtc(program, f"-arch={architecture}")
    return {text.partition("(")[0]: text for text in ptx.split(".entry ")[1:]}
