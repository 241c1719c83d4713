"""The real `TorchDevice` on CPU tensors with the stand-in launching, and on a GPU."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only
from torch_geometric import EdgeIndex, Index

from bucketing import Schedule, reducers
from bucketing.arrays.torch_device import TorchDevice
from bucketing_kernels.cuda.target import CudaTarget

IDS = [1, 1, 0, 0, 1, 2, 2, 0, 3, 3]


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.stand_in),
        pytest.param("cuda", marks=pytest.mark.real_gpu),
    ]
)
def device(request):
    return request.getfixturevalue("host_torch_device") if request.param == "cpu" else TorchDevice()


class Wrapper(torch.Tensor):
    """A subclass without storage, which offers no way to what it wraps."""

    @staticmethod
    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=inner.device
        )
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        result = operation(*tree_map_only(cls, lambda own: own.inner, arguments), **keywords or {})
        return cls(result) if operation is torch.ops.aten.detach.default else result


KINDS = {
    "plain": lambda ids: ids,
    "int32": lambda ids: ids.int(),
    "strided": lambda ids: torch.stack([-ids, ids], 1)[:, 1],
    "offset": lambda ids: torch.stack([-ids, ids])[1],
    "negated view": lambda ids: torch._neg_view(-ids),
    "Index": Index,
    "a row of an EdgeIndex": lambda ids: EdgeIndex(torch.stack([ids * 0, ids]))[1],
    "another wrapper": Wrapper,
    "NumPy, reversed": lambda ids: np.array(IDS[::-1])[::-1],
}


def lay_out(device, index):
    index = device.adopt(index)
    with device.current():
        return CudaTarget(device).lay_out(index, 5)


def assert_is_right(layout):
    assert {type(array) for array in layout} == {torch.Tensor}
    assert layout.nodes.tolist() == [2, 3, 0, 1, -1]
    assert layout.starts.tolist() == [0, 2, 4, 7, 10, 10]
    assert layout.edges.tolist() == [5, 6, 8, 9, 2, 3, 7, 0, 1, 4]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_index(device, kind):
    assert_is_right(lay_out(device, KINDS[kind](torch.tensor(IDS, device=device.place))))


def test_an_index_is_not_copied(device):
    ids = torch.tensor(IDS, device=device.place)
    assert device.adopt(Index(ids)).data_ptr() == ids.data_ptr()


TRANSFORMS = {
    "grad": torch.func.grad,
    "grad of grad": lambda function: torch.func.grad(torch.func.grad(function)),
    "jvp": lambda function: lambda x: torch.func.jvp(function, (x,), (x,)),
    "vmap": lambda function: lambda x: torch.func.vmap(function)(x[None]),
    "functionalize": torch.func.functionalize,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("kind", ["plain", "strided", "Index", "NumPy, reversed"])
def test_under_torch_func(device, transform, kind):
    ids, layouts = torch.tensor(IDS, device=device.place), []
    outer = KINDS[kind](ids)

    def function(x):
        layouts.extend([lay_out(device, outer), lay_out(device, outer + 0)])
        return x * x

    TRANSFORMS[transform](function)(torch.tensor(1.0))
    for layout in layouts:
        assert_is_right(layout)


def test_a_change_through_a_view_under_functionalize(device):
    layouts = []

    def function(ids):
        ids[2:].add_(1)
        layouts.append(lay_out(device, ids))

    ids = torch.tensor(IDS, device=device.place)
    ids[2:] -= 1
    torch.func.functionalize(function)(ids)
    assert_is_right(layouts[0])


def test_a_batched_index_is_refused(device):
    with pytest.raises(TypeError, match="vmap has batched"):
        torch.func.vmap(device.adopt)(torch.tensor([IDS, IDS], device=device.place))


def test_no_kernel_gets_a_null_address(device):
    with pytest.raises(TypeError, match="Index that has no storage"), device.current():
        CudaTarget(device).lay_out(Index(torch.tensor(IDS, device=device.place)), 5)


@pytest.mark.real_gpu
@pytest.mark.parametrize("edges", [1000, 100_000, 3_000_000])
def test_a_layout_in_a_cuda_graph(edges, random):
    device, graph = TorchDevice(), torch.cuda.CUDAGraph()
    index = torch.zeros(edges, dtype=torch.int64, device="cuda")
    lay_out(device, index)  # Compiles.
    with torch.cuda.graph(graph):
        layout = lay_out(device, index)
    for _ in range(2):
        ids = random.integers(5, size=edges)
        index.copy_(torch.from_numpy(ids))
        graph.replay()
        assert np.array_equal(layout.edges.cpu(), np.lexsort((ids, np.bincount(ids)[ids])))


@pytest.mark.real_gpu
def test_reducers_in_a_cuda_graph():
    graph, schedule = torch.cuda.CUDAGraph(), Schedule(torch.arange(50_000, device="cuda") % 5, 5)
    values = torch.zeros(50_000, 8, device="cuda")

    def reduce():
        return schedule.reduce([reducers.max, reducers.median], values)

    reduce()  # Compiles.
    with torch.cuda.graph(graph):
        largest, median = reduce()
    for _ in range(2):
        mailboxes = values.normal_().view(-1, 5, 8)
        graph.replay()
        assert torch.equal(largest, mailboxes.amax(0))
        assert torch.equal(median, mailboxes.median(0).values)
