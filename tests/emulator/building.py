"""Compile a CUDA program with a C++ compiler, into a library that exports each kernel."""

import ctypes
import functools
import re
from pathlib import Path

from ..compiling import compile_cpp

FOLDER = Path(__file__).parent
SANITIZERS = ("-fsanitize=address,undefined,bounds-strict", "-fno-sanitize-recover=all")
FLAGS = ("-std=c++17", "-fPIC", "-fno-strict-aliasing", "-fcf-protection=none", "-ffp-contract=off")


def kernel_names(source):
    plain = re.findall(r"^(?:KERNEL\(.*?\)|STAGE) (\w+)\(", source, re.MULTILINE)
    keyed = re.findall(r"STAGE (\w+)##Key", source)
    keys = re.findall(r"^STAGES_FOR\((\w+)\)", source, re.MULTILINE)
    return plain + [name + key for name in keyed for key in keys]


def _entry_points(source):
    """C++ that exports each kernel, and fails to compile if a struct differs from Python's."""
    for struct in ctypes.Structure.__subclasses__():
        name = struct.__name__
        if struct.__module__.startswith("bucketing_kernels") and f"struct {name} {{" in source:
            yield f"static_assert(sizeof({name}) == {ctypes.sizeof(struct)});"
            for field, kind in struct._fields_:
                offset = getattr(struct, field).offset
                yield f"static_assert(offsetof({name}, {field}) == {offset});"
                yield f"static_assert(sizeof({name}::{field}) == {ctypes.sizeof(kind)});"
    for name in kernel_names(source):
        yield (
            f'extern "C" const char* launch_{name}(const char* bytes, unsigned blocks, int joint,'
            f" u64 seed) {{ return launch({name}, bytes, blocks, joint, seed); }}"
        )
        yield f'extern "C" const char* signature_{name}() {{ return signature({name}); }}'
        yield f'extern "C" int size_{name}() {{ return argument_bytes({name}); }}'


def build(program, sanitize, edits):
    """Each edit is a piece of the source, and what to put in its place."""
    source = program.source()
    for piece, replacement in edits:
        source = source.replace(piece, replacement)
    text = "\n".join(['#include "cuda_shim.h"', source, *_entry_points(source)])
    runtime = [(FOLDER / name).read_text() for name in ("cuda_shim.h", "fibers.cpp")]
    build_with = functools.partial(compile_cpp, depends_on=runtime)
    fibers = build_with(".o", "", *FLAGS, "-DTHREADS=0", "-O2", "-c", FOLDER / "fibers.cpp")
    flags = [f"-D{name}={value}" for name, value in program.macros]
    flags += ["-O0", "-g1", *SANITIZERS] if sanitize else ["-Og"]
    inputs = [fibers, "-I", FOLDER, "-x", "c++", "-"]
    return build_with(".so", text, *FLAGS, *flags, "-shared", "-Wl,-Bsymbolic", *inputs)


@functools.cache
def load(program, sanitize, edits):
    edits = tuple(edit for edit in edits if edit[0] in program.source())
    return ctypes.CDLL(str(build(program, sanitize, edits)))
