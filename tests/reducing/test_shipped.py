"""The shipped reducers through `Schedule`. tests/kernels/reducers has their arithmetic."""

import tracemalloc

import numpy as np
import pytest
import torch

from bucketing import Schedule, reducers

from ..kernels.reducers.reference import loop_over_nodes
from ..processes import run_code
from .loops import assert_same_with_gradients, host, loop_reduce
from .reducer_cases import PUBLIC, SHIPPED, TWINS, softmax_by_node
from .test_schedule import FORMS


def test_a_list_of_reducers_with_heads_and_weights(array, graph, random):
    (src, dst), x = graph, random.normal(size=(30, 3, 5)).astype(np.float32)
    weights = random.normal(size=(120, 3)).astype(np.float32)
    messages = (x[src] * weights[..., None]).reshape(120, 15)
    plain, options = Schedule(array(dst), 30), {"weights": array(weights), "fill": 7}
    for results in (
        plain.reduce(SHIPPED, array(x), gather=array(src), **options),
        plain.with_gather(array(src)).reduce(SHIPPED, array(x), **options),
        plain.reduce(SHIPPED, array(x[src]), **options),
    ):
        for statistic, result in zip(PUBLIC, results, strict=True):
            expected, _ = loop_over_nodes(statistic, messages, dst, 30, 7, np.ones((30, 15)))
            assert type(result) is type(array(x))
            np.testing.assert_allclose(host(result), expected.reshape(30, 3, 5), atol=1e-5)


@pytest.mark.parametrize("name", ["decayed", "function", "median"])
@pytest.mark.parametrize("form", FORMS)
def test_weights_and_with_gather_for_every_kind_of_function(name, form, graph):
    src, dst = map(torch.tensor, graph)
    fn, twin = TWINS.get(name, (lambda m, *_: m.square().sum(1), lambda m: m.square().sum(1)))
    x, w = (
        torch.randn(*size, dtype=torch.float64, requires_grad=True) for size in ((30, 2), (120,))
    )
    schedule = FORMS[form](dst, 30)
    for out in (
        schedule.reduce(fn, x, gather=src, weights=w),
        schedule.with_gather(src, 30).reduce(fn, x, weights=w),
    ):
        assert_same_with_gradients(out, loop_reduce(twin, x[src] * w[:, None], dst, 30), [x, w])


def test_reducers_and_functions_in_one_list():
    values = {"a": np.array([1.0, 4.0, 2.0])}
    functions = [reducers.max, lambda m: m["a"][:, 0], TWINS["decayed"][0], reducers.sum]
    high, first, decayed, total = Schedule([0, 0, 1]).reduce(functions, values)
    found = [each.tolist() for each in (high["a"], first, decayed["a"], total["a"])]
    assert found == [[4, 2], [1, 2], [3, 2], [5, 2]]


def test_edge_data_is_never_gathered(array):
    def fn(mailbox, lengths, own, edges):
        return (mailbox * edges["w"]).sum(1) + own

    schedule, x = Schedule(array([1, 1, 0, 1]), 2).padded(9), array([1.0, 10, 100])
    data = {"node_data": array([0.5, 0.25]), "edge_data": {"w": array([1.0, 2, 3, 4])}}
    assert schedule.reduce(fn, x, gather=array([2, 2, 1, 0]), **data).tolist() == [30.5, 304.25]
    same = schedule.group_apply(
        lambda m, _, w: w, x, gather=array([2] * 4), edge_data=array([1, 2, 3, 4])
    )
    assert same.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("form", FORMS)
def test_attention(form, graph):
    src, dst = map(torch.tensor, graph)
    x, scores = (
        torch.randn(*size, dtype=torch.float64, requires_grad=True)
        for size in ((30, 3, 5), (120, 3))
    )
    schedule = FORMS[form](dst, 30).with_gather(src)
    shares = FORMS[form](dst, 30).group_apply(reducers.softmax, scores)
    messages = x[src] * softmax_by_node(scores, dst)[..., None]
    expected = loop_reduce(lambda m: m.sum(1), messages, dst, 30)
    assert_same_with_gradients(
        schedule.reduce(reducers.sum, x, weights=shares), expected, [x, scores]
    )


