"""Each library's CUDA arrays, streams and allocators."""

import numpy as np
import pytest
import torch

from bucketing import Graph, degree_bucketing, group_edge_by_node_degree
from bucketing_kernels.cuda.device import CupyDevice
from bucketing_kernels.cuda.programs import Tuning

from ... import cases, reference
from ...arrays.test_ids import OnlyDLPack
from ...devices import tuned_device

pytestmark = pytest.mark.gpu


class OnlyCudaInterface:
    def __init__(self, values):
        self.values, self.__cuda_array_interface__ = values, values.__cuda_array_interface__


def on_device(kind, ids, cupy):
    if kind == "jax":
        import jax.numpy as jnp

        return jnp.asarray(ids)
    if kind == "numba":
        return pytest.importorskip("numba.cuda").to_device(ids)
    return {
        "cupy": cupy.asarray,
        "strided": lambda ids: cupy.asarray(np.repeat(ids, 2))[::2],
        "torch": lambda ids: torch.tensor(ids, device="cuda"),
        "dlpack": lambda ids: OnlyDLPack(cupy.asarray(ids)),
        "interface": lambda ids: OnlyCudaInterface(cupy.asarray(ids)),
    }[kind](ids)


@pytest.mark.parametrize("backend", ["auto", "numpy"])
@pytest.mark.parametrize(
    "kind",
    [
        *("cupy", "strided", "numba", "dlpack", "interface"),
        *(pytest.param(kind, marks=pytest.mark.real_gpu) for kind in ("torch", "jax")),
    ],
)
@pytest.mark.parametrize("edges", [0, 500, 50_000])
def test_results_stay_on_the_device(backend, kind, edges, cupy, random):
    keys = cases.SHAPES["int32"](random, edges)
    device_keys = on_device(kind, keys, cupy)
    result = degree_bucketing(cupy.asarray(-keys), device_keys, [-1, 0], backend=backend)
    assert reference.as_lists(result) == reference.degree_bucketing(-keys, keys, [-1, 0])
    library = type(device_keys) if kind in ("torch", "jax") else cupy.ndarray
    assert all(type(field) is library and field.__dlpack_device__()[0] == 2 for field in result)


@pytest.mark.real_gpu
@pytest.mark.parametrize("edges", [5_000, 500_000])
def test_torch_side_stream(edges, cupy, random):
    keys = cases.power_law(random, edges)
    source, stream = torch.tensor(keys, device="cuda"), torch.cuda.Stream()
    late = torch.zeros_like(source)
    degree_bucketing(None, late)  # Compiling would hide the delay below.
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)  # On any other stream, the keys would still be zero.
        late.copy_(source)
        result = reference.as_lists(degree_bucketing(None, late))
    assert result == reference.degree_bucketing(None, keys)


@pytest.mark.real_gpu
def test_torch_callers_use_torchs_allocator(cupy):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    keys = torch.arange(100_000, device="cuda")
    assert torch.equal(degree_bucketing(None, keys).nids, keys)
    assert pool.total_bytes() == before


def test_mixed_devices(cupy):
    with pytest.raises(ValueError, match="msg_ids is on cpu but vids is on cuda:0"):
        degree_bucketing(np.arange(3), cupy.arange(3))


def test_out_of_memory(cupy, memory_pool):
    keys, pool = cupy.asarray(np.arange(10**7)), memory_pool
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 10**7)
    try:
        with pytest.raises(MemoryError, match=r"needs at least [\d,]+ bytes"):
            degree_bucketing(None, keys)
    finally:
        pool.set_limit(0)


@pytest.mark.parametrize("shape", ["power law", "one hub", "degree one", "scattered"])
def test_many_tiles_in_each_block(shape, use_device, cupy, random):
    device = use_device(tuned_device(Tuning(single_kernel_limit=16384)))
    blocks = device.multiprocessors * device.tuning.blocks_per_multiprocessor
    keys = cases.SHAPES[shape](random, 3 * blocks * device.tuning.tile + 1)
    others = keys[::-1].copy()
    found = group_edge_by_node_degree(cupy.asarray(keys), cupy.asarray(others))
    expected = group_edge_by_node_degree(keys, others, backend="numpy")
    assert all(map(np.array_equal, map(cupy.asnumpy, found), expected))


def test_only_a_strided_array_is_copied(cupy):
    device, array = CupyDevice(), cupy.arange(6)
    assert device.adopt(array) is array
    assert device.adopt(array[::2]).strides == (array.itemsize,)


def test_a_graph_takes_its_rows_from_the_device(cupy):
    src, dst, features = cupy.asarray([0, 1]), cupy.asarray([1, 2]), cupy.asarray([0.5, 2])
    assert Graph(src, dst, edge_features=features).edge_features.tolist() == [0.5, 2]
