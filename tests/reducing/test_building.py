"""Building, moving and storing a schedule, and arrays that change afterwards."""

import copy
import io
import pickle

import jax
import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import bucketing
from bucketing import Schedule, degree_bucketing, reducers
from bucketing.pyg import BucketAggregation

from .loops import host
from .test_schedule import FORMS


def buckets_of(schedule):
    return [(own.degree, own.nodes.tolist(), own.edges.tolist()) for own in schedule]


def test_every_backend_builds_the_same(backend, graph):
    _, nids, _, mids, _ = degree_bucketing(None, graph[1], backend="numpy")
    schedule = Schedule(graph[1], 30, backend=backend)
    assert np.concatenate([own.nodes for own in schedule]).tolist() == nids.tolist()
    assert np.concatenate([own.edges.ravel() for own in schedule]).tolist() == mids.tolist()
    with pytest.raises(IndexError, match=r"index\[1\] is 5"):
        Schedule([0, 5], 3, backend=backend)


def test_memory_follows_the_edges():
    assert buckets_of(Schedule([2**50, 7, 2**50], 2**60)) == [
        (1, [7], [[1]]),
        (2, [2**50], [[0, 2]]),
    ]


def test_from_ptr(array):
    schedule = Schedule.from_ptr(array([0, 0, 3, 4, 4]))
    assert (schedule.num_nodes, buckets_of(schedule)) == (
        4,
        [(1, [2], [[3]]), (3, [1], [[0, 1, 2]])],
    )
    assert schedule.reduce(reducers.sum, array([1.0, 2, 4, 8])).tolist() == [0, 7, 8, 0]


@pytest.mark.parametrize(
    ("ptr", "message"), [([0, 3, 2], r"falls at ptr\[2\]"), ([1, 2], "from 1 to 2"), ([], "empty")]
)
def test_bad_offsets(ptr, message):
    with pytest.raises(ValueError, match=message):
        Schedule.from_ptr(ptr)


def test_from_saved_buckets(array, graph, tmp_path):
    buckets = degree_bucketing(None, array(graph[1]), array(np.arange(30)))
    bucketing.save_schedule(buckets, tmp_path / "a.npz")
    for each in (buckets, bucketing.load_schedule(tmp_path / "a.npz")):
        schedule = Schedule.from_buckets(each)
        assert (schedule.num_nodes, buckets_of(schedule)) == (30, buckets_of(Schedule(graph[1])))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mids": [0, 0, 1]}, "each once"),
        ({"mids": [0, 1, 3]}, "numbered 0 to 2"),
        ({"nids": [-4, 1]}, "node -4"),
        ({"degrees": [1, 2**62]}, "do not match"),
    ],
)
def test_buckets_that_no_index_gives(change, message):
    with pytest.raises(ValueError, match=message):
        Schedule.from_buckets(degree_bucketing(None, [1, 0, 1])._replace(**change))


@pytest.mark.parametrize("form", FORMS)
def test_nothing_that_a_caller_holds_is_read_later(form):
    index, src = np.array([0, 0, 1]), np.array([0, 1, 1])
    schedule = FORMS[form](index, 2).with_gather(src)
    held = [index, src, *(ids for bucket in schedule for ids in bucket[1:])]
    for ids in held + jax.tree.leaves(schedule) + [schedule.__getstate__()["index"]]:
        ids += 10**8
    for fn in (reducers.sum, lambda mailbox, *_: mailbox.sum(1)):
        assert schedule.reduce(fn, np.array([1.0, 2.0])).tolist() == [3, 2]


@pytest.mark.parametrize("fn", [reducers.topk_sum(5), lambda mailbox: mailbox.sum(1)])
def test_a_gather_that_changes_before_backward(fn):
    x, src = torch.ones(4, requires_grad=True), torch.tensor([0, 1, 1])
    out = Schedule([0, 0, 1]).reduce(fn, x, gather=src)
    src.numpy()[:] = 3, 3, 10**9  # Behind torch's back.
    out.sum().backward()
    assert x.grad.tolist() == [1, 2, 0, 0]


def test_arrays_of_two_lengths_under_one_gather():
    values = (torch.tensor([1.0, 10, 100]), torch.tensor([1.0, 2, 3, 4]))
    with pytest.raises(ValueError, match=r"values\[1\] has 4 rows.*weights= or edge_data="):
        Schedule([0, 0, 1, 1]).reduce(reducers.sum, values, gather=torch.tensor([2, 2, 1, 0]))


@pytest.mark.parametrize("form", FORMS)
def test_a_pickle_holds_public_names_and_is_checked(form, array, graph):
    src, dst = map(array, graph)
    schedule, x = FORMS[form](dst, 30).with_gather(src), array(np.arange(30.0))
    again = pickle.loads(pickle.dumps(schedule))
    assert (buckets_of(again), again.edge_capacity) == (
        buckets_of(schedule),
        schedule.edge_capacity,
    )
    assert again.reduce(reducers.sum, x).tolist() == np.bincount(graph[1], graph[0], 30).tolist()
    assert pickle.dumps(schedule).count(b"bucketing") == 1
    with pytest.raises(IndexError, match="num_nodes, which is 2"):
        again.__setstate__(schedule.__getstate__() | {"num_nodes": 2})


def test_default_torch_load_opens_a_schedule(graph):
    schedule, file = Schedule(torch.tensor(graph[1]), 30).padded(), io.BytesIO()
    torch.save({"schedule": schedule}, file)
    assert buckets_of(torch.load(io.BytesIO(file.getvalue()))["schedule"]) == buckets_of(schedule)


@pytest.mark.parametrize("place", ["meta", pytest.param("cuda", marks=pytest.mark.real_gpu)])
def test_a_schedule_follows_its_model_and_its_data(place):
    schedule, x = Schedule(np.array([0, 0, 1])), torch.ones(3, 2, device=place)
    model = torch.nn.ModuleList([BucketAggregation(reducers.sum, schedule)])
    assert copy.deepcopy(model).double()[0].schedule is schedule
    for moved in (model.to(place)[0].schedule, Data(schedule=schedule).to(place).schedule):
        assert next(iter(moved)).edges.device.type == place
        assert moved.reduce(reducers.sum, x).device == x.device


def test_pinning_reaches_every_array(monkeypatch):
    pinned = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda ids: pinned.append(ids.tolist()) or ids)
    schedule = Data(schedule=Schedule([1, 1, 0])).pin_memory().schedule
    assert pinned == [[0, 1], [0, 1, 3], [2, 0, 1]]
    assert host(schedule.reduce(reducers.sum, torch.ones(3))).tolist() == [1, 2]
