"""Compiled kernels on disk.

Numba numbers a function's cached versions in an index, without a lock. Two workers that compile at
once can take the same number, and one signature then runs the other's code for good. It also
misses a change in a helper from another file. Here a file is named after its signature, and begins
with a digest of its contents and of the sources that it came from.

That takes Numba's private attributes. Whatever goes wrong with them, or with a file, the kernel is
compiled instead.
"""

import contextlib
import functools
import hashlib
import importlib
import pickle
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba

DIGEST_BYTES = 32


def cache_on_disk(dispatcher: Any, function: Callable[..., object]) -> None:
    with contextlib.suppress(Exception):  # No folder is writable, or Numba has changed.
        cache = importlib.import_module("numba.core.caching").FunctionCache(function)
        del cache._cache_file  # Without this attribute, Numba would go on using its own index.
        stem = Path(cache.cache_path, cache._impl.filename_base)
        cache._cache_file = KernelFiles(stem, Path(function.__code__.co_filename).parent)
        cache.load_overload = _or_nothing(cache.load_overload)
        cache.save_overload = _or_nothing(cache.save_overload)
        dispatcher._cache = cache


def _or_nothing(method: Callable[..., object]) -> Callable[..., object]:
    def attempt(*arguments: object, **options: object) -> object:
        with contextlib.suppress(Exception):
            return method(*arguments, **options)
        return None

    return attempt


@functools.cache
def stamp(folder: Path) -> bytes:
    """All that a kernel's code depends on. It may use its own folder, those above, and this one."""
    package = Path(__file__).parents[1]
    above = [parent for parent in folder.parents if parent.is_relative_to(package)]
    folders = [folder, *above, Path(__file__).parent]
    sources = [path.read_bytes() for each in folders for path in sorted(each.glob("*.py"))]
    settings = (numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK)
    return hashlib.sha256(repr(settings).encode() + b"".join(sources)).digest()


class KernelFiles:
    def __init__(self, stem: Path, folder: Path) -> None:
        self.stem, self.stamp = stem, stamp(folder)

    def _path(self, key: tuple[object, ...]) -> Path:
        # The key's last part tells closures apart, but differs between processes. Their names do.
        signature, cpu, _ = key
        name = hashlib.sha256(repr((signature, cpu)).encode()).hexdigest()[:24]
        return Path(f"{self.stem}.{name}.nbc")

    def _digest(self, path: Path, contents: bytes) -> bytes:
        return hashlib.sha256(self.stamp + path.name.encode() + contents).digest()

    def load(self, key: tuple[object, ...]) -> object:
        path = self._path(key)
        stored = path.read_bytes()
        digest, contents = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
        return pickle.loads(contents) if digest == self._digest(path, contents) else None

    def save(self, key: tuple[object, ...], compiled: object) -> None:
        path = self._path(key)
        contents = importlib.import_module("numba.core.serialize").dumps(compiled)
        partial = Path(f"{self.stem}.{secrets.token_hex(8)}.partial")
        try:
            partial.write_bytes(self._digest(path, contents) + contents)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
