"""Every transform and tracer of torch gives the right value, or an error that says why not."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from bucketing import Schedule, reducers

from ..loops import assert_same_with_gradients, loop_reduce
from ..reducer_cases import SHIPPED, TWINS, softmax_by_node

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def inputs(graph):
    torch.manual_seed(0)
    x, w = torch.randn(30, 3, 5, dtype=torch.float64), torch.randn(120, 3, dtype=torch.float64)
    return x.requires_grad_(), w.requires_grad_(), *map(torch.tensor, graph)


def attend(x, scores, src, dst):
    schedule = Schedule(dst, x.shape[0])
    shares = schedule.group_apply(reducers.softmax, scores)
    total, middle = schedule.reduce([reducers.sum, reducers.median], x, gather=src, weights=shares)
    return total * middle


def attend_in_loops(x, scores, src, dst):
    messages = x[src] * softmax_by_node(scores, dst)[..., None]
    return loop_reduce(lambda m: m.sum(1) * m.median(1).values, messages, dst, len(x))


def another_graph(nodes, edges):
    x, w = torch.randn(nodes, 3, 5).double(), torch.randn(edges, 3).double()
    return (
        x.requires_grad_(),
        w.requires_grad_(),
        *(torch.randint(nodes, (edges,)) for _ in range(2)),
    )


@pytest.mark.parametrize("is_gathered", [False, True])
def test_gradcheck_in_both_modes_and_orders(is_gathered, inputs):
    x, w, src, dst = inputs
    dst = dst[:60].repeat(2)  # The second derivative of std does not exist at degree one.
    values, gather = (x, src) if is_gathered else (torch.randn(120, 3, 5).double(), None)

    def run(values, w):
        schedule = Schedule(dst, 30)
        results = schedule.reduce(SHIPPED, values, gather=gather, weights=w)
        return torch.stack(results), schedule.group_apply(reducers.softmax, w)

    both = (values.requires_grad_(), w)
    assert torch.autograd.gradcheck(run, both, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, both, fast_mode=True, check_fwd_over_rev=True)


def test_the_transforms_of_torch_func(inputs):
    x, w, src, dst = inputs

    def results(layer):
        def loss(x, w):
            return layer(x, w, src, dst).square().sum()

        gradient = torch.func.grad(loss, (0, 1))
        return gradient(x, w), torch.func.jvp(gradient, (x, w), (x.cos(), w.sin()))[1]

    def plain(x, w, src, dst):
        incidence = (dst == torch.arange(30)[:, None]).double()
        shares = w.exp() / (incidence @ w.exp())[dst]
        return torch.einsum("ne,eh,ehf->nhf", incidence, shares, x[src])

    def ours(x, w, src, dst):
        schedule = Schedule(dst, 30)
        shares = schedule.group_apply(reducers.softmax, w)
        return schedule.reduce(reducers.sum, x, gather=src, weights=shares)

    torch.testing.assert_close(results(ours), results(plain))


def test_vmap_over_values_and_over_graphs():
    batch = [another_graph(9, 40) for _ in range(3)]
    stacked = list(map(torch.stack, zip(*batch, strict=True)))
    expected = torch.stack([attend_in_loops(*member) for member in batch])
    torch.testing.assert_close(torch.func.vmap(attend)(*stacked), expected)
    gradient = torch.func.grad(lambda *member: attend(*member).sum())
    expected = torch.stack(torch.autograd.grad(expected.sum(), [member[0] for member in batch]))
    torch.testing.assert_close(torch.func.vmap(gradient)(*stacked), expected)


def test_forward_mode():
    with forward_ad.dual_level():
        x = forward_ad.make_dual(torch.tensor([4.0, 2, 8]), torch.ones(3))
        out = x + Schedule([0, 0, 0]).reduce(reducers.median, x)
        assert forward_ad.unpack_dual(out).tangent.tolist() == [2, 2, 2]
        with pytest.raises(TypeError, match=r"decayed does not work .* in forward mode"):
            Schedule([0, 0, 0]).reduce(TWINS["decayed"][0], x)


def test_make_fx():
    def trace(fn):
        x, index = torch.tensor([4.0, 2, 8]), torch.tensor([0, 0, 0])
        return make_fx(lambda x, index: Schedule(index, 2).reduce(fn, x))(x, index)

    assert trace(reducers.median)(torch.tensor([40.0, 20, 80]), torch.tensor([1] * 3)).tolist() == [
        0,
        40,
    ]
    with pytest.raises(TypeError, match="the index is traced"):
        trace(lambda mailbox: mailbox.sum(1))
    with pytest.raises(RuntimeError, match="keep the result of decayed"):
        trace(TWINS["decayed"][0])


@pytest.mark.needs_dev_tools
def test_one_compilation_serves_every_graph(inputs):
    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_with_gradients(compiled(*inputs), attend_in_loops(*inputs), inputs[:2])
    with torch.compiler.set_stance("fail_on_recompile"):
        for other in (another_graph(11, 77), another_graph(50, 20)):
            assert_same_with_gradients(compiled(*other), attend_in_loops(*other), other[:2])


class Attend(torch.nn.Module):
    forward = staticmethod(attend)


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("is_decomposed", [False, True])
def test_an_exported_program_holds_for_any_graph(is_decomposed, inputs):
    nodes, edges = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    shapes = ({0: nodes}, {0: edges}, {0: edges}, {0: edges})
    program = torch.export.export(Attend(), inputs, dynamic_shapes=shapes)
    module = (program.run_decompositions() if is_decomposed else program).module()
    for x, w, src, dst in (another_graph(11, 77), another_graph(50, 20)):
        assert_same_with_gradients(module(x, w, src, dst), attend_in_loops(x, w, src, dst), [x, w])
        tangents = [
            torch.func.jvp(lambda x, own=own: own(x, w, src, dst), (x,), (x.cos(),))[1]  # noqa: B023
            for own in (module, attend_in_loops)
        ]
        torch.testing.assert_close(*tangents)


def test_a_setting_never_loses_its_gradient():
    q = torch.tensor(0.3, requires_grad=True)
    for call in (
        lambda: reducers.quantile(q),
        lambda: reducers.trimmed_mean(q),
        lambda: TWINS["decayed"][0].with_arguments(q),
        lambda: Schedule([0]).reduce(reducers.sum, torch.ones(1), fill=q),
    ):
        with pytest.raises(TypeError, match=r"pass float\("):
            call()


@pytest.mark.parametrize(
    ("method", "fn"), [("reduce", reducers.sum), ("group_apply", reducers.softmax)]
)
def test_forward_over_forward_is_refused(method, fn):
    def loss(x):
        return getattr(Schedule(torch.tensor([0, 0]), 1), method)(fn, x * x)[0]

    with pytest.raises(TypeError, match=r"as torch\.func\.hessian does"):
        torch.func.jacfwd(torch.func.jacfwd(loss))(torch.tensor([1.0, 3.0]))
