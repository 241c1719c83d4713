"""`message=` under torch's compiler, its exporter and its transforms."""

import io

import pytest
import torch

from bucketing import Schedule, reducers

from .eager import Problem, compare
from .test_recording import BUILT, FUSED

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Layer(torch.nn.Module):
    def __init__(self, message):
        super().__init__()
        self.message = message

    def forward(self, values, nodes, edges, src, dst):
        rows = {"gather": src, "node_data": nodes, "edge_data": edges}
        schedule = Schedule(dst, nodes.shape[0])
        return schedule.reduce(reducers.logsumexp, values, **rows, message=self.message)


SCALE = torch.linspace(0.5, 1, 6, dtype=torch.float64, requires_grad=True)


def attention(v, n, e):
    scores = (v * n * SCALE).sum(-1, keepdim=True) / v.shape[-1] ** 0.5
    return torch.nn.functional.gelu(v + e) * scores.sigmoid()


def check(layer, message, *problems, orders=1):
    for problem in problems:
        ours = layer(*problem.inputs, problem.src, problem.dst)
        compare(ours, problem.eager(message, "logsumexp"), [*problem.inputs, SCALE], orders)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_compilation_serves_every_graph(backend):
    compiled = torch.compile(Layer(attention), fullgraph=True, dynamic=True, backend=backend)
    check(compiled, attention, Problem())
    with torch.compiler.set_stance("fail_on_recompile"):
        check(compiled, attention, Problem(degrees=(2, 9, 40)), Problem(degrees=(2,) * 12))


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("name", FUSED)
def test_what_is_fused_stays_so_when_compiled(name, built):
    compiled = torch.compile(Layer(FUSED[name]), fullgraph=True, backend="aot_eager")
    problem = Problem()
    out = compiled(*problem.inputs, problem.src, problem.dst)
    assert built == []
    compare(out, problem.eager(FUSED[name], "logsumexp"), problem.inputs, 1)


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("name", BUILT)
def test_any_function_is_right_when_compiled(name):
    check(torch.compile(Layer(BUILT[name]), backend="aot_eager"), BUILT[name], Problem())


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("is_strict", [False, True])
def test_an_exported_program_holds_for_any_graph(is_strict, built):
    problem, any_rows = Problem(), {0: torch.export.Dim.DYNAMIC}
    example = (*problem.inputs, problem.src, problem.dst)

    def message(v, n, e):
        return torch.stack([torch.relu(v + e) * 2, n * (v * n).sum(-1)[..., None]], 1)

    program = torch.export.export(
        Layer(message), example, dynamic_shapes=[any_rows] * 5, strict=is_strict
    )
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    problem = Problem(degrees=(2, 9, 40))
    loaded(*problem.inputs, problem.src, problem.dst)
    assert built == ([] if is_strict else [(2, 1)])  # A strict one gathers with torch.
    check(loaded, message, problem, orders=2)


def test_the_transforms_of_torch_func():
    problem = Problem()
    inputs = tuple(each.detach() for each in problem.inputs)
    incidence = (problem.dst == torch.arange(problem.nodes)[:, None]).double()

    def results(layer):
        gradient = torch.func.grad(lambda *inputs: layer(inputs).square().sum(), (0, 1, 2))
        batch = [torch.stack([each, each.cos()]) for each in inputs]
        return torch.vmap(gradient)(*batch), torch.func.jvp(gradient, inputs, inputs)

    torch.testing.assert_close(
        results(lambda inputs: problem.ours(attention, inputs=inputs)),
        results(
            lambda inputs: torch.einsum(
                "ne,ehf->nhf", incidence, problem.messages(attention, inputs)
            )
        ),
    )


def test_gradcheck_with_batches_of_gradients():
    problem = Problem((1, 6), (2, 3))

    def layer(*inputs):
        return problem.ours(attention, "std", inputs)

    batched = {"check_batched_grad": True, "fast_mode": True}
    forward = {"check_forward_ad": True, "check_batched_forward_grad": True}
    assert torch.autograd.gradcheck(layer, problem.inputs, **batched, **forward)
    assert torch.autograd.gradgradcheck(layer, problem.inputs, **batched, check_fwd_over_rev=True)
