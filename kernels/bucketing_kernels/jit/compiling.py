"""How CPU kernels are compiled.

Kernels index with unsigned integers (`u64`), which spares Numba's test for a negative index on
every access. Never mix `u64` with a signed value in arithmetic: the result is a float.
"""

import functools
import secrets
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .caching import cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])
Borrowed = TypeVar("Borrowed")

u64: Callable[[Any], int] = numba.uint64
i64: Callable[[Any], int] = numba.int64

CACHE_LINE_BYTES = 64
GRAIN = 1 << 17  # Items of a simple pass that repay waking a thread.
SALT: Any = np.uint64(secrets.randbits(64))
"""For hashing, so that no input can be made to collide. Pass it in: a global would be cached."""


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk if any folder is writable."""
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    cache_on_disk(compiled, function)

    @functools.wraps(compiled, updated=())
    def call(*arguments: object) -> object:
        try:
            return compiled(*arguments)
        except SystemError as error:
            # Numba runs Python code to return an array. That is where Ctrl-C is noticed, and Numba
            # goes on, wrapping the interrupt in one SystemError for each further step.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    vars(call)["_numba_type_"] = numba.typeof(compiled)  # Other kernels call it directly.
    return cast(Function, call)


def variant(*settings: object) -> Callable[[Function], Function]:
    """`kernel` for a closure. `settings` must tell all that it captures: they become part of its
    name, which keeps the variants apart on disk and in the linker."""

    def compile_variant(function: Function) -> Function:
        function.__qualname__ = "_".join(map(str, (function.__name__, *settings)))
        return kernel(function)

    return compile_variant


def inlined(function: Function) -> Function:
    """A step of a kernel's inner loop, where a call would cost more than the work."""
    return cast(Function, numba.njit(function, forceinline=True, error_model="numpy"))


def _prefetch_with(locality: int) -> Any:
    def typer(_context: Any, array: Any, index: Any) -> tuple[Any, Any]:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
            pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
            declared = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
            function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], declared)
            address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
            for_reading, of_data = word(0), word(1)
            builder.call(function, [address, for_reading, word(locality), of_data])

        return numba.void(array, index), generate

    return intrinsic(typer)


def _load_word(_context: Any, array: Any, index: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return numba.uint64(array, index), generate


def _copy_bytes(_context: Any, target: Any, index: Any, source: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into = context.make_array(target)(context, builder, arguments[0])
        copied = context.make_array(source)(context, builder, arguments[2])
        cgutils.raw_memcpy(
            builder, builder.gep(into.data, [arguments[1]]), copied.data, copied.nitems, 1
        )

    return numba.void(target, index, source), generate


def _trailing_zeros(_context: Any, word: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero_is_undefined = ir.IntType(1)(0)
        return builder.cttz(arguments[0], zero_is_undefined)

    return numba.uint64(numba.uint64), generate


def _borrow(_context: Any, arrays: Any) -> tuple[Any, Any]:
    def unowned(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, numba.types.Array):
            view = context.make_array(kind)(context, builder, value)
            view.meminfo = view.meminfo.type(None)
            return view._getvalue()
        if isinstance(kind, numba.types.BaseTuple):
            for place, member in enumerate(kind):
                borrowed = unowned(context, builder, member, builder.extract_value(value, place))
                value = builder.insert_value(value, borrowed, place)
        return value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return unowned(context, builder, arrays, arguments[0])

    return arrays(arrays), generate


borrow: Callable[[Borrowed], Borrowed] = intrinsic(_borrow)
"""A view of an array, or of those in a tuple, that is not reference-counted, which is slow."""
trailing_zeros = intrinsic(_trailing_zeros)
prefetch = _prefetch_with(3)
prefetch_far = _prefetch_with(2)  # The second level of cache can wait for more lines at once.
copy_bytes = intrinsic(_copy_bytes)  # A whole byte array, to an index of another.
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
