import itertools
import pickle
import tracemalloc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from array_api_compat import array_namespace

from bucketing import Schedule, reducers
from bucketing.reducing.blocks import Block, merge_blocks

from .. import stand_in
from .loops import assert_same_with_gradients, host, loop_reduce


def largest(mailbox):
    return array_namespace(mailbox).max(mailbox, axis=1)


def ordered(mailbox, lengths=None):
    """Depends on the order of the messages, and not on zeros after them."""
    return (mailbox.cumsum(1) * mailbox).sum(1)


FORMS = {
    "exact": lambda index, nodes: Schedule(index, nodes),
    "split": lambda index, nodes: Schedule(index, nodes, max_messages=5),
    "padded": lambda index, nodes: Schedule(index, nodes, max_messages=40).padded(0.5),
    "power of two": lambda index, nodes: Schedule(index, nodes).padded(power_of_two=True),
}


@pytest.fixture(params=FORMS)
def build(request):
    return FORMS[request.param]


def test_cases(array):
    running_sum = Schedule(array([2, 0, 2, 1]), 3).group_apply(
        lambda m: m.cumsum(1), array([1, 2, 4, 8])
    )
    assert running_sum.tolist() == [1, 2, 5, 8]
    assert Schedule(array([1]), 2).reduce(largest, array([-5.0])).tolist() == [0, -5]
    last = Schedule(array([0, 1, 0, 1, 2, 1]), 3).reduce(
        lambda m: m[:, -1], array([1, 2, 3, 4, 5, 6])
    )
    assert last.tolist() == [3, 6, 5]
    assert Schedule(array([0, 0, 1]), 3).reduce(lambda m: m.sum(1), array([1, 2, 4])).tolist() == [
        3,
        4,
        0,
    ]


def test_the_lower_median_between_isolated_nodes():
    out = Schedule([1, 1], 3).reduce(lambda m: m.median(1).values, torch.tensor([3, 7]))
    assert out.tolist() == [0, 3, 0]


def test_values_equal_a_loop(array, build, graph, random):
    (src, dst), x = graph, random.integers(-9, 9, (30, 2, 3)).astype(np.float32)
    expected = loop_reduce(ordered, torch.tensor(x[src]), dst, 30, fill=-1).numpy()
    schedule = build(array(dst), 30)
    for values, gather in ((array(x[src]), None), (array(x), array(src))):
        out = schedule.reduce(ordered, values, gather=gather, fill=-1)
        assert type(out) is type(values)
        np.testing.assert_array_equal(host(out), expected)


def test_group_apply_equals_a_loop(array, build, graph):
    values, dst = np.arange(120), graph[1]
    out = build(array(dst), 30).group_apply(lambda m, *_: m.cumsum(1), array(values))
    assert out.tolist() == [
        values[: edge + 1][dst[: edge + 1] == dst[edge]].sum() for edge in values
    ]


def test_trees_and_node_data(array, build):
    def fn(mailbox, *rest):
        scale = rest[-1]["scale"]
        return {"sum": mailbox["a"].sum(1) * scale, "pair": (mailbox["b"][0][:, 0], scale)}

    values = {"a": array([1, 2, 4]), "b": (array([[7], [8], [9]]),)}
    out = build(array([2, 0, 2]), 3).reduce(fn, values, node_data={"scale": array([10, 20, 30])})
    assert out["sum"].tolist() == [20, 0, 150]
    assert [part.tolist() for part in out["pair"]] == [[[8], [0], [7]], [10, 0, 30]]


def test_without_edges(array, build):
    shapes = []

    def fn(mailbox, *_):
        shapes.append(tuple(mailbox.shape))
        return mailbox.sum(1)

    schedule = build(array(np.zeros(0, int)), 3)
    assert schedule.reduce(fn, array(np.zeros((0, 4)))).tolist() == [[0] * 4] * 3
    assert (shapes, list(schedule)) == ([(0, 1, 4)], [])


def test_backward_without_edges():
    x = torch.ones(3, 4, requires_grad=True)
    Schedule([], 3).reduce(lambda m: m.mean(1), x, gather=[]).sum().backward()
    assert x.grad.tolist() == [[0] * 4] * 3


def test_the_budget_bounds_every_call_but_a_hubs(graph):
    shapes = []
    Schedule(graph[1], 30, max_messages=6).reduce(
        lambda m: shapes.append(m.shape) or m[:, 0], graph[0]
    )
    assert all(degree >= 1 and (nodes * degree <= 6 or nodes == 1) for nodes, degree in shapes)
    assert sum(nodes * degree for nodes, degree in shapes) == 120


def test_gather_never_builds_all_messages(random):
    src, dst = random.integers(1000, size=(2, 200_000))
    schedule, x = Schedule(dst, 1000), np.ones((1000, 128))
    tracemalloc.start()
    out = schedule.reduce(lambda m: m.sum(1), x, gather=src)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert out[:, 0].tolist() == np.bincount(dst).tolist()
    assert peak < len(src) * x[0].nbytes / 5


