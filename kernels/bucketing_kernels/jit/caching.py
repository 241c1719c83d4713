"""Compiled kernels on disk.

Numba numbers a function's cached versions in an index, without a lock. Two workers that compile at
once can take the same number, and one signature then runs the other's code for good. It also
misses a change in a helper from another file. Here a file is named after its signature, and holds
a digest of all kernel sources.
"""

import contextlib
import hashlib
import pickle
import secrets
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
STAMP = hashlib.sha256(
    numba.__version__.encode() + b"".join(map(Path.read_bytes, SOURCES))
).digest()


class KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path, self._impl.filename_base))


class _Files:
    def __init__(self, stem: Path) -> None:
        self.stem = stem

    def _path(self, key: Any) -> Path:
        """`key` has the signature and the CPU's features."""
        return Path(f"{self.stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.nbc")

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            if (stored := self._path(key).read_bytes()).startswith(STAMP):
                return pickle.loads(stored.removeprefix(STAMP))
        return None

    def save(self, key: Any, compiled: Any) -> None:
        partial = Path(f"{self.stem}.{secrets.token_hex(8)}.partial")
        try:
            partial.write_bytes(STAMP + dumps(compiled))
            partial.replace(self._path(key))
        except OSError:  # A full disk costs only another compilation.
            partial.unlink(missing_ok=True)
