"""The few operations on rows in which the array libraries differ."""

import contextlib
import sys
from collections.abc import Sequence
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from bucketing_kernels.ordering import Array

from ..arrays.libraries import is_cupy, is_jax, is_torch, tensor_ids


class Operations:
    """NumPy's, and the base for the other libraries."""

    library = "numpy"

    @property
    def xp(self) -> Any:
        return sys.modules[self.library]

    def is_on_host(self, array: Array) -> bool:
        return True

    def readable(self, ids: Array) -> Array | None:
        """`ids` as a NumPy array, if that takes no wait for a device."""
        return np.asarray(ids) if self.is_on_host(ids) else None

    def indices(self, name: str, ids: Array, like: Array) -> Array:
        """`ids` ready to index `like`. Between host libraries that is free."""
        if (on_host := operations_for(ids, name).readable(ids)) is None:
            raise misplaced(name, ids, like)
        return on_host

    def needs_gradient(self, array: Array) -> bool:
        return False

    def take(self, array: Array, rows: Array) -> Array:
        # np.take would first copy the whole of a strided array.
        return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]

    def take_unchecked(self, array: Array, rows: Array) -> Array:
        """For rows that could not be checked on the host. A bad one must not give a good value."""
        return self.take(array, rows)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def split(self, array: Array, sizes: Sequence[int]) -> Sequence[Array]:
        return [array[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]

    def join(self, pieces: Sequence[Array]) -> Array:
        return pieces[0] if len(pieces) == 1 else self.xp.concatenate(pieces)

    def keep_rows(self, array: Array, is_kept: Array) -> Array:
        """Zeros elsewhere."""
        mask = is_kept.reshape(-1, *[1] * (array.ndim - 1))
        return self.xp.where(mask, array, array.dtype.type(0))

    def spread(self, pieces: list[Array], rows: Array, count: int, fill: Any) -> Array:
        """`count` rows of `fill`, with the rows of `pieces` put at `rows`."""
        joined = self.join(pieces)
        out = self.xp.empty((count, *joined.shape[1:]), joined.dtype)
        out[...] = exact_fill(fill, joined.dtype.kind in "biu")
        out[rows] = joined
        return out

    def full(self, like: Array, shape: tuple[int, ...], fill: Any) -> Array:
        return self.xp.full(shape, fill, like.dtype)

    def for_kernel(self, array: Array) -> Array:
        """Contiguous, and a NumPy array if it is on the host."""
        return self.xp.ascontiguousarray(array)

    def gpu_memory(self, like: Array) -> Any:
        """A `bucketing_kernels.reducers.cuda.Memory` for the device of `like`."""
        raise TypeError(f"reducers do not run on the device of these {self.library} arrays")


class CupyOperations(Operations):
    library = "cupy"

    def is_on_host(self, array: Array) -> bool:
        return False

    def indices(self, name: str, ids: Array, like: Array) -> Array:
        if not isinstance(ids, self.xp.ndarray) or ids.device != like.device:
            raise misplaced(name, ids, like)
        return ids

    def take_unchecked(self, array: Array, rows: Array) -> Array:
        taken = self.take(array, rows)  # CuPy wraps around, so mark such rows as JAX does.
        is_bad = ((rows < 0) | (rows >= len(array))).reshape(-1, *[1] * (array.ndim - 1))
        mark = np.iinfo(array.dtype).min if array.dtype.kind in "iu" else np.nan
        return self.xp.where(is_bad, array.dtype.type(mark), taken)

    def gpu_memory(self, like: Array) -> Any:
        def zeros(shape: tuple[int, ...], like: Array, dtype: str | None = None) -> Array:
            return self.xp.zeros(shape, dtype or like.dtype)

        stream = self.xp.cuda.get_current_stream(like.device.id).ptr
        return SimpleNamespace(index=like.device.id, stream=stream, zeros=zeros)


class JaxOperations(Operations):
    library = "jax.numpy"

    def is_on_host(self, array: Array) -> bool:
        return bool(sys.modules["jax"].default_backend() == "cpu")

    def readable(self, ids: Array) -> Array | None:
        return None if self.needs_gradient(ids) else super().readable(ids)

    def indices(self, name: str, ids: Array, like: Array) -> Array:
        return ids if is_jax(ids) else super().indices(name, ids, like)

    def needs_gradient(self, array: Array) -> bool:
        return isinstance(array, sys.modules["jax"].core.Tracer)

    def take(self, array: Array, rows: Array) -> Array:
        return self.xp.take(array, rows, axis=0)  # Gives NaN past the end.

    def take_unchecked(self, array: Array, rows: Array) -> Array:
        return self.take(array, self.xp.where(rows < 0, len(array), rows))

    def split(self, array: Array, sizes: Sequence[int]) -> Sequence[Array]:
        return cast(Sequence[Array], self.xp.split(array, list(accumulate(sizes))[:-1]))

    def spread(self, pieces: list[Array], rows: Array, count: int, fill: Any) -> Array:
        joined = self.join(pieces)
        fill = exact_fill(fill, joined.dtype.kind in "biu")
        return self.xp.full((count, *joined.shape[1:]), fill, joined.dtype).at[rows].set(joined)


class TorchOperations(Operations):
    library = "torch"

    def is_on_host(self, array: Array) -> bool:
        return bool(array.is_cpu)

    def indices(self, name: str, ids: Array, like: Array) -> Array:
        if not is_torch(ids) and like.is_cpu:
            return self.xp.from_numpy(
                np.require(super().indices(name, ids, like), requirements="W")
            )
        if not is_torch(ids) or ids.device != like.device:
            raise misplaced(name, ids, like)
        return ids

    def readable(self, ids: Array) -> Array | None:
        return tensor_ids(ids) if ids.is_cpu else None

    def needs_gradient(self, array: Array) -> bool:
        return bool(array.requires_grad and self.xp.is_grad_enabled())

    def take(self, array: Array, rows: Array) -> Array:
        return array.index_select(0, rows)

    def copy(self, array: Array) -> Array:
        return array.clone()

    def split(self, array: Array, sizes: Sequence[int]) -> Sequence[Array]:
        # Unlike slices, the pieces of a split share one gradient.
        return cast(Sequence[Array], array.split_with_sizes(sizes))

    def keep_rows(self, array: Array, is_kept: Array) -> Array:
        return array.masked_fill(~is_kept.reshape(-1, *[1] * (array.ndim - 1)), 0)

    def spread(self, pieces: list[Array], rows: Array, count: int, fill: Any) -> Array:
        joined = self.join(pieces)
        fill = exact_fill(fill, not (joined.is_floating_point() or joined.is_complex()))
        return joined.new_full((count, *joined.shape[1:]), fill).index_copy_(0, rows.long(), joined)

    def full(self, like: Array, shape: tuple[int, ...], fill: Any) -> Array:
        return like.new_full(shape, fill)

    def for_kernel(self, array: Array) -> Array:
        array = array.detach().contiguous()
        return array.numpy() if array.is_cpu else array

    def gpu_memory(self, like: Array) -> Any:
        def zeros(shape: tuple[int, ...], like: Array, dtype: str | None = None) -> Array:
            return like.new_zeros(shape, dtype=dtype and getattr(self.xp, dtype))

        if not like.is_cuda:
            super().gpu_memory(like)
        stream = self.xp.cuda.current_stream(like.device).cuda_stream
        return SimpleNamespace(index=like.get_device(), stream=stream, zeros=zeros)


NUMPY, CUPY, JAX, TORCH = Operations(), CupyOperations(), JaxOperations(), TorchOperations()


def operations_for(array: Any, name: str) -> Operations:
    if is_torch(array):
        return TORCH
    if isinstance(array, np.ndarray):
        return NUMPY
    if is_jax(array):
        return JAX
    if is_cupy(array):
        return CUPY
    raise TypeError(f"{name} must be a NumPy, CuPy, torch or JAX array, got {type(array).__name__}")


def common_operations(named: list[tuple[str, Array]]) -> Operations:
    first, *others = (operations_for(array, name) for name, array in named)
    for (name, _), own in zip(named[1:], others, strict=True):
        if own is not first:
            raise TypeError(
                f"{name} is in {own.library}, but {named[0][0]} is in {first.library}: "
                "keep all arrays in one library"
            )
    return first


def on_device_of(array: Array) -> Any:
    """CuPy allocates on the current device, whatever the operands' is."""
    return array.device if is_cupy(array) else contextlib.nullcontext()


def misplaced(name: str, ids: Array, like: Array) -> ValueError:
    def place(array: Array) -> str:
        return f"{operations_for(array, name).library} on {getattr(array, 'device', 'a device')}"

    remedy = "call schedule.to(values)" if name == "the schedule" else "move it there"
    return ValueError(f"{name} is in {place(ids)}, but the values are in {place(like)}: {remedy}")


def exact_fill(fill: Any, is_integer: bool) -> Any:
    if is_integer and not float(fill).is_integer():
        raise ValueError(f"fill is {fill}, but the function returns integers: give a whole number")
    return fill
