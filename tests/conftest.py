import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import bucketing
from bucketing import backends
from bucketing.command.app import main
from bucketing_kernels.cuda.device import import_cupy

from .emulator import EmulatedDevice

pytest.register_assert_rewrite("tests.cases")


def has_gpu():
    try:
        import_cupy()
    except (ImportError, RuntimeError):
        return False
    return True


def pytest_collection_modifyitems(config, items):
    """Tests marked `gpu` are left out without one, unless they were asked for."""
    if "gpu" not in config.option.markexpr.split() and not has_gpu():
        left_out = [item for item in items if item.get_closest_marker("gpu")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


@pytest.fixture
def random():
    return np.random.default_rng(20270102)


@pytest.fixture
def use_device(monkeypatch):
    """Put a device behind the CUDA backend."""

    def use(device):
        monkeypatch.setattr(backends, "open_device", lambda keys, gpu: device)
        return device

    return use


@pytest.fixture
def threads():
    yield bucketing.set_num_threads
    bucketing.set_num_threads(None)


@pytest.fixture
def tiny_cpu_tiles(monkeypatch, threads):
    """Send small inputs down the threaded paths, with several tiles, parts and shares."""
    from bucketing_kernels.cpu import buckets, passes, presorted, ranks, scheduler, tiles

    monkeypatch.setattr(scheduler, "SERIAL_LIMIT", 1)
    monkeypatch.setattr(ranks, "SINGLE_TABLE_LIMIT", 1)
    monkeypatch.setattr(ranks, "PART_ITEMS", 4)
    monkeypatch.setattr(tiles, "MIN_TILE", 16)
    monkeypatch.setattr(tiles, "MIN_PARTS", 8)
    for module in (buckets, passes, presorted):
        monkeypatch.setattr(module, "GRAIN", 16)
    monkeypatch.setattr(presorted, "BATCH", 8)
    threads(3)


@pytest.fixture(
    params=[
        "numpy",
        "numba",
        "numba, tiny tiles",
        "cuda, emulated",
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def backend(request, use_device):
    if request.param == "numba, tiny tiles":
        request.getfixturevalue("tiny_cpu_tiles")
    if request.param == "cuda, emulated":
        use_device(EmulatedDevice())
    return request.param.partition(",")[0]


@pytest.fixture
def data():
    if not os.environ.get("BUCKETING_DATA"):
        pytest.skip("BUCKETING_DATA is not set")
    return Path(os.environ["BUCKETING_DATA"])


class Outcome(NamedTuple):
    output: str
    error: str | int


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run the command in a scratch folder. `error` is 0, or what went to standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["bucketing", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(capsys.readouterr().out, stopped.value.code)

    return run


def to_jax(array):
    import jax.numpy as jnp

    return jnp.asarray(array)


LIBRARIES = {
    "numpy": np.asarray,
    "torch": torch.tensor,
    "jax": to_jax,
    "cupy": lambda array: import_cupy().asarray(array),
    "torch on cuda": lambda array: torch.tensor(array, device="cuda"),
}


@pytest.fixture(
    params=[
        pytest.param(name, marks=pytest.mark.gpu if name in ("cupy", "torch on cuda") else ())
        for name in LIBRARIES
    ]
)
def array(request):
    """Makes an array of one library."""
    return lambda values: LIBRARIES[request.param](np.asarray(values))


@pytest.fixture
def graph(random):
    """Sources and destinations among 30 nodes, with a hub, and with nodes 0 and 29 isolated."""
    dst = 1 + (28 * random.random(120) ** 3).astype(int)
    return random.integers(30, size=120), dst
