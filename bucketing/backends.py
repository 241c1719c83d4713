"""Choose a backend, and bring the arrays to where it works."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from bucketing_kernels import numpy_backend
from bucketing_kernels.cuda.device import CupyDevice, Device
from bucketing_kernels.jit.openmp import Team
from bucketing_kernels.jit.threads import lent_team
from bucketing_kernels.ordering import Edges, Ids, Ordering
from bucketing_kernels.reducers.contract import Target

from .arrays.for_kernels import for_host_kernels, has_rows_apart, with_bfloat16
from .arrays.imported import imported
from .arrays.libraries import HOST, gpu_of, is_torch, restore, to_host
from .arrays.protocols import Array

Result = TypeVar("Result")
Backend: TypeAlias = Literal["auto", "cuda", "numba", "numpy"]
BACKENDS: tuple[Backend, ...] = get_args(Backend)
NUMBA_LOAD_SECONDS = 0.4
KERNEL_LOAD_SECONDS = 0.002


def check_backend(backend: Backend) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, got {backend!r}")


def run_on_target(
    work: Callable[..., list[Array]],
    arrays: Sequence[Array | None],
    settings: Sequence[object],
    backend: Backend = "auto",
    takes_views: bool = False,
) -> list[Array]:
    """`work(target, arrays, *settings)`, on the target of the arrays unless `backend` names one.

    The arrays are NumPy's, CuPy's or torch's, and the results are beside the first. They are
    made contiguous, unless `work` `takes_views` and their rows lie apart.
    """
    like = arrays[0]
    gpu = gpu_of(like)
    if backend == "auto":
        backend = host_backend() if gpu is None else "cuda"
    if backend != "cuda":
        target, views = _host_target(backend), for_host_kernels(arrays, takes_views)
        results = restore(on_threads_of(like, work, target, views, *settings), like)
        return with_bfloat16(results, arrays)

    device = open_device(like, gpu)
    adopted = [
        None if array is None else device.adopt(array, takes_views and has_rows_apart(array))
        for array in arrays
    ]
    with device.current():
        results = work(_cuda_target()(device), adopted, *settings)
        results = restore(list(map(to_host, results)), like) if gpu is None else results
        return with_bfloat16(results, arrays)


@functools.cache
def _cuda_target() -> Callable[[Device], Target[Any]]:
    from bucketing_kernels.cuda.target import CudaTarget

    return CudaTarget


def on_threads_of(like: object, work: Callable[..., Result], *arguments: object) -> Result:
    """`work(*arguments)`, with CPU kernels on torch's own threads if `like` is a tensor."""
    if not is_torch(like):
        return work(*arguments)
    before = lent_team.get()
    try:
        lent_team.set(_torchs_team())
        return work(*arguments)
    finally:
        lent_team.set(before)


@functools.cache
def _torchs_team() -> Team | None:
    torch = imported.torch
    try:
        return Team(torch._C.__file__, torch.get_num_threads)
    except AttributeError:  # This build has no OpenMP, an old one, or does not show it.
        return None


@functools.cache
def _host_target(backend: Backend) -> Target[Any]:
    if backend == "numpy":
        from bucketing_kernels.reducers.numpy_target import NumpyTarget

        return NumpyTarget()
    _numba_backend()  # Says what to install.
    from bucketing_kernels.reducers.threaded.cpu_target import CpuTarget

    return CpuTarget()


def run_backend(backend: Backend, edges: Edges[Any], device: str) -> Ordering[Any]:
    """Order `edges`, which live on `device`. The results are on the host, or on that GPU."""
    check_backend(backend)
    gpu = int(device.removeprefix("cuda:")) if device.startswith("cuda:") else None
    if backend == "auto":
        backend = host_backend() if gpu is None else "cuda"
    if backend == "cuda":
        return _run_on_gpu(edges, gpu)
    order_edges = numpy_backend.order_edges if backend == "numpy" else _numba_backend()
    return order_edges(edges if device == HOST else _move(edges, to_host))


@functools.cache
def host_backend() -> Backend:
    """What "auto" means for host arrays."""
    try:
        _numba_backend()
    except ImportError:
        return "numpy"
    return "numba"


def numba_repays(seconds_saved: float) -> bool:
    """Whether a step that NumPy or Arrow can do too is worth loading a kernel for."""
    cost = (
        KERNEL_LOAD_SECONDS
        if "bucketing_kernels.jit.compiling" in sys.modules
        else NUMBA_LOAD_SECONDS
    )
    return seconds_saved >= cost and host_backend() == "numba"


@functools.cache
def _numba_backend() -> Callable[[Edges[Ids]], Ordering[Ids]]:
    try:
        from bucketing_kernels.cpu.scheduler import order_edges
    except ImportError as error:
        raise ImportError(f"the numba backend needs Numba: pip install numba ({error})") from error
    return order_edges


def open_device(keys: object, gpu: int | None) -> Device:
    """The device that runs the CUDA backend for these keys; the current one for host arrays."""
    if is_torch(keys):
        from .arrays.torch_device import TorchDevice

        return TorchDevice(gpu)
    return CupyDevice(gpu)


def _run_on_gpu(edges: Edges[Any], gpu: int | None) -> Ordering[Any]:
    from bucketing_kernels.cuda.pipeline import order_edges

    device = open_device(edges.keys, gpu)
    edges = _move(edges, device.adopt)
    with device.current():
        *arrays, columns = ordering = order_edges(edges, device)
        if gpu is None:
            degrees, nodes, node_counts, edge_counts = map(to_host, arrays)
            return Ordering(degrees, nodes, node_counts, edge_counts, tuple(map(to_host, columns)))
    return ordering


def _move(edges: Edges[Any], move: Callable[[Any], object]) -> Edges[Any]:
    keys, listed, *payloads = (
        None if array is None else move(array)
        for array in (edges.keys, edges.listed, *edges.payloads)
    )
    return Edges(keys, tuple(payloads), listed, edges.dtype, edges.with_keys)
