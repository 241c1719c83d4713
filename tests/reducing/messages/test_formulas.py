"""Generated kernels against eager torch in float64, on every target."""

import itertools
import math

import numpy as np
import pytest
import torch

from bucketing import Schedule, reducers
from bucketing.reducing.messages import recording
from bucketing.reducing.messages.torch_rows import LazyTensor
from bucketing_kernels.formulas.program import parse
from bucketing_kernels.llvm import compiling
from bucketing_kernels.llvm.loops import CHUNK

from ..reducer_cases import softmax_by_node
from .eager import FOLDS, Problem, compare
from .operations import BINARY, UNARY, random_message

SPECIAL = [-math.inf, -30, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, 30, math.inf, math.nan]
# On both sides of one lane, a register, a strip, several strips, and a load of a GPU.
WIDTHS = (1, 3, 4, 7, 8, 16, 17, 31, 32, 33, 64, 65, 100, 132)
HUBS = (2, 2 * CHUNK - 1, 2 * CHUNK, 3 * CHUNK - 1, 3 * CHUNK + 1)
HUBS_ON_THE_STAND_IN = (2, 7, 8, 9, 31, 32, 33, 129)


def alone(message, *operands):
    """Each edge is its node's only one, so the results are the messages."""

    def recorded(rows):
        messages = message(*rows)
        assert isinstance(messages, LazyTensor), "torch computed them"
        return messages

    return Schedule(torch.arange(len(operands[0]))).reduce(reducers.sum, operands, message=recorded)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_each_operation_at_kinks_infinities_and_nan(name, dtype, target, built):
    if target == "cuda" and dtype == torch.float64 and name not in ("pow", "gelu", "sin", "log"):
        dtype = torch.float16  # The stand-in is slow to compile, and the spelling is the same.
    function, arity = UNARY.get(name) or BINARY[name], 1 + (name in BINARY)
    ordinary = torch.linspace(-6, 6, 32 * 13).tolist()
    columns = zip(*itertools.product(SPECIAL, repeat=arity), strict=True)
    operands = [
        torch.tensor([*column, *ordinary[::step]][:-2], dtype=dtype).view(-1, 2).requires_grad_()
        for column, step in zip(columns, (1, -1), strict=False)
    ]
    ours, expected = alone(function, *operands), function(*(each.double() for each in operands))
    assert built == []
    compare(ours, expected, operands, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "erfc", "power", "cube"]
)
def test_the_cpus_functions_over_their_whole_range(name, dtype):
    limits = torch.finfo(dtype)
    exponents = torch.linspace(math.log(limits.tiny) - 8, math.log(limits.max) - 1e-3, 4000)
    sizes = torch.cat([exponents.double().exp(), torch.linspace(0, 104, 4000)])
    x = torch.cat([sizes, -sizes]).to(dtype).view(-1, 16)
    tolerance = (200 if name == "erfc" else 4) * limits.eps  # Squaring the argument costs digits.
    tolerance *= 20 if name in ("erf", "erfc") else 1
    least = 1e-14 if name in ("sin", "cos") else 4 * limits.tiny * limits.eps
    expected = UNARY[name](x.double()).to(dtype)
    ours = alone(UNARY[name], x)
    torch.testing.assert_close(ours, expected, rtol=tolerance, atol=least, equal_nan=True)


SEEDS = [(seed, target) for seed in range(48) for target in ("numba", "numpy")]
SEEDS += [pytest.param(seed, "cuda", marks=pytest.mark.stand_in) for seed in range(8)]
SEEDS += [pytest.param(seed, "a real GPU", marks=pytest.mark.real_gpu) for seed in range(48)]


@pytest.mark.parametrize(("seed", "target"), SEEDS, indirect=["target"])
def test_random_formulas_with_two_derivatives(seed, target):
    random = np.random.default_rng(seed)
    shape, fold = (1 + seed % 3, WIDTHS[seed % len(WIDTHS)]), list(FOLDS)[seed % len(FOLDS)]
    degrees = HUBS_ON_THE_STAND_IN if target == "cuda" else HUBS
    problem = Problem(shape, degrees if seed % 5 < 2 else (2, 3, 5, 17), seed=seed)
    parameter = torch.tensor(random.normal(size=shape[seed % 2 :]), requires_grad=True)
    problem.check(random_message(random, parameter), fold, 2, [parameter])


@pytest.mark.parametrize("width", WIDTHS)
def test_every_width_in_float32(width, target):
    def message(values, nodes, edges):
        return torch.relu(values + edges) * (values * nodes).mean(-1, keepdim=True).sigmoid()

    Problem((2, width), dtype=torch.float32).check(message)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("fold", ["sum", "std", "logsumexp", "max"])