def test_iterating(array):
    buckets = Schedule(array([3, 1, 3, 7, 3]))
    assert [(b.degree, b.nodes.tolist(), b.edges.tolist()) for b in buckets] == [
        (1, [1, 7], [[1], [3]]),
        (3, [3], [[0, 2, 4]]),
    ]
    (padded,) = buckets.padded(1)
    assert padded.edges.tolist() == [[1, -1, -1], [3, -1, -1], [0, 2, 4]]


def test_pickling_and_moving(array, build):
    schedule = pickle.loads(pickle.dumps(build(array([1, 0, 1]), 2)))
    for values in (np.array([1, 2, 4]), torch.tensor([1, 2, 4]), jnp.array([1, 2, 4])):
        assert schedule.to(values).reduce(ordered, values).tolist() == [4, 21]
        back = schedule.to(values).to(array([0]))
        assert back.reduce(ordered, array([1, 2, 4])).tolist() == [4, 21]
    assert isinstance(next(iter(schedule.to("cpu"))).nodes, torch.Tensor)


def test_running_reads_nothing_back(build, graph):
    """Tensors on the meta device have no data, so any wait for a device would raise."""
    schedule, x = build(graph[1], 30).to("meta"), torch.empty(120, 4, device="meta")
    assert schedule.reduce(ordered, x).shape == (30, 4)
    with pytest.raises(ValueError, match=r"the schedule is in torch on meta.*schedule\.to"):
        schedule.reduce(ordered, torch.empty(120))


IN_TORCH = {
    ordered: ordered,
    reducers.sum: lambda mailbox: mailbox.sum(1),
    reducers.median: lambda mailbox: mailbox.median(1).values,
}


@pytest.mark.real_gpu
@pytest.mark.parametrize("fn", IN_TORCH, ids=["function", "sum", "median"])
def test_running_never_synchronizes(fn, build, graph):
    src, dst = (torch.tensor(ids, device="cuda") for ids in graph)
    schedule, x = build(dst, 30), torch.randn(30, 4, device="cuda", requires_grad=True)
    if fn is ordered:
        schedule.reduce(fn, x, gather=src)  # A function's first call reads the buckets' sizes.
    torch.cuda.set_sync_debug_mode("error")
    try:
        out = schedule.reduce(fn, x, gather=src)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_with_gradients(out, loop_reduce(IN_TORCH[fn], x[src], dst, 30), x)


@pytest.mark.stand_in
@pytest.mark.parametrize("fn", IN_TORCH, ids=["function", "sum", "median"])
def test_running_on_cupy_never_synchronizes(fn, build, graph, cupy):
    """torch's check cannot see a wait that goes through CuPy, as ours do."""
    src, dst = map(cupy.asarray, graph)
    schedule, x = build(dst, 30), cupy.ones((30, 4))
    if fn is ordered:
        schedule.reduce(fn, x, gather=src)
    stand_in.take_log()
    schedule.reduce(fn, x, gather=src)
    assert stand_in.take_costs().waits == 0


@pytest.mark.parametrize("waste", [0, 0.1, 0.25, 2])
def test_padding_takes_the_fewest_buckets(waste, random):
    def fits(group):
        return sum(b.nodes for b in group) * group[-1].degree <= (1 + waste) * sum(
            b.slots for b in group
        )

    for _ in range(20):
        degrees = np.sort(random.choice(20, 7, replace=False)) + 1
        blocks = list(
            map(Block, degrees.tolist(), (random.random(7) ** 4 * 50 + 1).astype(int).tolist())
        )
        cuts = (cut for size in range(7) for cut in itertools.combinations(range(1, 7), size))
        best = next(
            c for c in cuts if all(fits(blocks[a:b]) for a, b in itertools.pairwise((0, *c, 7)))
        )
        merged = merge_blocks(blocks, waste)
        assert len(merged) == len(best) + 1
        tops = [0, *(block.degree for block in merged)]
        assert all(
            fits([b for b in blocks if a < b.degree <= z]) for a, z in itertools.pairwise(tops)
        )


def test_lengths_are_the_degrees(array, graph):
    for options in ({"max_waste": 1}, {"power_of_two": True}):
        schedule = Schedule(array(graph[1]), 30).padded(**options)
        out = schedule.reduce(lambda mailbox, lengths: lengths, array(graph[0]))
        assert out.tolist() == np.bincount(graph[1], minlength=30).tolist()


