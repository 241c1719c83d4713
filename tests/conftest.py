import gc
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import bucketing
from bucketing import backends
from bucketing.collector import collect_rarely
from bucketing.command.app import main
from bucketing_kernels.cuda.device import CupyDevice, import_cupy
from bucketing_kernels.cuda.workspace import Workspace

from . import stand_in
from .devices import SMALL_TILES, carve_apart

pytest.register_assert_rewrite("tests.cases", "tests.pyg.comparing")

HAS_GPU = stand_in.has_nvidias_driver()
WHY_NO_STAND_IN = pytest.StashKey()


def pytest_configure(config):
    if not HAS_GPU:
        try:
            stand_in.install()
        except stand_in.UnavailableError as error:
            config.stash[WHY_NO_STAND_IN] = f"there is no GPU, and no stand-in for one: {error}"


def pytest_collection_finish():
    """Compilers make many objects, and each collection would visit those of every import again."""
    gc.freeze()
    collect_rarely()


def pytest_report_header():
    return f"CUDA: {'a real GPU' if HAS_GPU else 'the stand-in, which is not a GPU'}"


def pytest_collection_modifyitems(config, items):
    """Tests for the other kind of machine are left out, unless they were asked for."""
    marker = "stand_in" if HAS_GPU else "real_gpu"
    if marker not in re.findall(r"\w+", config.option.markexpr):
        left_out = [item for item in items if item.get_closest_marker(marker)]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.fixture(autouse=True)
def on_the_stand_in(request, monkeypatch):
    is_marked = request.node.get_closest_marker
    if HAS_GPU or not (is_marked("gpu") or is_marked("stand_in")):
        return
    if reason := request.config.stash.get(WHY_NO_STAND_IN, None):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    # A pool would hide overruns, and reads of what is freed or was never written.
    import_cupy().cuda.set_allocator(None)
    if not is_marked("stand_in"):  # Those tests count allocations.
        monkeypatch.setattr(Workspace, "carve", carve_apart)
    stand_in.take_log()


@pytest.fixture
def cupy():
    return import_cupy()


@pytest.fixture
def memory_pool(cupy):
    """CuPy's pool, as users have it."""
    pool = cupy.get_default_memory_pool()
    with cupy.cuda.using_allocator(pool.malloc):
        yield pool


@pytest.fixture
def host_torch_device(monkeypatch, cupy):
    """For tests marked `stand_in`. Its `torch_stream` is what torch calls the current one."""
    from .stand_in.host_tensors import HostTorchDevice

    device = HostTorchDevice(SMALL_TILES)
    device.torch_stream = cupy.cuda.Stream()
    monkeypatch.setattr(
        torch._C, "_cuda_getCurrentRawStream", lambda _: device.torch_stream.ptr, raising=False
    )
    return device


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
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("cuda, small tiles", marks=pytest.mark.gpu),
    ]
)
def backend(request, monkeypatch):
    if request.param == "numba, tiny tiles":
        request.getfixturevalue("tiny_cpu_tiles")
    if request.param == "cuda, small tiles":
        monkeypatch.setattr(CupyDevice, "tuning", SMALL_TILES)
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
MARKS = {"cupy": pytest.mark.gpu, "torch on cuda": pytest.mark.real_gpu}


@pytest.fixture(params=[pytest.param(name, marks=MARKS.get(name, ())) for name in LIBRARIES])
def array(request):
    """Makes an array of one library."""
    return lambda values: LIBRARIES[request.param](np.asarray(values))


@pytest.fixture
def graph(random):
    """Sources and destinations among 30 nodes, with a hub, and with nodes 0 and 29 isolated."""
    dst = 1 + (28 * random.random(120) ** 3).astype(int)
    return random.integers(30, size=120), dst
