"""Arrays that nobody can change, so that what a `Graph` checked once stays true.

Clearing an array's `writeable` flag is not enough, since the memory stays open through the array
that it was made from. So an array is trusted by what owns its memory.
"""

import mmap
import os
import weakref
from typing import BinaryIO, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item", bound=np.generic)


class _Vault:
    """Holds the only reference to an array, and lends its memory for reading."""

    def __init__(self, array: NDArray[np.generic]) -> None:
        self._array = array
        address, _ = array.__array_interface__["data"]
        self.__array_interface__ = array.__array_interface__ | {"data": (address, True)}


class MappedFile(mmap.mmap):
    """A whole file, mapped for reading, that can tell whether it was written to since."""

    _name: str
    _descriptor: int
    _stamp: tuple[int, int]

    @classmethod
    def of(cls, file: BinaryIO) -> Self:
        mapped = cls(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapped._name, mapped._descriptor = file.name, os.dup(file.fileno())
        weakref.finalize(mapped, os.close, mapped._descriptor)
        mapped._stamp = mapped._size_and_time()
        return mapped

    def _size_and_time(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        if self._size_and_time() != self._stamp:
            raise ValueError(
                f"{self._name} was written to after this graph was read from it, and the features "
                "were still in the file: read it again"
            )


def freeze(array: NDArray[Item]) -> NDArray[Item]:
    """Take over an array that nobody else holds, without copying it."""
    return np.asarray(_Vault(array))


def frozen_copy(array: NDArray[Item]) -> NDArray[Item]:
    """The array itself if nobody can change it, and otherwise a copy that nobody can."""
    if not array.flags.writeable and isinstance(_owner(array), _Vault | bytes):
        return array
    return freeze(array.copy())


def is_mapped_for_reading(array: NDArray[np.generic]) -> bool:
    owner = _owner(array)
    return isinstance(owner, mmap.mmap) and memoryview(owner).readonly


def check_file_unchanged(array: NDArray[np.generic] | None) -> None:
    """Raise if `array` lies in a `MappedFile` that has changed. Touching it could crash."""
    if array is not None and isinstance(owner := _owner(array), MappedFile):
        owner.check_unchanged()


def _owner(array: NDArray[np.generic]) -> object:
    """What holds the memory behind any views, or None if that is an array."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        is_writable = isinstance(owner, np.ndarray) and owner.flags.writeable
        if is_writable:  # NumPy unpickles large arrays as writable views of bytes.
            return None
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner
