"""Threads, workers, and machines that lack something."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bucketing
from bucketing_kernels.jit import threads as pool

from . import cases
from .processes import ROOT, run_code, run_python


def test_calls_from_several_threads(backend):
    def work(seed):
        random = np.random.default_rng(seed)
        cases.check_both_functions(backend, cases.power_law(random, 700), random)
        return seed

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(work, range(8))) == list(range(8))


LOADER = """
import sys, torch, bucketing

class Graphs(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, seed):
        keys = torch.randint(9999, (600_000,), generator=torch.Generator().manual_seed(seed))
        return bucketing.degree_bucketing(None, keys, backend="numba").mids

if __name__ == "__main__":
    expected = [Graphs()[seed] for seed in range(4)]  # The parent's pool is running by now.
    loader = torch.utils.data.DataLoader(
        Graphs(), batch_size=None, num_workers=2, multiprocessing_context=sys.argv[1], timeout=200
    )
    print(sum(map(torch.equal, loader, expected)))
"""


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start, tmp_path):
    (tmp_path / "train.py").write_text(LOADER)
    finished = run_python(tmp_path / "train.py", start, environment={"BUCKETING_NUM_THREADS": "3"})
    assert finished.stdout.strip() == "4", finished.stderr


def test_a_call_while_the_interpreter_exits():
    code = """
        import atexit, numpy, bucketing
        bucketing.set_num_threads(2)
        call = lambda: print(bucketing.degree_bucketing(None, numpy.arange(10**6) // 4).degrees)
        call()
        atexit.register(call)
    """
    assert run_code(code).split() == ["[4]", "[4]"]


def test_thread_count(threads, monkeypatch):
    monkeypatch.setenv("BUCKETING_NUM_THREADS", "5")
    assert bucketing.get_num_threads() == 5
    threads(7)
    assert bucketing.get_num_threads() == 7
    with pytest.raises(ValueError, match="from 1 to"):
        threads(0)
    threads(None)
    monkeypatch.setenv("BUCKETING_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="BUCKETING_NUM_THREADS must be"):
        bucketing.get_num_threads()


@pytest.mark.parametrize(("quota", "expected"), [("max 100000", 8), ("250000 100000", 3)])
def test_thread_count_follows_affinity_and_quota(quota, expected, monkeypatch, tmp_path):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.delenv("BUCKETING_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(pool, "CPU_QUOTA_FILE", tmp_path / "cpu.max")
    monkeypatch.setattr(pool, "_cpu_quota", pool._cpu_quota.__wrapped__)
    assert bucketing.get_num_threads() == expected


def test_an_error_in_a_task_reaches_the_caller(threads):
    threads(3)
    with pytest.raises(ZeroDivisionError):
        pool.run_tasks(lambda task: 1 / (9 - task), range(10))


def test_import_loads_nothing_heavy():
    loaded = run_code("import sys, bucketing; print(*sys.modules)").split()
    assert not {"numba", "cupy", "torch", "pyarrow", "scipy", "pandas", "click"} & set(loaded)


def test_without_numba_and_cupy():
    code = """
        import sys
        sys.modules["numba"] = sys.modules["cupy"] = None
        from bucketing import degree_bucketing
        print(degree_bucketing(None, [4, 2, 4]).mids)
        for backend in ("numba", "cuda"):
            try:
                degree_bucketing(None, [1], backend=backend)
            except ImportError as error:
                print(error)
    """
    result, numba, cuda = run_code(code).splitlines()
    assert result == "[1 0 2]"
    assert "pip install numba" in numba
    assert "pip install 'cupy-cuda13x" in cuda


def test_an_install_with_nowhere_to_cache(tmp_path):
    # Root may write anywhere, so each cache folder's name is taken by a file instead.
    package = tmp_path / "bucketing_kernels"
    shutil.copytree(
        ROOT / "kernels" / package.name, package, ignore=shutil.ignore_patterns("__py*")
    )
    for folder in ("cpu", "jit"):
        (package / folder / "__pycache__").touch()
    blocked = str(package / "py.typed")
    environment = {"HOME": blocked, "XDG_CACHE_HOME": blocked, "NUMBA_CACHE_DIR": blocked}
    code = """
        import bucketing, bucketing_kernels
        buckets = bucketing.degree_bucketing(None, [4, 2, 4], backend="numba")
        print(bucketing_kernels.__file__, buckets.mids)
    """
    assert run_code(code, environment=environment, cwd=tmp_path) == f"{package}/__init__.py [1 0 2]"


@pytest.mark.needs_dev_tools
def test_torch_compile_beside_jax_and_cupys_lazy_modules():
    code = """
        import jax, torch, bucketing

        def add_up(index, values):
            return bucketing.Schedule(index, 2).reduce(bucketing.reducers.sum, values)

        compiled = torch.compile(add_up, fullgraph=True, backend="eager")
        compiled(torch.tensor([0]), torch.ones(1))
        import cupy  # Only now, since torch's first compilation would load all of it.

        print(compiled(torch.tensor([1, 1]), torch.ones(2)).tolist())
    """
    assert run_code(code) == "[0.0, 2.0]"
