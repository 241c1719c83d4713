"""What torch and JAX do differently on a GPU. Most also run on the CPU, which checks the test."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from bucketing import Schedule, reducers

from ..devices import run_with_cuda
from .loops import assert_same_with_gradients, loop_reduce

ON_A_GPU = pytest.mark.real_gpu
PLACES = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=ON_A_GPU)])


def attend(x, scores, src, dst):
    schedule = Schedule(dst, 30)
    shares = schedule.group_apply(reducers.softmax, scores)
    return schedule.reduce(reducers.sum, x, gather=src, weights=shares) + schedule.reduce(
        reducers.median, x, gather=src
    )


def attend_by_loop(x, scores, src, dst):
    def of_one_node(mailbox):
        messages, shares = mailbox[..., 1:], mailbox[..., :1].softmax(1)
        return (shares * messages).sum(1) + messages.median(1).values

    return loop_reduce(of_one_node, torch.cat([scores[:, None], x[src]], 1), dst, 30)


def attention_inputs(random, place):
    x, scores = (
        torch.tensor(random.normal(size=shape), dtype=torch.float32, device=place).requires_grad_()
        for shape in ((30, 4), 120)
    )
    return x, scores, *torch.tensor(random.integers(30, size=(2, 120)), device=place)


@PLACES
@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_jax(place, transform, random):
    inputs = attention_inputs(random, "cpu")
    expected = attend_by_loop(*inputs)
    slopes = torch.autograd.grad(expected.square().sum(), inputs[:2])
    (device, *_) = jax.devices(place)
    arrays = [jax.device_put(tensor.detach().numpy(), device) for tensor in inputs]

    def loss(*arrays):
        out = attend(*arrays)
        return jnp.square(out).sum(), out

    with jax.default_device(device):
        gradients, out = transform(jax.grad(loss, (0, 1), has_aux=True))(*arrays)
    assert out.devices() == {device}
    for ours, theirs in zip((out, *gradients), (expected.detach(), *slopes), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4)


@PLACES
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile(place, mode, random):
    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, mode=mode)
    for _ in range(4):  # A CUDA graph is recorded in the second step, and replayed from the third.
        torch.compiler.cudagraph_mark_step_begin()
        inputs = attention_inputs(random, place)
        assert_same_with_gradients(compiled(*inputs), attend_by_loop(*inputs), inputs[:2])


@ON_A_GPU
def test_a_backward_pass_on_a_side_stream(random):
    inputs, upstream = attention_inputs(random, "cuda"), torch.randn(30, 4, device="cuda")
    expected = torch.autograd.grad(attend_by_loop(*inputs), inputs[:2], upstream)
    late = torch.zeros_like(upstream)
    torch.autograd.grad(attend(*inputs), inputs[:2], late)  # Compiling would hide the delay below.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        out = attend(*inputs)
        torch.cuda._sleep(200_000_000)  # On any other stream, the gradient would still be zero.
        found = torch.autograd.grad(out, inputs[:2], late.copy_(upstream))
    torch.cuda.synchronize()
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "make_ids",
    [
        pytest.param("cupy.asarray", marks=pytest.mark.gpu),
        pytest.param("torch.cuda.LongTensor", marks=ON_A_GPU),
    ],
)
def test_a_bad_id_is_a_device_assertion(make_ids, tmp_path):
    """In a process of its own, which cannot use CUDA afterwards."""
    (tmp_path / "bad_id.py").write_text(
        f"import bucketing, {make_ids.partition('.')[0]}\n"
        f"print(len(bucketing.Schedule({make_ids}([0, 2]), 3)), 'is good')\n"
        f"print(len(bucketing.Schedule({make_ids}([0, 3]), 3)), 'is bad')\n"
    )
    finished = run_with_cuda("bad_id", cwd=tmp_path)
    assert finished.returncode != 0
    assert "1 is good" in finished.stdout
    assert "is bad" not in finished.stdout
    assert "not below num_nodes" in finished.stdout + finished.stderr


@pytest.mark.parametrize(
    ("place", "nodes"), [("cpu", 100), pytest.param("cuda", 10**6, marks=ON_A_GPU)]
)
def test_more_than_two_billion_values(place, nodes):
    """It is one test, so that only one process at a time holds its 27 GB."""
    degree, features = 17, 128
    if place == "cuda" and torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("it needs 30 GB of free memory")
    schedule = Schedule(torch.arange(degree * nodes, device=place) % nodes, nodes)
    values = torch.rand(degree * nodes, features, device=place, requires_grad=True)
    mailboxes = values.detach().view(degree, nodes, features)
    for reducer, in_torch in (
        (reducers.sum, lambda part: part.sum(0)),
        (reducers.max, lambda part: part.amax(0)),
        (reducers.median, lambda part: part.median(0).values),
    ):
        out = schedule.reduce(reducer, values)
        expected = torch.cat([in_torch(part) for part in mailboxes.chunk(50, dim=1)])
        torch.testing.assert_close(out, expected)
        # Each result is linear in the messages that it uses, however ties are shared.
        (slopes,) = torch.autograd.grad(out.sum(), values)
        torch.testing.assert_close(slopes.view_as(mailboxes).mul_(mailboxes).sum(0), expected)
        del slopes
    del values, mailboxes, out, expected
    torch.cuda.empty_cache()
