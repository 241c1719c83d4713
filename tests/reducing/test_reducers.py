import copy
import pickle
import re
import traceback
from types import ModuleType, SimpleNamespace

import jax
import numpy as np
import pytest
import scipy.stats
import torch

from bucketing import Schedule, reducer, reducers
from bucketing.dgl import TensorGraph
from bucketing.pyg import BucketAggregation

from ..processes import run_code, run_python
from .loops import assert_same_with_gradients, host, loop_reduce
from .reducer_cases import TWINS, awkward_values, check_against_torch, past_the_end, spread
from .test_schedule import FORMS


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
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


PATTERNS = {
    "sorted": np.arange,
    "reversed": lambda count: -np.arange(count),
    "constant": np.ones,
    "organ pipe": lambda count: np.minimum(np.arange(count), np.arange(count)[::-1]),
    "sawtooth": lambda count: np.arange(count) % 7,
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_selection_stays_linear(pattern):
    class Counting(list):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    values = PATTERNS[pattern](20_001).astype(float)
    messages = Counting(values.tolist())
    assert reducers.median.function(messages) == np.median(values)
    assert messages.reads < 16 * len(values)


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
        torch.autograd.grad(reducers.median(x).sum(), x, create_graph=True)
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


@pytest.mark.needs_dev_tools
def test_the_cuda_kernels_in_the_simulator():
    finished = run_python(
        "-m", "tests.reducing.simulated", environment={"NUMBA_ENABLE_CUDASIM": "1"}
    )
    assert finished.stdout == "agreed", finished.stderr


@pytest.fixture
def to_ptx(monkeypatch):
    from numba import cuda, float32, int64, typeof, types, uint8

    from bucketing_kernels.reducers.cuda import make_kernel

    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(cuda.dispatcher, "get_current_device", lambda: hopper)

    def compile_kernel(function, arguments, is_gradient):
        table, ids, place = float32[:, ::1], int64[::1], types.UniTuple(int64, 5)
        signature = (
            table,
            *[ids] * 5,
            *[table] * 3,
            uint8[:, ::1],
            place,
            typeof((0.0, *arguments)),
        )
        return cuda.compile_ptx(
            make_kernel(function, is_gradient, True).py_func, signature, cc=(9, 0)
        )[0]

    return compile_kernel


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("name", TWINS)
def test_the_cuda_kernels_compile(name, to_ptx):
    compiled = TWINS[name][0]
    for function in (compiled.function, compiled.gradient_function):
        ptx = to_ptx(function, compiled.arguments, function is compiled.gradient_function)
        assert "st.global.f32" in ptx or "st.global.b32" in ptx
        assert not re.search(r"\b(shfl|vote|match)\.", ptx)


@pytest.mark.needs_dev_tools
def test_the_ptx_leaves_the_flag_up_on_a_bad_index(to_ptx):
    ptx = to_ptx(past_the_end.function, (), False)
    raised, cleared = (match.start() for match in re.finditer(r"st\.global\.[ub]8", ptx))
    check = re.search(r"setp\.\w+\.[su]64\s+(%p\d+), %rd\d+, 77[78];", ptx)
    assert check is not None
    jumps = re.findall(r"@!?%p\d+ bra\s+(\S+);", ptx[max(check.end(), raised) : cleared])
    assert any(ptx.index(label + ":") > cleared for label in jumps)


def test_without_numba_cuda():
    code = """
        import sys
        sys.modules["numba_cuda"] = None
        try:
            import bucketing_kernels.reducers.cuda
        except ImportError as error:
            print(error)
    """
    assert "pip install 'numba-cuda[cu13]' 'numpy<2.5'" in run_code(code)
