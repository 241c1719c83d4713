"""How CPU kernels are compiled.

Kernels index with unsigned integers (`u64`), which spares Numba's test for a negative index on
every access. Never mix `u64` with a signed value in arithmetic: the result is a float.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

u64: Any = numba.uint64
i64: Any = numba.int64

CACHE_LINE_BYTES = 64
GRAIN = 1 << 17  # Items of a simple pass that repay waking a thread.


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk if any folder is writable."""
    try:
        compiled = numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:
        compiled = numba.njit(function, nogil=True, error_model="numpy")
    return cast(Function, compiled)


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


prefetch = intrinsic(_prefetch)


@kernel
def prefetch_range(array: Any, start: int, stop: int) -> None:
    """Ask the CPU to fetch `array[start:stop]` while other work goes on."""
    for index in range(u64(start), u64(stop), u64(CACHE_LINE_BYTES // array.itemsize)):
        prefetch(array, index)
