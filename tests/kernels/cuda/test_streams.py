"""Which stream does the work, and what happens while it captures a CUDA graph."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import bucketing
from bucketing import Schedule, backends, degree_bucketing, reducers

from ... import stand_in


@bucketing.reducer
def last(messages):
    return messages[-1]


def work_on(ids, values):
    """Each way to a launch: in one block, cooperative, in stages, and through numba-cuda."""
    for edges in (100, 500, len(ids)):
        schedule = Schedule(ids[:edges], 50)
    degree_bucketing(None, ids)
    return schedule.reduce([reducers.sum, last], values)


def used_streams():
    return {event.stream for event in stand_in.take_log() if event.kind != "allocation"}


@pytest.fixture
def tensors(use_device, host_torch_device, monkeypatch, random):
    """Ids and values that pass for CUDA tensors."""
    monkeypatch.setattr(backends, "gpu_of", lambda array: 0)
    use_device(host_torch_device)
    return torch.tensor(random.integers(50, size=1000)), torch.ones(1000, 2)


@contextlib.contextmanager
def capturing(stream):
    stream.begin_capture()
    try:
        yield
    finally:
        stream.end_capture()


@pytest.mark.stand_in
def test_cupy_arrays_use_cupys_stream(cupy, random):
    ids, values = cupy.asarray(random.integers(50, size=20_000)), cupy.ones((20_000, 2))
    stand_in.take_log()
    with cupy.cuda.Stream() as stream:
        work_on(ids, values)
    assert used_streams() == {stream.ptr}


@pytest.mark.stand_in
def test_tensors_use_torchs_stream(tensors, host_torch_device, cupy):
    with cupy.cuda.Stream() as cupys_stream:
        sums, _ = work_on(*tensors)
        assert cupy.cuda.get_current_stream() == cupys_stream
    assert used_streams() == {host_torch_device.torch_stream.ptr}
    assert torch.equal(sums[:, 0].long(), tensors[0].bincount())


@pytest.mark.stand_in
def test_torchs_default_stream_is_the_legacy_one(tensors, host_torch_device, cupy):
    host_torch_device.torch_stream = SimpleNamespace(ptr=0)
    work_on(*tensors)
    assert used_streams() == {cupy.cuda.runtime.streamLegacy}


@pytest.mark.stand_in
def test_a_thread_that_has_not_used_cuda(tensors):
    """Such as the one that runs torch's backward pass."""
    expected = work_on(*tensors)
    with ThreadPoolExecutor(1) as executor:
        torch.testing.assert_close(executor.submit(work_on, *tensors).result(), expected)


@pytest.mark.stand_in
def test_tensors_may_be_captured(tensors, host_torch_device):
    ids, values = tensors
    with capturing(host_torch_device.torch_stream):
        sums = Schedule(ids, 50).reduce(reducers.sum, values)
    assert torch.equal(sums[:, 0].long(), ids.bincount())


CALLS = {
    "degree_bucketing": lambda given: degree_bucketing(None, given.ids),
    "Schedule": lambda given: Schedule(given.ids, 3),
    "strided ids": lambda given: Schedule(given.ids[::2], 3),
    "from_ptr": lambda given: Schedule.from_ptr(given.ptr, 4),
    "with_gather": lambda given: given.schedule.with_gather(given.ids, 4),
    "a reducer": lambda given: given.schedule.reduce(reducers.sum, given.values),
    "a gather": lambda given: given.schedule.reduce(
        reducers.max, given.values, gather=given.ids[::-1]
    ),
    "a gathering schedule": lambda given: given.gathering.reduce(
        reducers.sum, given.values, weights=given.values
    ),
    "softmax": lambda given: given.schedule.group_apply(reducers.softmax, given.values),
    "a function": lambda given: given.schedule.reduce(lambda box: box.sum(1), given.values),
    "a mailbox": lambda given: reducers.median(given.values[None]),
    "propagate": lambda given: bucketing.propagate(
        given.levels, reducers.sum, lambda data, total: data + total, given.values
    ),
    "iterating": lambda given: list(given.schedule),
    "padded": lambda given: given.schedule.padded(),
}


@pytest.mark.gpu
@pytest.mark.parametrize("call", CALLS)
def test_cupy_arrays_are_not_captured(call, cupy, memory_pool):
    ids, ptr, values = map(cupy.asarray, ([2, 0, 2, 2], [0, 1, 4], np.ones(4)))
    schedule = Schedule(ids, 3)
    given = SimpleNamespace(
        ids=ids, ptr=ptr, values=values, schedule=schedule, gathering=schedule.with_gather(ids, 4)
    )
    given.levels = bucketing.LevelSchedule(bucketing.Graph([], [], 4))
    CALLS[call](given)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        before = memory_pool.total_bytes()
        with capturing(stream), pytest.raises(RuntimeError, match=r"cannot be captured.*outside"):
            CALLS[call](given)
        assert memory_pool.total_bytes() == before  # A new stream has no blocks to reuse.
        assert schedule.reduce(reducers.sum, values).tolist() == [1, 0, 3]
