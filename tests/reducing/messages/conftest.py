import pytest

from bucketing import backends
from bucketing.reducing import kernel_calls
from bucketing_kernels.reducers.contract import Call
from bucketing_kernels.reducers.threaded import sharing

from ...kernels.reducers.running import share_small_kernels


@pytest.fixture(
    params=[
        "numba",
        "numpy",
        pytest.param("cuda", marks=pytest.mark.stand_in),
        pytest.param("a real GPU", marks=pytest.mark.real_gpu),
    ]
)
def target(request, monkeypatch, threads):
    """Sends calls on CPU tensors to one target."""
    if request.param == "cuda":
        monkeypatch.setattr(backends, "gpu_of", lambda array: 0)
        request.getfixturevalue("use_device")(request.getfixturevalue("host_torch_device"))
    elif request.param == "a real GPU":
        monkeypatch.setattr(backends, "host_backend", lambda: "cuda")
    else:
        monkeypatch.setattr(backends, "host_backend", lambda: request.param)
        monkeypatch.setattr(sharing, "MIN_SHARE_VALUES", 2000)
        share_small_kernels(monkeypatch)
        threads(3)
    return request.param


@pytest.fixture
def built(monkeypatch):
    """The inner shape of every array with a row for each edge that a kernel writes."""
    shapes = []

    def make_call(*fields):
        call = Call(*fields)
        if call.rows > 1:  # A parameter's gradient has one node, whose edges are the nodes.
            outputs = [output for output in call.program.outputs if output.place == "edge"]
            shapes.extend(output.inner_shape(call.shape) for output in outputs)
        return call

    monkeypatch.setattr(kernel_calls, "Call", make_call)
    return shapes
