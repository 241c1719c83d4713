"""The few operations on rows in which the array libraries differ."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from bucketing_kernels.ordering import Ids

from ..arrays.imported import imported
from ..arrays.libraries import is_cupy, is_jax, is_torch, name_of, to_host
from ..arrays.protocols import Array
from .autodiff.binding import PLAIN, Binding

if TYPE_CHECKING:
    import cupy
    import jax
    import torch


class Operations:
    """NumPy's, and the base for the other libraries."""

    library = "numpy"

    @property
    def xp(self) -> Any:
        return sys.modules[self.library]

    def binding(self) -> Binding:
        return PLAIN

    def is_on_host(self, array: Array) -> bool:
        return True

    def is_beside(self, ids: Any, like: Any) -> bool:
        """Whether `indices` has nothing to do."""
        return type(ids) is type(like) is np.ndarray

    def dtype_name(self, array: Array) -> str:
        return name_of(array.dtype)

    def astype(self, array: Any, dtype: Any) -> Array:
        """`dtype` is a name, or the library's own. The array itself if it has that type."""
        return array.astype(dtype, copy=False)

    def arange(self, count: int, like: Array, dtype: Any = None) -> Array:
        return self.xp.arange(count, dtype=dtype)

    def readable(self, ids: Array) -> Ids | None:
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
        table: Any = array
        return table.take(rows, axis=0) if table.flags.c_contiguous else table[rows]

    def take_unchecked(self, array: Array, rows: Array) -> Array:
        """For rows that could not be checked on the host. A bad one must not give a good value."""
        return self.take(array, rows)

    def copy(self, array: Array) -> Array:
        return self.xp.copy(array)

    def split(self, array: Array, sizes: Sequence[int]) -> Sequence[Array]:
        return [array[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]

    def join(self, parts: Sequence[Array], axis: int = 0) -> Array:
        return parts[0] if len(parts) == 1 else self.xp.concatenate(parts, axis)

    def permute(self, array: Any, axes: Sequence[int]) -> Array:
        return array.transpose(axes)

    def keep_rows(self, array: Array, is_kept: Array) -> Array:
        """Zeros elsewhere."""
        mask = as_column(is_kept, array)
        return self.xp.where(mask, array, array.dtype.type(0))

    def spread(self, parts: list[Array], rows: Array, count: int, fill: Any) -> Array:
        """`count` rows of `fill`, with the rows of `parts` put at `rows`."""
        joined = self.join(parts)
        out = self.xp.empty((count, *joined.shape[1:]), joined.dtype)
        out[...] = exact_fill(fill, joined.dtype.kind in "biu")
        out[rows] = joined
        return out


class CupyOperations(Operations):
    library = "cupy"

    def is_on_host(self, array: cupy.ndarray) -> bool:
        return False

    def is_beside(self, ids: cupy.ndarray, like: cupy.ndarray) -> bool:
        return type(ids) is type(like) and ids.data.device_id == like.data.device_id

    def indices(self, name: str, ids: cupy.ndarray, like: cupy.ndarray) -> cupy.ndarray:
        if not isinstance(ids, self.xp.ndarray) or ids.device != like.device:
            raise misplaced(name, ids, like)
        return ids

    def take_unchecked(self, array: cupy.ndarray, rows: cupy.ndarray) -> cupy.ndarray:
        taken = self.take(array, rows)  # CuPy wraps around, so mark such rows as JAX does.
        is_bad = as_column((rows < 0) | (rows >= len(array)), array)
        mark = np.iinfo(array.dtype).min if array.dtype.kind in "iu" else np.nan
        return self.xp.where(is_bad, array.dtype.type(mark), taken)


class JaxOperations(Operations):
    library = "jax.numpy"

    def binding(self) -> Binding:
        from .autodiff.jax_binding import JAX_BINDING

        return JAX_BINDING

    def is_on_host(self, array: jax.Array) -> bool:
        return bool(imported.jax.default_backend() == "cpu")

    def readable(self, ids: jax.Array) -> Ids | None:
        return None if self.needs_gradient(ids) else super().readable(ids)

    def indices(self, name: str, ids: jax.Array, like: jax.Array) -> jax.Array:
        return ids if is_jax(ids) else super().indices(name, ids, like)

    def needs_gradient(self, array: jax.Array) -> bool:
        return isinstance(array, imported.jax.core.Tracer)

    def take(self, array: jax.Array, rows: jax.Array) -> jax.Array:
        return self.xp.take(array, rows, axis=0)  # Gives NaN past the end.

    def take_unchecked(self, array: jax.Array, rows: jax.Array) -> jax.Array:
        return self.take(array, self.xp.where(rows < 0, len(array), rows))

    def split(self, array: jax.Array, sizes: Sequence[int]) -> Sequence[jax.Array]:
        return self.xp.split(array, list(accumulate(sizes))[:-1])

    def spread(self, parts: list[jax.Array], rows: jax.Array, count: int, fill: Any) -> jax.Array:
        joined = self.join(parts)
        fill = exact_fill(fill, joined.dtype.kind in "biu")
        return self.xp.full((count, *joined.shape[1:]), fill, joined.dtype).at[rows].set(joined)


class TorchOperations(Operations):
    library = "torch"

    @property
    def xp(self) -> Any:
        return imported.torch

    def binding(self) -> Binding:
        from .autodiff.torch_binding import TORCH_BINDING

        return TORCH_BINDING

    def is_beside(self, ids: torch.Tensor, like: torch.Tensor) -> bool:
        return is_torch(ids) and bool(ids.device == like.device)

    def astype(self, array: torch.Tensor, dtype: Any) -> torch.Tensor:
        return array.to(getattr(self.xp, dtype) if isinstance(dtype, str) else dtype)

    def arange(self, count: int, like: torch.Tensor, dtype: Any = None) -> torch.Tensor:
        dtype = getattr(self.xp, dtype) if isinstance(dtype, str) else dtype
        return self.xp.arange(count, dtype=dtype, device=like.device)

    def is_on_host(self, array: torch.Tensor) -> bool:
        return bool(array.is_cpu)

    def indices(self, name: str, ids: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        if not is_torch(ids) and like.is_cpu:
            return self.xp.from_numpy(
                np.require(super().indices(name, ids, like), requirements="W")
            )
        if not is_torch(ids) or ids.device != like.device:
            raise misplaced(name, ids, like)
        return ids

    def readable(self, ids: torch.Tensor) -> Ids | None:
        return to_host(ids) if ids.is_cpu else None

    def needs_gradient(self, array: torch.Tensor) -> bool:
        return bool(array.requires_grad and self.xp.is_grad_enabled())

    def take(self, array: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return array.index_select(0, rows)

    def copy(self, array: torch.Tensor) -> torch.Tensor:
        return array.clone()

    def permute(self, array: torch.Tensor, axes: Sequence[int]) -> torch.Tensor:
        return array.permute(axes)

    def split(self, array: torch.Tensor, sizes: Sequence[int]) -> Sequence[torch.Tensor]:
        # Unlike slices, the parts of a split share one gradient.
        return array.split_with_sizes(sizes)

    def keep_rows(self, array: torch.Tensor, is_kept: torch.Tensor) -> torch.Tensor:
        return array.masked_fill(~as_column(is_kept, array), 0)

    def spread(
        self, parts: list[torch.Tensor], rows: torch.Tensor, count: int, fill: Any
    ) -> torch.Tensor:
        joined: torch.Tensor = self.join(parts)
        fill = exact_fill(fill, not (joined.is_floating_point() or joined.is_complex()))
        return joined.new_full((count, *joined.shape[1:]), fill).index_copy_(0, rows.long(), joined)


NUMPY, CUPY, JAX, TORCH = Operations(), CupyOperations(), JaxOperations(), TorchOperations()


def operations_for(array: object, name: str) -> Operations:
    if is_torch(array):
        return TORCH
    if isinstance(array, np.ndarray):
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            raise ValueError(f"{name} has masked entries, which would count: fill them first")
        return NUMPY
    if is_jax(array):
        return JAX
    if is_cupy(array):
        return CUPY
    raise TypeError(f"{name} must be a NumPy, CuPy, torch or JAX array, got {type(array).__name__}")


def common_operations(named: list[tuple[str, Array]]) -> Operations:
    first, *others = (operations_for(array, name) for name, array in named)
    for (name, _), other in zip(named[1:], others, strict=True):
        if other is not first:
            raise TypeError(
                f"{name} is in {other.library}, but {named[0][0]} is in {first.library}: "
                "keep all arrays in one library"
            )
    return first


def as_column(per_row: Array, like: Array) -> Any:
    """Shaped to broadcast over the rows of `like`."""
    return per_row.reshape((per_row.shape[0], *(1 for _ in like.shape[1:])))


def misplaced(name: str, ids: Array, like: Array) -> ValueError:
    def place(array: Array) -> str:
        return f"{operations_for(array, name).library} on {getattr(array, 'device', 'a device')}"

    remedy = "call schedule.to(values)" if name == "the schedule" else "move it there"
    return ValueError(f"{name} is in {place(ids)}, but the values are in {place(like)}: {remedy}")


def exact_fill(fill: Any, is_integer: bool) -> Any:
    if is_integer and not float(fill).is_integer():
        raise ValueError(f"fill is {fill}, but the function returns integers: give a whole number")
    return fill
