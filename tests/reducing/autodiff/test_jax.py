from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from bucketing import Schedule, read_graph, reducer, reducers
from bucketing.reducing.autodiff import jax_binding
from bucketing.reducing.kernel_calls import LAY_OUT

from ... import stand_in
from ..reducer_cases import TWINS
from .test_torch import attend, attend_in_loops


def test_minibatches_of_one_padded_size_compile_once(random):
    traces = []

    @jax.jit
    @jax.value_and_grad
    def step(both, src, dst):
        traces.append(dst)
        return attend(*both, src, dst)[:-1].sum()

    for edges in (40, 55, 64):
        src, dst = random.integers(11, size=(2, 64))
        dst[edges:] = 11  # The spare node.
        x, w = (torch.randn(*size, requires_grad=True) for size in ((12, 3, 5), (64, 3)))
        expected = attend_in_loops(x, w[:edges], src[:edges], torch.tensor(dst[:edges])).sum()
        loss, gradients = step((x.detach().numpy(), w.detach().numpy()), src, dst)
        np.testing.assert_allclose(loss, expected.item(), atol=1e-4)
        for ours, theirs in zip(gradients, torch.autograd.grad(expected, [x, w]), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert len(traces) == 1


@pytest.mark.parametrize("fn", [reducers.sum, TWINS["decayed"][0]])
@pytest.mark.parametrize("keeps_gather", [False, True])
def test_a_traced_id_out_of_range_gives_nan(fn, keeps_gather):
    @jax.jit
    def run(src, dst):
        if keeps_gather:
            return Schedule(dst, 2).with_gather(src, 2).reduce(fn, jnp.ones(2))
        return Schedule(dst, 2).reduce(fn, jnp.ones(2), gather=src)

    good = jnp.array([0, 1])
    assert run(good, good).tolist() == [1, 1]
    for bad in (jnp.array([0, 2]), jnp.array([-1, 1])):
        assert np.isnan([run(bad, good), run(good, bad)]).all()


def test_what_a_trace_cannot_do():
    index = jnp.array([0, 1])
    with pytest.raises(TypeError, match="give num_nodes"):
        jax.jit(lambda index: Schedule(index).num_nodes)(index)
    with pytest.raises(TypeError, match="the index is traced"):
        jax.jit(lambda index: Schedule(index, 2).reduce(lambda m: m[:, 0], index))(index)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda x: Schedule(index).reduce(reducers.sum, x), [jnp.ones(2)], [jnp.ones(2)])


def test_vmap_and_a_schedule_that_leaves_jit():
    indexes, x = jnp.array([[0, 0, 1], [1, 1, 1]]), jnp.array([1.0, 2, 4])
    assert jax.vmap(lambda own: Schedule(own, 2).reduce(reducers.sum, x))(indexes).tolist() == [
        [3, 4],
        [0, 7],
    ]
    schedule = jax.jit(lambda index: Schedule(index, 2))(indexes[0])
    assert schedule.reduce(reducers.sum, x).tolist() == [3, 4]
    assert schedule.reduce(lambda m: m.sum(1), x).tolist() == [3, 4]


@pytest.mark.parametrize("fn", [reducers.median, TWINS["decayed"][0], lambda m, _: m.sum(1)])
def test_too_few_rows_under_jit(fn):
    schedule = Schedule([0, 0, 0, 0, 1, 1, 1, 1]).padded(power_of_two=True)
    assert np.isnan(jax.jit(lambda own, x: own.reduce(fn, x))(schedule, jnp.ones(5))[1])


def test_leaves_that_were_changed_reach_no_kernel():
    changed = jax.tree.map(lambda ids: ids + 10**6, Schedule([0, 0, 1]))
    assert np.isnan(jax.jit(lambda own: own.reduce(reducers.sum, jnp.ones(3)))(changed)).all()
    with pytest.raises(IndexError):
        changed.reduce(reducers.sum, np.ones(3))


def test_a_capacity_gives_one_shape(random):
    def sample():
        nodes, edges = random.integers(400, 500), random.integers(2500, 3000)
        dst = (nodes * random.random(edges) ** 1.5).astype(int)
        return Schedule(dst, nodes), dst

    capacity, traces = Schedule.capacity_of(sample()[0] for _ in range(10)), []

    @jax.jit
    def count(schedule, ones):
        traces.append(schedule)
        return schedule.reduce([lambda m, lengths: m.sum(1), reducers.sum], ones)

    for _ in range(30):
        exact, dst = sample()
        schedule = exact.padded(capacity=capacity)
        for out in count(schedule, jnp.ones(schedule.edge_capacity)):
            assert out.tolist() == np.bincount(dst, minlength=schedule.num_nodes).tolist()
    assert len(traces) == 1
    for index, message in (
        ([0] * 999, "999 messages for one node"),
        ([0] * 9999, "9,999 edges"),
        ([9999], "10,000 nodes"),
        (np.arange(400), "400 nodes in the bucket of degree 1"),
    ):
        with pytest.raises(ValueError, match=f"has {message}, but the capacity"):
            Schedule(index).padded(capacity=capacity)


