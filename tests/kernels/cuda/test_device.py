"""The real `CupyDevice` and `TorchDevice`, on a stand-in for CuPy that launches on the emulator.

The stand-in has the signatures and the refusals of CuPy 14.2's source.
"""

import contextlib
import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bucketing.arrays.torch_device import TorchDevice
from bucketing_kernels.cuda import device as seam
from bucketing_kernels.cuda.pipeline import order_edges
from bucketing_kernels.cuda.programs import elements_program, scheduler_program
from bucketing_kernels.ordering import INT64, Edges

from ...emulator import SMALL_TILES
from ...emulator.building import load

PROGRAMS = (scheduler_program(SMALL_TILES), elements_program(SMALL_TILES))


class CupyArray(np.ndarray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data, device_id=0)


class StandInCupy:
    ndarray = CupyArray

    def __init__(self):
        self.used_streams = set()
        runtime = SimpleNamespace(
            getDeviceCount=lambda: 1,
            getDevice=lambda: 0,
            cudaDevAttrMultiProcessorCount=16,
            deviceGetAttribute=lambda attribute, index: {(16, 0): 3}[attribute, index],
            memcpyDeviceToHost=2,
            memcpyAsync=self.copy,
        )
        self.cuda = SimpleNamespace(
            runtime=runtime,
            Device=lambda index: contextlib.nullcontext(),
            Stream=SimpleNamespace(from_external=self.from_external),
            get_current_stream=lambda index: SimpleNamespace(ptr=0x3000, synchronize=list),
        )

    def empty(self, shape, dtype):
        return np.empty(shape, dtype).view(CupyArray)

    def asarray(self, array, *, order, blocking):
        return np.asarray(array, order=order).view(CupyArray)

    def copy(self, destination, source, size, kind, stream):
        self.used_streams.add(stream)
        ctypes.memmove(destination, source, size)

    def from_external(self, foreign):
        version, handle = foreign.__cuda_stream__()
        assert version == 0
        return SimpleNamespace(ptr=handle, synchronize=list)

    def RawKernel(self, code, name, options):
        (program,) = (own for own in PROGRAMS if (own.source(), own.options) == (code, options))

        def launch(grid, block, arguments, stream, enable_cooperative_groups):
            assert (block, type(grid), type(arguments)) == ((program.threads,), tuple, tuple)
            assert all(type(each) is np.ndarray and each.size == 1 for each in arguments)
            self.used_streams.add(stream.ptr)
            packed, seed = b"".join(each.tobytes() for each in arguments), ctypes.c_uint64()
            run = load(program, False, ())[f"launch_{name}"]
            assert not run(packed, *grid, enable_cooperative_groups, seed)

        return SimpleNamespace(kernel=launch)


@pytest.fixture
def cupy(monkeypatch):
    def forget():
        for cached in (seam.import_cupy, seam._multiprocessors, seam._function):
            cached.cache_clear()

    monkeypatch.setitem(sys.modules, "cupy", StandInCupy())
    monkeypatch.setattr(seam.CupyDevice, "tuning", SMALL_TILES)
    forget()
    yield sys.modules["cupy"]
    forget()


def assert_orders(device, keys):
    edges = Edges(device.adopt(keys), (None,), None, INT64)
    with device.current():
        (order,) = order_edges(edges, device).columns
    assert order.tolist() == np.lexsort((keys, np.bincount(keys)[keys])).tolist()


@pytest.mark.parametrize("edges", [100, 500, 1000])
def test_cupy(cupy, edges, random):
    assert_orders(seam.CupyDevice(), random.integers(50, size=2 * edges)[::2])
    assert cupy.used_streams == {0x3000}


def test_only_a_strided_array_is_copied(cupy):
    device, array = seam.CupyDevice(), np.arange(6).view(CupyArray)
    assert device.adopt(array) is array
    assert device.adopt(array[::2]).strides == (array.itemsize,)


def test_torch_launches_and_reads_on_its_own_stream(cupy, monkeypatch, random):
    stream = SimpleNamespace(cuda_stream=0x5000)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: stream)
    device = TorchDevice(0)
    assert device.place == torch.device("cuda:0")
    device.place = torch.device("cpu")
    assert_orders(device, random.integers(50, size=500))
    assert cupy.used_streams == {0x5000}
    with device.current():
        assert device.stream() == 0x5000
