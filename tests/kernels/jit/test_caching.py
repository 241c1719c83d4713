from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numba
import numpy as np
import pytest

from bucketing_kernels.jit import caching
from bucketing_kernels.jit.compiling import kernel


def doubled(values):
    return values[0] * 2


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Each call gives the kernel as a new process has it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return lambda: kernel(doubled)


def loads(compiled):
    assert (compiled(np.array([3])), compiled(np.array([0.25]))) == (6, 0.5)
    return sum(compiled.__wrapped__.stats.cache_hits.values())


def test_versions_saved_at_once_stay_apart(start):
    versions, together = numba.njit(doubled), Barrier(2)
    versions(np.array([3])), versions(np.array([0.25]))

    def save(cache, signature):
        together.wait()
        cache.save_overload(signature, versions.overloads[signature])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(save, [start().__wrapped__._cache for _ in range(2)], versions.signatures))
    assert loads(start()) == 2


def test_changed_sources_and_damaged_files_are_compiled_again(start, monkeypatch, tmp_path):
    assert [loads(start()), loads(start())] == [0, 2]
    monkeypatch.setattr(caching, "stamp", lambda folder: b"other sources")
    assert [loads(start()), loads(start())] == [0, 2]
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:99])
    assert loads(start()) == 0


def test_one_changed_bit_costs_only_a_compilation(start, tmp_path):
    loads(start())
    for path in tmp_path.rglob("*.nbc"):
        stored = bytearray(path.read_bytes())
        stored[len(stored) // 2] ^= 1
        path.write_bytes(stored)
    assert [loads(start()), loads(start())] == [0, 2]


@pytest.mark.parametrize(
    "name", ["FunctionCache", "Cache._index_key", "CompileResultCacheImpl.rebuild"]
)
def test_a_changed_numba_costs_only_a_compilation(name, start, monkeypatch):
    loads(start())
    monkeypatch.setattr(f"numba.core.caching.{name}", None)
    assert loads(start()) == 0