def test_half_precision_is_rounded_once(fold, dtype, target):
    problem = Problem((2, 20), (2, 3, 300), dtype)
    ours = problem.ours(message := lambda v, n, e: torch.tanh(v * e) + n / 3 + e / 7, fold)
    assert ours.dtype == dtype
    half_a_step = torch.finfo(dtype).eps * 0.51
    compare(ours, problem.eager(message, fold), problem.inputs, 1, rtol=2 * half_a_step, atol=1e-5)
    torch.testing.assert_close(
        ours.double(), problem.eager(message, fold), rtol=half_a_step, atol=1e-5
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_order_statistics_and_softmax_in_half_precision(dtype, target):
    problem = Problem((2, 20), (2, 3, 70), dtype)
    (values, _, edges), weights = problem.inputs, problem.inputs[2][..., 0]
    ours = problem.schedule.reduce(reducers.median, values, gather=problem.src, weights=weights)
    compare(ours, problem.eager(lambda v, n, e: v * e[..., :1], "median"), [values, edges], 1)
    shares = problem.schedule.group_apply(reducers.softmax, edges)
    compare(shares, softmax_by_node(edges.double(), problem.dst), [edges], 1)


def test_half_precision_on_a_cpu_that_cannot_convert_it(monkeypatch):
    monkeypatch.setattr("bucketing_kernels.reducers.threaded.evaluation.has_float16", lambda: False)
    Problem(dtype=torch.float16).check(lambda v, n, e: v * e)


def test_logsumexp_does_not_overflow(target):
    rows = [[1000, 1001], [-math.inf] * 2, [math.inf, 1], [math.nan, 1], [-math.inf, -1000]]
    x = torch.tensor(rows, requires_grad=True)
    compare(reducers.logsumexp(x), x.double().logsumexp(1), [x], 1)


def test_a_softmax_of_a_formula(target, built):
    problem = Problem((3, 8))
    keys, queries, _ = problem.inputs
    shares = problem.schedule.group_apply(
        reducers.softmax,
        keys,
        gather=problem.src,
        node_data=queries,
        message=lambda k, q: (k * q).sum(-1) / math.sqrt(k.shape[-1]),
    )
    scores = (keys[problem.src] * queries[problem.dst]).sum(-1) / math.sqrt(8)
    compare(shares, softmax_by_node(scores, problem.dst), [keys, queries], 2)
    assert max(map(math.prod, built)) == 3


def test_operands_that_are_broadcast_along_any_axis(target):
    problem = Problem((2, 3, 70), (2, 9))

    def message(v, n, e):
        return v[:, :1] * e[:, :, :1] + n[..., :1] * e[:, :1, :, :1] - e[:, :1, :1] * v

    problem.check(message, orders=2)
    problem.check(
        lambda v, n, e: v[..., ::2] * e[..., 1::2] + (v * e).sum((1, 2), keepdim=True)[..., :35]
    )


def test_forces_train_without_edges_by_features(built):
    problem, scale = Problem((40,)), torch.randn(40, dtype=torch.float64, requires_grad=True)
    inputs = [*problem.inputs[:2], problem.inputs[2].detach()]

    def energy(v, n, e):
        return torch.sin((v - n) * scale) * e

    ours, expected = problem.ours(energy, inputs=inputs), problem.eager(energy, inputs=inputs)
    compare(ours, expected, [*inputs[:2], scale], 3)
    assert built == []


def test_the_same_bits_at_every_thread_count(target, threads):
    problem, found = Problem((2, 20), HUBS if target != "cuda" else (2, 40), torch.float32), set()
    parameter = torch.randn(20, requires_grad=True)
    for count in (1, 2, 7):
        threads(count)
        out = problem.ours(lambda v, n, e: (v * parameter + n).tanh() * e[..., :1], "logsumexp")
        gradients = torch.autograd.grad(out, [*problem.inputs, parameter], out.detach())
        found.add(b"".join(each.detach().numpy().tobytes() for each in (out, *gradients)))
    assert len(found) == 1


def test_a_number_that_changes_compiles_nothing():
    problem, misses = Problem(), []
    for number in (0.25, 0, 1, 0.5, 2.0, -3):

        def message(v, n, e, number=number):
            v = torch.nn.functional.leaky_relu(v * number + 1, number).clamp(max=number)
            return v + (e * e + 1) ** (number + 0.0)

        problem.check(message)
        misses.append(compiling.compiled.cache_info().misses)
    assert len(set(misses)) == 1


def test_a_long_formula_is_built_in_parts(built, monkeypatch):
    sizes, make = [], compiling.CompiledKernel.__init__
    monkeypatch.setattr(
        compiling.CompiledKernel,
        "__init__",
        lambda kernel, plan: (sizes.append(len(plan.kernel.read.steps)), make(kernel, plan))[1],
    )

    def message(v, n, e):
        for _ in range(150):
            v = v * 0.5 + e
        return v

    problem = Problem((5,))
    with torch.no_grad():
        torch.testing.assert_close(problem.ours(message), problem.eager(message))
    assert built
    assert max(sizes) < 2 * recording.MOST_STEPS  # A number takes a cast too.
    problem.check(message)


def test_the_kernels_in_memory_are_bounded():
    assert compiling.compiled.cache_info().maxsize == compiling.KERNELS_KEPT


@pytest.mark.parametrize(
    "text",
    [
        "edge system:0 -> node:sum:1:float32",
        "edge add:0 -> node:sum:1:float32",
        "edge -> node:sum;exit():0:float32",
        "edge -> node:sum:0:float;exit()",
        "constant:1;exit() -> node:sum:0:float32",
    ],
)
def test_a_program_holds_only_our_words_and_numbers(text):
    with pytest.raises(ValueError, match=r"cannot run|could not convert"):
        parse(text, False)
