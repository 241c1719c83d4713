"""Send CuPy's calls of the CUDA runtime to the stand-in.

The driver needs no help, since the stand-in has the name of its library. The runtime is linked
statically, into cuda-bindings for CuPy 14.3 and into CuPy itself for 14.2.
"""

import ctypes
import importlib.metadata
import mmap
import re
import subprocess

POINTER = ctypes.c_void_p


def address_of(function):
    return ctypes.cast(function, POINTER).value


def redirect_runtime(library):
    def replacement(name):
        return address_of(getattr(library, name, library.unsupported))

    if _cupy_version() < (14, 3):
        _overwrite_functions(replacement)
    else:
        _replace_capsules(replacement)


def _cupy_version():
    return tuple(map(int, importlib.metadata.version("cupy-cuda13x").split(".")[:2]))


def _replace_capsules(replacement):
    """A Cython module takes another's C functions from these capsules, when it is imported."""
    from cuda.bindings import cyruntime

    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, POINTER)
    set_pointer = prototype(("PyCapsule_SetPointer", ctypes.pythonapi))
    for name, capsule in cyruntime.__pyx_capi__.items():
        if name.startswith("cuda"):
            set_pointer(capsule, replacement(name))


def _overwrite_functions(replacement):
    """Each function gets a jump as its first instruction."""
    from cupy_backends.cuda.api import runtime

    table = subprocess.check_output(["nm", runtime.__file__], text=True)
    offsets = {name: int(offset, 16) for offset, name in re.findall(r"(\w+) [tT] (\w+)\n", table)}
    base = address_of(ctypes.CDLL(runtime.__file__).PyInit_runtime) - offsets["PyInit_runtime"]
    everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    for name, offset in offsets.items():
        if re.match("cuda[A-Z]", name):
            # movabs r11, address; jmp r11
            jump = b"\x49\xbb" + replacement(name).to_bytes(8, "little") + b"\x41\xff\xe3"
            page, within = divmod(base + offset, mmap.PAGESIZE)
            first_byte = POINTER(page * mmap.PAGESIZE)
            if ctypes.CDLL(None).mprotect(first_byte, within + len(jump), everything):
                raise PermissionError("this system does not let a process change its own code")
            ctypes.memmove(base + offset, jump, len(jump))
