"""A stand-in for NVIDIA's driver, under numba-cuda's real dispatcher, compiler and linker.

A kernel is compiled all the way to machine code for an H100. What then runs is the LLVM IR that it
was compiled from, on the host, one thread after another. Users' loops never wait for each other.

A process has only one driver, so this is a pytest plugin for a process of its own:
`pytest -p tests.emulator.driver`.
"""

import ctypes
import ctypes.util
import functools
import re
from typing import NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from .building import FOLDER, compiled

SUCCESS, LAUNCH_FAILED = 0, 719
REGISTERS = ("tid", "ctaid", "ntid")
POINTER, UNSIGNED = ctypes.c_void_p, ctypes.c_uint


class Launch(NamedTuple):
    blocks: int
    stream: int


launches = []
is_installed = False
_llvm_by_kernel = {}


def pytest_configure():
    global is_installed
    flags = ("-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c++", "-")
    library = ctypes.CDLL(compiled(".so", (FOLDER / "libcuda.cpp").read_text(), *flags))
    POINTER.in_dll(library, "run_kernel").value = ctypes.cast(_run_kernel, POINTER).value

    from numba.cuda.codegen import CUDACodeLibrary

    load = CUDACodeLibrary.get_cufunc

    def remember_and_load(code):
        _llvm_by_kernel[code._entry_name] = code.llvm_strs
        return load(code)

    CUDACodeLibrary.get_cufunc = remember_and_load
    is_installed = True


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, UNSIGNED, UNSIGNED, POINTER, POINTER)
def _run_kernel(name, blocks, threads, stream, values):
    launches.append(Launch(blocks, stream or 0))
    try:
        engine = _host_engine(name.decode())
    except Exception as error:  # It cannot pass through the driver.
        print(error)
        return LAUNCH_FAILED
    prototype = ctypes.CFUNCTYPE(None, POINTER, *[UNSIGNED] * len(REGISTERS))
    run_thread = prototype(engine.get_function_address("run_thread"))
    for item in reversed(range(blocks * threads)):
        run_thread(values, item % threads, item // threads, threads)
    return SUCCESS


@functools.cache
def _host_engine(name):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
    module, *others = (llvm.parse_assembly(_for_host(text)) for text in _llvm_by_kernel[name])
    for other in others:
        module.link_in(other)
    parameters = [
        argument.type.as_ir(ir.Context()) for argument in module.get_function(name).arguments
    ]
    module.link_in(llvm.parse_assembly(str(_thread_entry(name, parameters))))
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    for function in module.functions:
        if function.is_declaration and not function.name.startswith("llvm."):
            # Most of libdevice is libm with a prefix. Anything else raises here.
            own = libm[function.name.removeprefix("__nv_")]
            llvm.add_symbol(function.name, ctypes.cast(own, POINTER).value)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


def _for_host(text):
    lines = [line for line in text.splitlines() if not line.startswith(("target ", "!nvvm"))]
    return re.sub(r"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x", r"read_\1", "\n".join(lines))


def _thread_entry(name, parameters):
    """A module whose `run_thread` sets the special registers, and unpacks the arguments."""
    module, word, pointer = ir.Module(), ir.IntType(32), ir.PointerType()
    kernel = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), name)
    signature = ir.FunctionType(ir.VoidType(), [pointer, *[word] * len(REGISTERS)])
    entry = ir.Function(module, signature, "run_thread")
    builder, (values, *numbers) = ir.IRBuilder(entry.append_basic_block()), entry.args
    for register, number in zip(REGISTERS, numbers, strict=True):
        variable = ir.GlobalVariable(module, word, register)
        variable.initializer = word(0)
        builder.store(number, variable)
        reader = ir.Function(module, ir.FunctionType(word, []), f"read_{register}")
        reading = ir.IRBuilder(reader.append_basic_block())
        reading.ret(reading.load(variable, typ=word))
    arguments = []
    for position, kind in enumerate(parameters):
        place = builder.gep(values, [word(position)], source_etype=pointer)
        arguments.append(builder.load(builder.load(place, typ=pointer), typ=kind))
    builder.call(kernel, arguments)
    builder.ret_void()
    return module