def test_dense_mailboxes(array):
    mailbox, lengths = array([[3.0, 1, 99], [0, 0, 0]]), array([2, 3])
    assert reducers.mean(mailbox, lengths).tolist() == [2, 0]
    assert reducers.max(mailbox).tolist() == [99, 0]
    low = 1 / (1 + np.exp(2))
    expected = [[1 - low, low, 0], [1 / 3] * 3]
    np.testing.assert_allclose(host(reducers.softmax(mailbox, lengths)), expected, 1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_accumulates_in_float32(dtype):
    x = torch.ones(4096, 1, dtype=dtype, requires_grad=True)
    out = Schedule([0] * 4096).reduce(reducers.sum, x)
    out.backward(torch.full_like(out, 3))
    assert (out.dtype, out.item(), x.grad.unique().tolist()) == (dtype, 4096, [3])


def test_the_types_of_weights():
    schedule, x = Schedule([0, 0]), np.float32([1, 2])
    results = [
        schedule.reduce(reducers.sum, x, weights=w) for w in (np.array([2, 3]), np.ones((2, 1)))
    ]
    assert [(each.dtype, each.item()) for each in results] == [(np.float32, 8), (np.float64, 3)]


def test_ties_and_equal_messages():
    x = torch.tensor([2.0, 2, 2], requires_grad=True)
    results = Schedule([0, 0, 0]).reduce(
        [reducers.min, reducers.max, reducers.median, reducers.std], x
    )
    gradients = [torch.autograd.grad(out, x, retain_graph=True)[0].tolist() for out in results]
    assert gradients == [[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0]]


def test_training_allocates_no_row_for_each_edge(random):
    src, dst = torch.tensor(random.integers(500, size=(2, 100_000)))
    x, weights = torch.randn(500, 15, dtype=torch.float64), torch.rand(100_000, 1).double()
    schedule = Schedule(dst, 500)

    def step():
        results = schedule.reduce(SHIPPED, x.requires_grad_(), gather=src, weights=weights)
        sum(results).sum().backward()

    step()
    tracemalloc.start()
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    in_torch = max(event.cpu_memory_usage for event in profile.events())
    assert max(peak, in_torch) < len(src) * x[0].nbytes / 2


def test_without_numba():
    code = """
        import sys
        sys.modules["numba"] = None
        import numpy, bucketing
        functions = [bucketing.reducers.mean, bucketing.reducers.median]
        print(*bucketing.Schedule([1, 1], 3).reduce(functions, numpy.array([3.0, 7.0])))
    """
    assert run_code(code) == "[0. 5. 0.] [0. 3. 0.]"


def test_a_second_process_compiles_nothing():
    code = """
        import numpy, bucketing
        from numba.core import event
        with event.install_recorder("numba:run_pass") as passes:
            print(bucketing.Schedule([0, 0]).reduce(bucketing.reducers.max, numpy.arange(2.0)))
        print(len(passes.buffer))
    """
    run_code(code)
    assert run_code(code).split() == ["[1.]", "0"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s, x: s.reduce(reducers.softmax, x), TypeError, "pass it to group_apply"),
        (lambda s, x: s.group_apply(reducers.sum, x), TypeError, "pass it to reduce"),
        (lambda s, x: s.reduce(reducers.sum, np.ma.masked_equal(x, 1)), ValueError, "masked"),
        (lambda s, x: s.reduce("mean", x), TypeError, "such as reducers.mean"),
        (lambda s, x: s.reduce(reducers.sum, x, edge_data=x), TypeError, "only messages"),
        (lambda s, x: s.reduce(reducers.sum, x, weights=x[:2, 0]), ValueError, "weights.*3 edges"),
        (lambda s, x: s.reduce(reducers.sum, x, weights=x[:, :2]), ValueError, r"\(edges, heads\)"),
        (lambda s, x: s.reduce(reducers.sum, x, gather=[0, 3, 0]), IndexError, r"gather\[1\] is 3"),
        (lambda s, x: s.with_gather([0, 3, 0], 3), IndexError, r"\[1\] is 3"),
        (lambda s, x: s.with_gather([0, 3, 0]).reduce(reducers.sum, x), ValueError, "4 sources"),
        (
            lambda s, x: s.with_gather([0] * 3).reduce(np.sum, x, gather=[0] * 3),
            TypeError,
            "already",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(Schedule([1, 0, 1]), np.ones((3, 4)))


def test_a_repeated_call_is_checked_again_if_anything_differs(array):
    schedule = Schedule(array([1, 0, 1])).with_gather(array([2, 0, 1]), 3)
    x, weights = array(np.float32([[1], [2], [4]])), array(np.float32([1, 2, 3]))
    for scale in (1, 2, 3, 4):
        assert schedule.reduce(reducers.sum, x * scale).tolist() == [[scale], [6 * scale]]
        assert schedule.reduce(reducers.max, x, weights=weights * scale)[1].item() == 6 * scale
        assert (
            schedule.reduce(reducers.sum, x, weights=array([1, 0, scale]))[1].item()
            == 4 + 2 * scale
        )
    with pytest.raises(ValueError, match="3 sources"):
        schedule.reduce(reducers.sum, x[:2])
    with pytest.raises(ValueError, match="3 edges"):
        schedule.reduce(reducers.max, x, weights=weights[:2])
