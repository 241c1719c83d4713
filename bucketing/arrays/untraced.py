"""Keep `torch.compile` out of a function, without importing torch."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .imported import imported

Function = TypeVar("Function", bound=Callable[..., Any])


def is_dynamo_tracing() -> bool:
    return imported.torch is not None and imported.torch.compiler.is_dynamo_compiling()


def outside_torch_compile(function: Function) -> Function:
    """For work that depends on the buckets, which tracing would unroll again for every graph, and
    for calls of Numba, which it cannot follow."""

    disabled: list[Callable[..., Any]] = []

    @functools.wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        # Not `is_compiling`, which is false after a graph break although callees are still traced.
        if imported.dynamo is None:
            return function(*arguments, **options)
        if not disabled:
            disabled.append(imported.torch.compiler.disable(function))
        return disabled[0](*arguments, **options)

    return cast(Function, wrapper)
