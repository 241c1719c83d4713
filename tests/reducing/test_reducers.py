import copy
import math
import pickle
import traceback
from types import ModuleType

import jax
import numba
import numpy as np
import pytest
import scipy.stats
import torch

from bucketing import Schedule, reducer, reducers
from bucketing.dgl import TensorGraph
from bucketing.pyg import BucketAggregation
from bucketing_kernels.reducers.threaded import user_loops as threaded_loops

from .loops import assert_same_with_gradients, host, loop_reduce
from .reducer_cases import TWINS, awkward_values, check_against_torch, past_the_end, spread
from .test_schedule import FORMS


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
def device(request):
    return request.param


def test_the_lower_median_between_isolated_nodes(array):
    assert Schedule(array([1, 1]), 3).reduce(reducers.median, array([3.0, 7.0])).tolist() == [
        0,
        3,
        0,
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_users_reducer(array, dtype, graph, random):
    (src, dst), x = graph, random.integers(99, size=(30, 2, 3)).astype(dtype)
    expected = loop_reduce(lambda m: m.amax(1) - m.amin(1), torch.tensor(x[src]), dst, 30).numpy()
    schedule, values = Schedule(array(dst), 30), array(x)
    out = schedule.reduce(spread, {"x": values}, gather=array(src))["x"]
    assert out.dtype == values.dtype
    np.testing.assert_array_equal(host(out), expected)
    np.testing.assert_array_equal(
        host(schedule.reduce(spread, array(x[src])[:, 1])), expected[:, 1]
    )
    np.testing.assert_array_equal(
        host(schedule.reduce(lambda m: spread(m), array(x[src]))), expected
    )


@pytest.mark.parametrize("name", TWINS)
def test_values_and_gradients_match_torch_on_ties_and_nan(name, device, graph, random):
    src, dst = (torch.tensor(ids, device=device) for ids in graph)
    for build in FORMS.values():
        check_against_torch(
            name, build, awkward_values(random, (30, 2, 3), name).to(device), src, dst
        )


@pytest.mark.parametrize("features", [1, 8, 19, 5000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_number_of_features(features, dtype, random):
    dst = torch.tensor(40 * random.random(300) ** 3).long()
    src = torch.tensor(random.permutation(300))
    x = torch.tensor(random.permutation(300 * features).reshape(300, -1), dtype=dtype)
    for schedule in (Schedule(dst, 40), Schedule(dst, 40).padded(power_of_two=True)):
        expected = loop_reduce(lambda m: m.median(1).values, x.requires_grad_()[src], dst, 40)
        assert_same_with_gradients(schedule.reduce(reducers.median, x, gather=src), expected, x)


def test_against_topk_and_scipy(random):
    mailbox = random.normal(size=(5, 40))
    mailbox[0, 3], mailbox[1, :2] = np.nan, np.inf
    expected = torch.tensor(mailbox).topk(7).values.sum(1)
    np.testing.assert_allclose(reducers.topk_sum(7)(mailbox), expected)
    expected = scipy.stats.trim_mean(mailbox[1:], 0.1, axis=1)
    np.testing.assert_allclose(reducers.trimmed_mean(0.1)(mailbox[1:]), expected)


def test_a_hub_of_a_million_messages(device, random):
    values = np.column_stack([random.normal(size=10**6 + 1), np.arange(10**6 + 1)])
    schedule = Schedule(torch.zeros(len(values), dtype=torch.long, device=device))
    out = schedule.reduce(reducers.median, torch.tensor(values, device=device))
    assert out.tolist() == [np.median(values, axis=0).tolist()]


def test_in_pyg_and_dgl_and_pickles(graph):
    (src, dst), x = map(torch.tensor, graph), torch.randn(30, 2, dtype=torch.float64)
    expected = loop_reduce(TWINS["quantile"][1], x[src], dst, 30)
    aggregation = pickle.loads(pickle.dumps(copy.deepcopy(BucketAggregation(TWINS["quantile"][0]))))
    torch.testing.assert_close(aggregation(x[src], dst, dim_size=30), expected)
    padded = Schedule(dst, 30).padded(1)
    torch.testing.assert_close(padded.reduce(lambda *both: aggregation.fn(*both), x[src]), expected)
    tensors = TensorGraph(src, dst, 30)
    tensors.ndata["h"] = x
    tensors.update_all(lambda e: {"m": e.src["h"]}, lambda n: {"h": aggregation.fn(n.mailbox["m"])})
    torch.testing.assert_close(tensors.ndata["h"], expected)


def test_under_jax_transformations(graph, random):
    (src, dst), x = graph, random.normal(size=(30, 2)).astype(np.float32)
    tensor = torch.tensor(x, requires_grad=True)
    loop_reduce(TWINS["median"][1], tensor[src], dst, 30).sum().backward()

    def loss(x, schedule, src):
        return schedule.reduce(reducers.median, x, gather=src).sum()

    assert jax.jit(jax.grad(loss))(x, Schedule(dst, 30), src).tolist() == tensor.grad.tolist()
    with pytest.raises(TypeError, match="spread has no gradient"):
        jax.grad(lambda x: spread(x).sum())(x)


def test_without_edges():
    x = torch.ones(3, 2, requires_grad=True)
    out = Schedule([], 3).reduce(reducers.median, x, gather=[], fill=4)
    out.sum().backward()
    assert (out.tolist(), x.grad.tolist()) == ([[4, 4]] * 3, [[0, 0]] * 3)


def test_nothing_is_detached_silently():
    x = torch.ones(1, 2, requires_grad=True)
    with pytest.raises(TypeError, match=r"spread has no gradient.*@spread\.gradient"):
        spread(x)
    with pytest.raises(TypeError, match="no second derivative"):
        torch.autograd.grad(TWINS["decayed"][0](x).sum(), x, create_graph=True)
    with torch.no_grad():
        assert spread(x).tolist() == [0]
    with pytest.raises(TypeError, match="floating-point values, got int64"):
        spread(x.long())


@reducer
def picky(messages):
    if messages[0] < 0:
        raise ValueError("negative")
    return messages[0]


@pytest.mark.parametrize(
    ("function", "error", "line", "node"),
    [
        (past_the_end, IndexError, "return messages[777]", 2),
        (picky, ValueError, "raise ValueError", 5),
    ],
)
def test_a_fault_points_at_the_users_line(function, error, line, node, device):
    index = torch.tensor([5, 2] + [5] * 800, device=device)
    with pytest.raises(error, match=f"feature 0 of node {node},") as caught:
        Schedule(index).reduce(function, 3.0 - index)
    assert traceback.extract_tb(caught.tb)[-1].line.startswith(line)


def test_a_changed_outer_value_is_seen():
    scale, weights = 2.0, np.ones(1)

    def scaled(value):
        return scale * value

    first = reducer(lambda messages: scaled(messages[0]) * weights[0])
    results = [first(np.ones((1, 1))).item()]
    scale = 3.0
    results.append(first(np.ones((1, 1))).item())
    weights[0] = 5
    assert [*results, first(np.ones((1, 1))).item()] == [2, 3, 15]


def test_a_changed_setting_of_a_module_is_seen():
    config = ModuleType("config")
    scaled, results = reducer(lambda messages: config.RATE * messages[0]), []
    for config.RATE in (2.0, 3.0):
        results.append(scaled(np.ones((1, 1))).item())
    assert results == [2, 3]


def test_defaults_and_bad_lengths():
    assert reducer(lambda messages, k=2: messages[k])(np.array([[5.0, 6, 7]])).tolist() == [7]
    with pytest.raises(ValueError, match="lengths must be from 1 to"):
        reducers.median(np.ones((2, 3)), np.array([1, 4]))


def test_what_numba_cannot_compile(device):
    @reducer
    def unknown(messages):
        return messages.no_such_method()

    with pytest.raises(
        TypeError, match=r"(?s)compile unknown \(.*test_reducers.py.*no_such_method"
    ):
        unknown(torch.ones(1, 1, device=device))
    with pytest.raises(TypeError, match="must return one number"):
        reducer(lambda messages: messages)(np.ones((1, 1)))


ACTIVATION, MODE = math.tanh, "double"


def activated(messages):
    total = 0.0
    for message in messages:
        total += ACTIVATION(message)
    return total * (2 if MODE == "double" else 1)


def activated_gradient(messages, slopes):
    slopes[0] = 5 if MODE == "double" else 1


def test_a_changed_function_or_string_is_seen(monkeypatch):
    compiled, mailbox = reducer(activated), np.array([[1.0, 2.0]])
    results = [compiled(mailbox).item()]
    for name, value in (("MODE", "single"), ("ACTIVATION", math.exp)):
        monkeypatch.setitem(globals(), name, value)
        results.append(compiled(mailbox).item())
    np.testing.assert_allclose(results, [3.451, 1.726, 10.107], atol=1e-3)


def test_a_changed_helper_behind_a_module_is_seen():
    utilities, scale = ModuleType("utilities"), 2.0
    utilities.scaled = numba.njit(lambda value: scale * value)
    scaled = reducer(lambda messages: utilities.scaled(messages[0]))
    results = [scaled(np.ones((1, 1))).item()]
    scale = 3.0
    assert [*results, scaled(np.ones((1, 1))).item()] == [2, 3]


def test_a_gradient_survives_a_pickle_and_notices_a_change(monkeypatch):
    compiled, x = reducer(activated), torch.ones(1, 2, requires_grad=True)
    bound = compiled.with_arguments()
    compiled.gradient(activated_gradient)
    again = pickle.loads(pickle.dumps(bound))
    assert torch.autograd.grad(again(x), x)[0].tolist() == [[5, 0]]
    out = again(x)
    monkeypatch.setitem(globals(), "MODE", "single")
    with pytest.raises(RuntimeError, match="changed since the forward pass"):
        out.backward()


def mixed(messages, power):
    total = count = 0
    high = messages[0]
    for place, message in enumerate(messages[::-1]):
        high = max(high, message)
        count += message > 0
        total += abs(message) ** power / (place + 1) - math.exp(-math.sqrt(abs(message)))
    messages[0] = total
    return messages[0] * count + min(high, 0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lanes_give_the_bits_of_one_feature_at_a_time(dtype, random, monkeypatch):
    mailbox = random.normal(size=(9, 6, 11)).astype(dtype)
    mailbox[random.random(mailbox.shape) < 0.02] = np.nan
    monkeypatch.setattr(threaded_loops, "_by_feature", None)
    over_lanes = reducer(mixed).with_arguments(1.5)(mailbox)
    monkeypatch.undo()
    monkeypatch.setattr(threaded_loops, "_may_run_over_lanes", lambda source: False)
    threaded_loops._kernel.cache_clear()
    np.testing.assert_array_equal(reducer(mixed).with_arguments(1.5)(mailbox), over_lanes)
    in_python = np.apply_along_axis(mixed, 1, mailbox.astype(float), 1.5)
    np.testing.assert_allclose(over_lanes, in_python, atol=1e-5)


def test_what_lanes_would_change_runs_feature_by_feature():
    drawn = reducer(lambda messages: np.random.random() + 0 * messages[0])(np.ones((1, 1, 8)))
    assert len(set(drawn[0])) == 8
    mailbox = np.array([[[3.0, 1], [1, 2], [2, 0]]])
    assert reducer(lambda messages: np.sort(messages)[1])(mailbox).tolist() == [[2, 1]]


def test_a_power_that_would_overflow_is_refused(device):
    mailbox = torch.ones(1, 3, device=device)
    for function in (lambda m: m[0] * 2 ** -len(m), lambda m: m[0] * len(m) ** -1):
        with pytest.raises(TypeError, match=r"make its base a float, as in 2\.0"):
            reducer(function)(mailbox)
    safe = reducer(lambda m: (-1) ** len(m) * len(m) ** 2 * 2.0 ** -len(m))
    assert safe(mailbox).tolist() == [-9 / 8]
