"""A stand-in for a GPU, under the real CuPy, numba-cuda and NVRTC. It is not a GPU.

cuda_api.cpp takes the place of NVIDIA's driver and runtime, and interprets the PTX that NVRTC made.
docs/development.md says what that shows, and what it cannot see.
"""

import contextlib
import ctypes
import functools
import importlib.util
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from ..compiling import BUILD, COMPILER, compile_cpp
from . import linking
from .lowering import lower
from .ptx import PtxError

FOLDER = Path(__file__).parent
FLAGS = (
    *("-std=c++20", "-O3", "-march=native", "-fwrapv"),
    *("-frounding-math", "-fno-math-errno", "-ffp-contract=off"),
    *("-shared", "-fPIC", "-Wl,-Bsymbolic", "-Wl,-soname,libcuda.so.1"),
)
ENVIRONMENT = {
    "CUPY_COMPILE_WITH_PTX": "1",
    "CUPY_ACCELERATORS": "",  # They come as machine code.
    "CUPY_CACHE_DIR": str(BUILD / "ptx"),
    "JAX_PLATFORMS": "cpu",
}

_numba_ptx = {}
_listings = []  # They must outlive the callback that returns them.


class UnavailableError(Exception):
    pass


class Event(NamedTuple):
    kind: str
    """A launch, an allocation, a copy or a wait."""
    stream: int
    kernel: str


class Costs(NamedTuple):
    launches: int
    allocations: int
    waits: int


@functools.cache
def has_nvidias_driver():
    """Ask before `install`, which takes that driver's name."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@functools.cache
def install():
    """Put the stand-in under CuPy, which nothing may have imported yet. It cannot be undone."""
    if has_nvidias_driver():
        raise UnavailableError("this machine has NVIDIA's own driver")
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise UnavailableError("it needs Linux on x86-64")
    for package in ("cupy", "numba_cuda"):
        if importlib.util.find_spec(package) is None:
            raise UnavailableError(f"it needs {package}, which `make test` installs")
    if "cupy" in sys.modules:
        raise UnavailableError("CuPy was imported before it")
    library = ctypes.CDLL(_build())
    library.take_log.restype = ctypes.c_char_p
    library.map_host_memory.restype = ctypes.c_uint64
    library.map_host_memory.argtypes = (ctypes.c_void_p, ctypes.c_uint64)
    ctypes.c_void_p.in_dll(library, "find_listing").value = linking.address_of(_find_listing)
    os.environ.update(ENVIRONMENT)
    linking.redirect_runtime(library)
    _remember_numbas_ptx()
    return library


def take_log():
    """The events since the last call."""
    lines = (line.split(" ") for line in install().take_log().decode().splitlines())
    return [Event(kind, int(stream), kernel) for kind, stream, kernel in lines]


def take_costs():
    kinds = [event.kind for event in take_log()]
    return Costs(*map(kinds.count, ("launch", "allocation", "wait")))


@contextlib.contextmanager
def kernels_skipped():
    """Launches return at once, as on a GPU, so that the host's work can be timed."""
    install().skip_kernels(True)
    try:
        yield
    finally:
        install().skip_kernels(False)


def map_host_memory(address, size):
    """The address at which kernels reach these bytes, and no others."""
    return install().map_host_memory(address, size)


def _build():
    sources = [path.read_text() for path in sorted(FOLDER.glob("*.h"))]
    try:
        # What "native" means here, and the compiler's version.
        macros = subprocess.check_output([COMPILER, "-march=native", "-dM", "-E", "-"], input=b"")
        text = (FOLDER / "cuda_api.cpp").read_text()
        inputs = ("-I", FOLDER, "-x", "c++", "-")
        return compile_cpp(".so", text, *FLAGS, *inputs, depends_on=(sources, macros))
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        raise UnavailableError(f"it needs g++ 12 or later, or CXX ({error})") from error


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)
def _find_listing(ptx, name):
    try:
        listing = lower(ptx.decode() if ptx else _numba_ptx[name.decode()], name.decode())
    except Exception as error:  # No exception can pass through the driver.
        listing = f"error {error if isinstance(error, PtxError) else repr(error)}"
    _listings.append(ctypes.create_string_buffer(listing.encode()))
    return ctypes.addressof(_listings[-1])


def _remember_numbas_ptx():
    """numba-cuda hands the driver machine code, which it has made from this."""
    from numba.cuda.codegen import CUDACodeLibrary

    load = CUDACodeLibrary.get_cufunc

    def remember_and_load(code):
        _numba_ptx[code._entry_name] = code.get_asm_str()
        return load(code)

    CUDACodeLibrary.get_cufunc = remember_and_load