def test_a_hundred_minibatches_of_pubmed_have_one_shape(data, random):
    path = data / "edges" / "Pubmed-Diabetes.DIRECTED.cites.tab.gz"
    graph = read_graph(path, source=1, target=3).undirected()
    (src, dst), shapes = graph.positions(), set()
    degrees = np.bincount(dst)

    def minibatch():
        nodes, schedules = np.sort(random.choice(len(graph.nodes), 256, replace=False)), []
        for fan_out in (25, 10):
            is_drawn = np.isin(dst, nodes) & (random.random(len(dst)) * degrees[dst] < fan_out)
            schedules.append(Schedule(np.searchsorted(nodes, dst[is_drawn]), len(nodes)))
            nodes = np.union1d(nodes, src[is_drawn])
        return schedules

    capacities = list(
        map(Schedule.capacity_of, zip(*(minibatch() for _ in range(20)), strict=True))
    )
    for _ in range(100):
        padded = [
            own.padded(capacity=room) for own, room in zip(minibatch(), capacities, strict=True)
        ]
        leaves, structure = jax.tree.flatten(padded)
        shapes.add((structure, *(leaf.shape for leaf in leaves)))
    assert len(shapes) == 1


@pytest.mark.parametrize("fn", [reducers.sum, TWINS["decayed"][0]])
def test_an_eager_callback_compiles_once_for_each_fill(fn, monkeypatch, caplog):
    schedule, values = Schedule(jnp.array([1, 1]), 2), jnp.ones(2)
    monkeypatch.setattr(jax_binding, "is_on_cuda", lambda array: True)  # Calls back, as on a GPU.
    for fill in ("nan", "0.0", "-0.0"):
        schedule.reduce(fn, values, fill=float(fill))
        caplog.clear()
        with jax.log_compiles():
            out = schedule.reduce(fn, values, fill=float(fill))
        assert "Compiling" not in caplog.text
        assert str(np.asarray(out)[0]) == fill
    with jax.log_compiles():
        schedule.reduce(fn, values, fill=1234.5)
    assert "Compiling" in caplog.text


@pytest.mark.stand_in
def test_the_callback_for_a_gpu_works_on_xlas_buffers_and_stream(cupy):
    class Buffer:
        def __init__(self, array):
            self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": None}
            self.__dlpack_device__ = array.__dlpack_device__

    ids, stream = cupy.asarray([2, 0, 2]), cupy.cuda.Stream()
    outputs = [cupy.empty(*spec) for spec in LAY_OUT.specs([ids], 3)]
    stand_in.take_log()
    callback = jax_binding._Callback(LAY_OUT, (3,))
    callback(SimpleNamespace(stream=stream.ptr), list(map(Buffer, outputs)), Buffer(ids))
    used = {(event.kind, event.stream) for event in stand_in.take_log()}
    assert used == {("allocation", 0), ("launch", stream.ptr), ("copy", stream.ptr)}
    assert [output.tolist() for output in outputs] == [[0, 2, -1], [0, 1, 3, 3], [1, 0, 2]]


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_a_captured_value_must_not_change_before_the_backward_pass(transform):
    @reducer
    def scaled(messages):
        return scale * messages[0]

    @scaled.gradient
    def _(messages, slopes):
        slopes[0] = scale

    run, ones = transform(lambda x: Schedule([0], 1).reduce(scaled, x)), jnp.ones(1)
    for scale in (2.0, 3.0):
        out, pull_back = jax.vjp(run, ones)
        assert (out.item(), pull_back(ones)[0].item()) == (scale, scale)
    scale = 4.0
    with pytest.raises((RuntimeError, ValueError), match="scaled reads has changed"):
        pull_back(ones)[0].block_until_ready()


@pytest.mark.parametrize(("name", "is_kept"), [("sum", False), ("max", False), ("std", True)])
def test_messages_are_kept_only_if_the_gradient_reads_them(name, is_kept):
    schedule, messages = Schedule(jnp.arange(100) % 3, 3), jnp.ones((100, 16))
    _, pull_back = jax.vjp(lambda x: schedule.reduce(getattr(reducers, name), x), messages)
    assert any(leaf.size >= messages.size for leaf in jax.tree.leaves(pull_back)) == is_kept
