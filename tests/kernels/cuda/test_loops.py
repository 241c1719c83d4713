"""Users' loops through numba-cuda."""

import math
import warnings
from builtins import max as largest

import numpy as np
import pytest

from bucketing_kernels.cuda.device import CupyDevice
from bucketing_kernels.reducers.contract import CompileError, FaultError, Loop, Messages

from ...processes import run_code
from ..reducers.reference import graph_of_degrees
from .through_host import CountingCosts, ThroughHost

pytestmark = pytest.mark.gpu


@pytest.fixture
def target():
    return ThroughHost(CupyDevice())


def messages_of(target, index, num_nodes, values, gather=None):
    layout = target.lay_out(np.asarray(index), num_nodes)
    sources = layout.edges if gather is None else target.in_slot_order(gather, layout, len(values))
    return Messages(layout, sources, values, None)


def on_one_node(target, function, numbers, *arguments):
    messages = messages_of(target, [0] * len(numbers), 1, np.array(numbers, float)[:, None])
    return target.run_loop(Loop(function, arguments), messages, 1, 0).item()


def squashed(message):
    return math.tanh(message)


def discounted(messages, rate):
    total = 0.0
    for message in messages[::-1]:
        total = rate * total + squashed(message)
    messages[0] = 99  # A copy.
    return total


def discounted_gradient(messages, slopes, rate):
    weight = 1.0
    for position in range(1, len(messages)):  # The first slope stays at zero.
        weight *= rate
        slopes[position] = weight * messages[position]


@pytest.mark.parametrize("scratch_bytes", [2**28, 400])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_and_gradients(target, dtype, scratch_bytes, monkeypatch):
    from bucketing_kernels.cuda.loops import loop_launches

    monkeypatch.setattr(loop_launches, "SCRATCH_BYTES", scratch_bytes)
    random = np.random.default_rng(0)
    index, num_nodes = graph_of_degrees(random, [1, 2, 2, 3, 5, 10, 30, 120])
    index[index == index[np.bincount(index)[index] == 3][0]] = num_nodes  # A row of padding.
    gather, values = random.integers(12, size=len(index)), random.normal(size=(12, 3)).astype(dtype)
    upstream = random.normal(size=(num_nodes, 3)).astype(dtype)
    expected, gradient = np.full((num_nodes, 3), 7, dtype), np.zeros((len(index), 3), dtype)
    for node in set(index) - {num_nodes}:
        own = values[gather[index == node]]
        weights = 0.9 ** np.arange(len(own))[:, None]
        expected[node] = (weights * np.tanh(own)).sum(0)
        gradient[index == node] = weights * own * upstream[node] * (weights < 1)

    messages = messages_of(target, index, num_nodes + 1, values, gather)
    with warnings.catch_warnings(action="error"):
        result = target.run_loop(Loop(discounted, (0.9,)), messages, num_nodes, 7)
        found = target.run_loop_gradient(Loop(discounted_gradient, (0.9,)), messages, upstream)
    np.testing.assert_allclose(result, expected, 1e-5, 1e-5, strict=True)
    np.testing.assert_allclose(found, gradient, 1e-5, 1e-5, strict=True)


def extremes(messages, form):
    first, second, third = messages[0], messages[1], messages[2]
    if form == 0:
        return max(first, second)
    if form == 1:
        return min(first, second)
    if form == 2:
        return min(first, second, third, 5)
    if form == 3:
        return largest(first, second)
    if form == 4:
        return max((first, second))
    if form == 5:
        return max(messages)
    return messages[min(len(messages), 2)]


@pytest.mark.parametrize("form", range(7))
def test_min_and_max_treat_nan_as_python_does(target, form):
    for numbers in ([math.nan, 1, 2], [1, math.nan, 0], [2, 1, math.nan], [1, 2, 3]):
        expected = extremes(numbers, form)
        np.testing.assert_equal(on_one_node(target, extremes, numbers, form), expected)
    assert "max" not in globals()


def picky(messages, place):
    if messages[0] < 0:
        raise ValueError("negative")
    if messages[0] == 1:
        messages[1:][place] = 0
    return messages[place]


@pytest.mark.parametrize(("first", "place"), [(-1, 0), (0, 3), (0, -4), (1, 2), (0, 2**40)])
def test_a_fault_names_its_row_and_feature(target, first, place):
    values = np.full((9, 2), 5.0)
    values[6, 1] = first
    messages = messages_of(target, [0] * 6 + [1] * 3, 2, values)
    with pytest.raises(FaultError) as caught:
        target.run_loop(Loop(picky, (place,)), messages, 2, 0)
    is_fault_of_both_features = not -3 <= place < 3
    assert (caught.value.row, caught.value.feature) == (0, 0 if is_fault_of_both_features else 1)
    assert on_one_node(target, picky, [4, 5, 6], -3) == 4


@pytest.mark.parametrize("function", [lambda own: own.no_such_method(), lambda own: own])
def test_what_cannot_be_compiled(target, function):
    with pytest.raises(CompileError):
        on_one_node(target, function, [1])


def test_a_power_that_would_overflow_is_refused(target):
    with pytest.raises(CompileError, match="make its base a float"):
        on_one_node(target, lambda own: own[0] * 2 ** -len(own), [1])
    assert on_one_node(target, lambda own: len(own) ** 2 * 2.0 ** -len(own), [1, 1, 1]) == 9 / 8


def test_a_changed_outer_value_is_seen(target):
    def scaled(messages):
        return scale * messages[0]

    scale = 2.0
    assert on_one_node(target, scaled, [5]) == 10
    scale = 3.0
    assert on_one_node(target, scaled, [5]) == 15


def test_no_edges(target):
    messages = messages_of(target, np.zeros(0, int), 2, np.zeros((0, 1)))
    assert target.run_loop(Loop(picky, (0,)), messages, 2, 7).tolist() == [[7], [7]]


@pytest.mark.stand_in
def test_launches_allocations_and_waits():
    target = CountingCosts(CupyDevice())
    messages = messages_of(target, [0, 1], 2, np.ones((2, 3)))
    target.take_costs()
    target.run_loop(Loop(discounted, (0.9,)), messages, 2, 0)
    assert target.take_costs() == (4, 4, 1)
    target.run_loop_gradient(Loop(discounted_gradient, (0.9,)), messages, np.ones((2, 3)))
    assert target.take_costs() == (4, 4, 1)


def test_only_a_loop_needs_numba_cuda():
    code = """
        import sys, warnings
        sys.modules["numba_cuda"] = None
        import bucketing_kernels.cuda.target
        try:
            import bucketing_kernels.cuda.loops
        except ImportError as error:
            print("numba" in sys.modules, error)
    """
    assert run_code(code).startswith(
        "False your own reducers need numba-cuda on a GPU: pip install"
    )
