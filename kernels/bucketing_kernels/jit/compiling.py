"""How CPU kernels are compiled.

Kernels index with unsigned integers (`u64`), which spares Numba's test for a negative index on
every access. Never mix `u64` with a signed value in arithmetic: the result is a float.
"""

import contextlib
import secrets
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from .caching import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

u64: Callable[[Any], int] = numba.uint64
i64: Callable[[Any], int] = numba.int64

CACHE_LINE_BYTES = 64
GRAIN = 1 << 17  # Items of a simple pass that repay waking a thread.
SALT: Any = np.uint64(secrets.randbits(64))
"""For hashing, so that no input can be made to collide. Pass it in: a global would be cached."""


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk if any folder is writable."""
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError):
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A step of a kernel's inner loop, where a call would cost more than the work."""
    return cast(Function, numba.njit(function, forceinline=True, error_model="numpy"))


def _prefetch(_context: Any, array: Any, index: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        declared = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], declared)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        for_reading, into_every_level, of_data = word(0), word(3), word(1)
        builder.call(function, [address, for_reading, into_every_level, of_data])

    return numba.void(array, index), generate


def _load_word(_context: Any, array: Any, index: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return numba.uint64(array, index), generate


def _trailing_zeros(_context: Any, word: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero_is_undefined = ir.IntType(1)(0)
        return builder.cttz(arguments[0], zero_is_undefined)

    return numba.uint64(numba.uint64), generate


def _borrow(_context: Any, array: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), generate


borrow = intrinsic(_borrow)  # A view that is not reference-counted, which is atomic and slow.
trailing_zeros = intrinsic(_trailing_zeros)
prefetch = intrinsic(_prefetch)
load_word = intrinsic(_load_word)  # Eight bytes from any index of a byte array.


@kernel
def mix(word: int) -> int:
    """A hash whose upper half depends on every bit of `word`."""
    word *= u64(0x9E3779B97F4A7C15)
    return (word ^ word >> u64(32)) * u64(0xD6E8FEB86659FD93)


@kernel
def prefetch_range(array: Any, start: int, stop: int) -> None:
    """Ask the CPU to fetch `array[start:stop]` while other work goes on."""
    for index in range(u64(start), u64(stop), u64(CACHE_LINE_BYTES // array.itemsize)):
        prefetch(array, index)