def test_torch_gradients(build, graph):
    (src, dst), schedule = graph, build(torch.tensor(graph[1]), 30)
    x = torch.randn(30, 2, dtype=torch.float64, requires_grad=True)
    assert_same_with_gradients(
        schedule.reduce(ordered, x, gather=src), loop_reduce(ordered, x[src], dst, 30), x
    )

    def attend(x):
        scores = schedule.group_apply(
            lambda m, *rest: m * rest[-1][:, None], x, gather=src, node_data=x
        )
        return schedule.reduce(ordered, scores)

    assert torch.autograd.gradcheck(attend, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(attend, x, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast(dtype, graph):
    schedule, x = Schedule(graph[1], 30), torch.randn(120, 4).to(dtype).requires_grad_()
    assert_same_with_gradients(
        schedule.reduce(largest, x), loop_reduce(largest, x, graph[1], 30), x
    )
    layer, x = torch.nn.Linear(4, 3), x.detach().float()
    with torch.autocast("cpu", dtype):
        out = schedule.reduce(lambda m: layer(m[:, 0]), x)
    assert out.dtype == dtype
    expected = loop_reduce(lambda m: layer(m[:, 0]), x, graph[1], 30)
    torch.testing.assert_close(out.float(), expected, atol=0.05, rtol=0.05)


@pytest.mark.needs_dev_tools
def test_torch_compile(graph):
    src, dst = map(torch.tensor, graph)

    def layer(x):
        return Schedule(dst, 30).padded().reduce(ordered, x * 2, gather=src).tanh()

    x = torch.randn(30, 2, requires_grad=True)
    expected = loop_reduce(ordered, 2 * x[src], dst, 30).tanh()
    assert_same_with_gradients(torch.compile(layer, backend="aot_eager")(x), expected, x)


def test_jax_jit_and_grad(build, graph, random):
    (src, dst), x = graph, random.integers(-5, 5, (30, 2)).astype(np.float32)
    tensor = torch.tensor(x, requires_grad=True)
    loop_reduce(ordered, tensor[src], dst, 30).sum().backward()

    def loss(x, schedule, src):
        return schedule.reduce(ordered, x, gather=src).sum()

    as_argument = jax.jit(jax.grad(loss))(x, build(jnp.asarray(dst), 30), src)
    schedule = build(dst, 30)
    as_constant = jax.jit(jax.grad(lambda x: loss(x, schedule, src)))(x)
    assert as_argument.tolist() == as_constant.tolist() == tensor.grad.tolist()


def test_minibatches_share_compiled_shapes(random):
    traces = []

    @jax.jit
    def count(schedule, values):
        traces.append(schedule)
        return schedule.reduce(lambda m, lengths: m.sum(1), values)

    for _ in range(30):
        dst = random.integers(500, size=random.integers(2800, 3000))
        schedule = Schedule(dst, 500).padded(power_of_two=True)
        out = count(schedule, jnp.ones(schedule.edge_capacity))
        assert out.tolist() == np.bincount(dst, minlength=500).tolist()
    # Two node counts and the largest degree each lie near a power of two.
    assert len(traces) <= 2**3


def test_a_bad_traced_gather_gives_no_number():
    schedule = Schedule([0, 1, 2])
    out = jax.jit(lambda x, src: schedule.reduce(largest, x, gather=src))(
        jnp.ones(2), jnp.array([-1, 1, 2])
    )
    assert np.isnan(out).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda s, x: Schedule([0, 5, 1], 3),
            IndexError,
            r"index\[1\] is 5.*num_nodes, which is 3",
        ),
        (lambda s, x: Schedule([-1]), IndexError, r"index\[0\] is -1"),
        (lambda s, x: s.reduce(largest, x, gather=[0, -1, 0]), IndexError, r"gather\[1\] is -1"),
        (lambda s, x: s.reduce(largest, x, gather=[0, 1]), ValueError, "gather has shape.*3 edges"),
        (
            lambda s, x: s.reduce(largest, {"a": x[:2]}),
            ValueError,
            r"values\['a'\] has shape \(2, 4\).*3 edges",
        ),
        (
            lambda s, x: s.reduce(largest, x, node_data=x),
            ValueError,
            "node_data has shape.*2 nodes",
        ),
        (lambda s, x: s.reduce(largest, [1, 2, 3]), TypeError, r"values\[0\] must be .* array"),
        (lambda s, x: s.reduce(largest, (x, torch.ones(3))), TypeError, "one library"),
        (lambda s, x: s.reduce(np.sum, x), ValueError, r"degree 1.*shape \(\).*begin with \(1,\)"),
        (lambda s, x: s.reduce(lambda m: m.sum(0), x), ValueError, r"degree 2.*shape \(2, 4\)"),
        (
            lambda s, x: s.reduce(lambda m: m, x),
            ValueError,
            "degree 2.*must not depend on the degree",
        ),
        (lambda s, x: s.reduce(lambda m: None, x), ValueError, "degree 1.*is NoneType"),
        (
            lambda s, x: s.reduce(lambda m: {m.shape[1]: m[:, 0]}, x),
            ValueError,
            "degree 2.*same arrays",
        ),
        (lambda s, x: s.group_apply(largest, x), ValueError, r"degree 1.*begin with \(1, 1\)"),
        (lambda s, x: s.reduce(largest, x.astype(int), fill=0.5), ValueError, "returns integers"),
        (lambda s, x: s.padded(-1), ValueError, "max_waste"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(Schedule([1, 0, 1]), np.ones((3, 4)))


def test_a_result_does_not_keep_its_mailbox():
    seen, alive = [], []

    def last(mailbox):
        seen.append(weakref.ref(mailbox.base))
        alive.append(sum(batch() is not None for batch in seen))
        return mailbox[:, -1]

    out = Schedule(np.arange(40) // 4, max_messages=4).reduce(last, np.arange(40))
    assert (out.tolist(), max(alive)) == (list(range(3, 40, 4)), 2)
