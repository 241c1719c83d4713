"""Any function gives what it would give on real arrays, and the promised ones build nothing."""

import copy
import gc
import math
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import torch
from torch.nn import functional

from bucketing import Schedule, reducers

from ..loops import host, loop_reduce
from ..reducer_cases import TWINS
from .eager import FOLDS, Problem, compare

ROW = torch.linspace(-1, 2, 6, dtype=torch.float64)
MATRIX = ROW[:, None] * ROW.cos()


def in_place(v, n, e):
    v += e
    v.mul_(n).relu_()
    v = v + 1
    v **= 2
    return functional.leaky_relu(v - 1, 0.1, inplace=True)


FUSED = {
    "the rows themselves": lambda v, n, e: v,
    "the rows of the nodes": lambda v, n, e: n,
    "weights on the left": lambda v, n, e: e[:, :1, :1] * v,
    "a captured row": lambda v, n, e: ROW * v + ROW[0] - ROW.view(1, 1, 6),
    "a weight for each head": lambda v, n, e: v * e[..., :1],
    "flattened heads": lambda v, n, e: (v * e[..., :1]).view(-1, 12) + n.flatten(1),
    "an outer product": lambda v, n, e: v.unsqueeze(2) * n[:, None, :, 0, None],
    "slices": lambda v, n, e: (v * n)[:, 1, 1:-1] + e[:, 0, :4] * v[:, -1, None, 2],
    "every other column": lambda v, n, e: v[..., ::2] * e[..., 1::2],
    "halves": lambda v, n, e: torch.mul(*(v + n).chunk(2, -1)) + e.split([3, 1, 2], dim=2)[0],
    "narrow and select": lambda v, n, e: v.narrow(2, -3, 2).select(1, 1) * n.unbind(1)[0][:, :2],
    "a stack": lambda v, n, e: torch.stack([v * n, e.sin()], dim=1) * e[:, None, :, :1],
    "an interleaved stack": lambda v, n, e: torch.stack([-v, n], -1).flatten(2) * 2,
    "a slice of a concatenation": lambda v, n, e: torch.cat([v, n, e], -1)[..., 3:17:4].exp(),
    "a transposition": lambda v, n, e: (v * e[..., :1]).permute(0, 2, 1) + n.movedim(2, 1),
    "constants": lambda v, n, e: torch.where(v > n, v, torch.zeros_like(v)) + (e < 0).double(),
    "keywords": lambda v, n, e: torch.where(v > 0, v.max(n), other=+e).mul(other=n),
    "dropout that is off": lambda v, n, e: functional.dropout(v, 0.5, training=False),
    "in place": in_place,
    "detached": lambda v, n, e: v * (v + n).detach(),
    "questions": lambda v, n, e: v * (len(v) + v.size(-1) + v.dim() + isinstance(v, torch.Tensor)),
    "numbers first": lambda v, n, e: 3 / (2**v + torch.special.expit(1 - n)),
    "casts": lambda v, n, e: v.to(torch.float64).contiguous().clone().type_as(n),
}


@pytest.mark.parametrize("name", FUSED)
def test_what_is_fused(name, built):
    problem = Problem()
    with torch.no_grad():
        problem.ours(FUSED[name])
    assert built == []
    for fold in ("sum", "max", "median"):
        problem.check(FUSED[name], fold, 2)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, is_identity):
        return x if is_identity else x * 1

    @staticmethod
    def backward(context, upstream):
        return -upstream, None


def changes_a_view(v, n, e):
    total, before = v + n, v * 2
    head = total[:, 0]
    total += 1
    head *= e[:, 1]
    v[:, 1, :2] = 0
    return total + head[:, None] + before + v


def changes_a_contiguous_copy(v, n, e):
    column, same = v[..., :1].contiguous(), n.contiguous()
    column += 1
    same += 1
    return v + column + n


def changes_a_shape(v, n, e):
    total, square = v.sum(-1), n[..., :2] + 1
    total.unsqueeze_(-1)
    square.transpose_(1, 2)
    return total * e + square[..., :1]


def changes_an_alias(v, n, e):
    before = v + n
    v.mT[:, 0].zero_()
    return v + before


def changes_its_own_array(v, n, e):
    scale, product = ROW.clone(), e @ MATRIX
    total = v + scale + product
    scale.zero_()
    product.relu_()
    return total + product


def changes_the_edge_data(v, n, e):
    before = v * e
    e[:, 0] = 1
    return before + e


def without_gradients(v, n, e):
    with torch.no_grad():
        scale = (v * n).abs()
    return v * scale


def forces(v, n, e):
    difference = v - n
    return torch.autograd.grad(difference.sin().sum(), difference, create_graph=True)[0]


def hooked(v, n, e):
    total = v * e
    v.register_hook(lambda gradient: gradient * 2)
    return total


BUILT = {
    "a network": lambda v, n, e: torch.relu(torch.cat([v, e], 1) @ MATRIX)[:, :2] * n,
    "along the edges": lambda v, n, e: v - v.mean(0) + n.cumsum(0) + e.flip(0),
    "a sum of single numbers": lambda v, n, e: v[:, 0, 0] / n[:, 0, 0].sum(-1),
    "rows of rows": lambda v, n, e: (v[:, 0, 0] * n[:, :1, 0]).sum(1),
    "some edges": lambda v, n, e: v + e[3] + n[1:2],
    "chosen columns": lambda v, n, e: v[:, [1, 0]] * e[..., torch.tensor([0, 0, 1, 1, 2, 2])],
    "an extreme along an axis": lambda v, n, e: v.max(1)[0] + torch.min(n, -1).values[:, :1],
    **{each.__name__: each for each in (changes_a_contiguous_copy, changes_a_shape)},
    "a norm": lambda v, n, e: (v - n) / ((v - n).norm(dim=-1, keepdim=True) + 1),
    "options": lambda v, n, e: torch.add(v, n, alpha=2) + torch.div(e, 2, rounding_mode="floor"),
    "rounding": lambda v, n, e: v.half().double() + n.long(),
    "a branch": lambda v, n, e: v if (e > 0).any() else n,
    "a mask": lambda v, n, e: v * (e > 0).sum(1, keepdim=True),
    "a reshaped slice": lambda v, n, e: (v * e[..., :1]).reshape(-1, 3, 4)[:, 1],
    "nothing of the rows": lambda v, n, e: v.new_ones(len(v), 2) * e[:, :, 0],
    "a function with its own gradient": lambda v, n, e: Reversed.apply(v * n, False) * e,
    "an identity with its own gradient": lambda v, n, e: Reversed.apply(v * n, True) * e,
    "a checkpoint": lambda v, n, e: torch.utils.checkpoint.checkpoint(
        torch.sin, v * n, use_reentrant=False
    ),
    "vmap": lambda v, n, e: torch.vmap(torch.matmul)(v, (n * e).mT),
    "out": lambda v, n, e: v * torch.add(n.detach(), 1, out=(e * 2).detach()),
    **{each.__name__: each for each in (changes_a_view, changes_an_alias, changes_its_own_array)},
    **{each.__name__: each for each in (without_gradients, forces, hooked)},
}


@pytest.mark.parametrize("name", BUILT)
def test_what_is_built(name):
    Problem().check(BUILT[name])


def test_a_function_may_change_its_edge_rows():
    problem = Problem()
    inputs = [each.detach().clone() for each in problem.inputs]
    expected = problem.eager(changes_the_edge_data)
    torch.testing.assert_close(problem.ours(changes_the_edge_data, inputs=inputs), expected)


def test_a_change_to_the_values_behind_our_back_is_refused():
    problem = Problem()
    inputs = [each.detach() for each in problem.inputs]
    with pytest.raises(RuntimeError, match="changed values, node_data or edge_data in place"):
        problem.ours(lambda v, n, e: (inputs[0].zero_(), v)[1], inputs=inputs)


def test_rows_that_are_stored_become_real_tensors():
    problem, stored = Problem(), []

    def message(v, n, e):
        stored.append(v * n)
        return stored[-1] + e

    out, expected = problem.ours(message), problem.eager(message)
    assert type(stored[0]) is torch.Tensor
    compare(out + stored[0].sum(), expected + stored[1].sum(), problem.inputs, 1)


def test_in_a_checkpoint():
    problem = Problem()

    def message(v, n, e):
        return (v * n).sum(-1, keepdim=True) * e

    ours = torch.utils.checkpoint.checkpoint(
        lambda *inputs: problem.ours(message, "max", inputs), *problem.inputs, use_reentrant=False
    )
    compare(ours, problem.eager(message, "max"), problem.inputs, 2)


def test_dropout_draws_the_same_numbers():
    problem, results = Problem(), []
    for run in (problem.ours, problem.eager):
        torch.manual_seed(0)
        results.append(run(lambda v, n, e: v * functional.dropout(n * e, 0.5)))
    compare(*results, problem.inputs, 1)


def test_a_call_leaves_no_cycle_that_holds_its_arrays():
    problem, seen = Problem(), []

    def message(v, n, e):
        seen.append(weakref.ref(v.rows.recording))
        return v[:, 0] * e[:, 1]

    gc.disable()
    try:
        problem.ours(message)
        assert seen[0]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("message", [in_place, changes_a_view, BUILT["a network"]])
def test_without_gradients(mode, message):
    with mode():
        problem = Problem()
        torch.testing.assert_close(problem.ours(message), problem.eager(message))


def test_types_are_promoted_as_in_torch():
    problem = Problem(dtype=torch.float32)
    counts, scalar = torch.arange(6), torch.tensor(0.1, dtype=torch.float64)
    for message in (
        lambda v, n, e: v * ROW,
        lambda v, n, e: v * scalar + counts,
        lambda v, n, e: v.half() * n + (e > 0),
        lambda v, n, e: torch.where(v > 0, 1.0, 0.5) * (n > 0),
        lambda v, n, e: (v.double() / 3).float(),
    ):
        values, nodes, edges = problem.inputs
        messages = message(values[problem.src], nodes[problem.dst], edges)
        expected = loop_reduce(FOLDS["sum"], messages, problem.dst, problem.nodes)
        torch.testing.assert_close(
            problem.ours(message), expected.to(messages.dtype), rtol=1e-6, atol=1e-5
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_compared_with_a_rounded_number(dtype):
    for number in (0.1, -3.3, 1e-7, 1e5, 0.0):
        x = torch.tensor([number], dtype=dtype)

        def message(rows, number=number):
            return (rows > number) * 1.0 + (rows >= number) * 2.0

        assert Schedule([0]).reduce(reducers.sum, x, message=message).tolist() == [2]


def test_weights_multiply_the_result():
    problem = Problem()
    for name, heads in (
        ("a stack", (2,)),
        ("flattened heads", (12,)),
        ("a stack", ()),
        ("halves", (2, 1)),
    ):
        weights = torch.randn(len(problem.dst), *heads, dtype=torch.float64, requires_grad=True)

        def weighted(*rows, name=name, weights=weights):
            messages = FUSED[name](*rows)
            return messages * weights[(..., *[None] * (messages.ndim - weights.ndim))]

        for fold in ("mean", "median"):
            ours = problem.ours(FUSED[name], fold, weights=weights)
            compare(ours, problem.eager(weighted, fold), [*problem.inputs, weights], 1)


def test_every_kind_of_function_and_trees():
    problem = Problem()
    values, _, edges = problem.inputs
    kinds = torch.arange(problem.nodes) % 3

    def message(rows, edge_rows):
        return {
            "a": rows["x"] * edge_rows[0] + rows["kind"][:, None, None],
            "b": edge_rows[1][:, 0],
        }

    functions = [reducers.std, TWINS["decayed"][0], lambda m: {k: m[k][:, -1] for k in m}]
    twins = [FOLDS["std"], TWINS["decayed"][1], lambda mailbox: mailbox[:, -1]]
    results = problem.schedule.with_gather(problem.src, problem.nodes).reduce(
        functions, {"x": values, "kind": kinds}, edge_data=(edges, edges), message=message
    )
    messages = message({"x": values[problem.src], "kind": kinds[problem.src]}, (edges, edges))
    for result, twin in zip(results, twins, strict=True):
        for key in "ab":
            expected = loop_reduce(twin, messages[key], problem.dst, problem.nodes)
            torch.testing.assert_close(result[key], expected)
            torch.testing.assert_close(
                *(
                    torch.autograd.grad(each.sum(), edges, retain_graph=True)
                    for each in (result[key], expected)
                )
            )


def test_a_loop_over_the_rows_of_the_nodes():
    problem, (decayed, twin) = Problem(), TWINS["decayed"]
    values, nodes, _ = problem.inputs
    ours = problem.schedule.reduce(
        decayed, values, gather=problem.src, node_data=nodes, message=lambda v, n: n
    )
    compare(ours, loop_reduce(twin, nodes[problem.dst], problem.dst, problem.nodes), [nodes], 1)


def in_numpy(xp):
    """Messages that are fused, in a library with NumPy's names."""

    def in_place(v, n, e):
        v *= e
        v += 1
        return v

    return [
        lambda v, n, e: xp.maximum(v + e, 0) * (1 / (1 + xp.exp(-n))) - abs(v) ** 1.5,
        lambda v, n, e: xp.where(v > n, xp.sqrt(e * e + 1), xp.log1p(n * n)).clip(0.1, 1.2),
        lambda v, n, e: (xp.sin(v) * e[..., :1]).reshape(len(v), -1) + xp.tanh(n).reshape(-1, 12),
        lambda v, n, e: v[:, 0, ::2] * xp.cos(e)[:, 1, 3:] * xp.asarray([1.0, 2, 3]),
        in_place,
    ]


def as_library(problem, array):
    return [array(each.detach().numpy().astype(np.float32)) for each in problem.inputs]


def check_in_library(message, reference, array, fold="sum"):
    problem = Problem()
    values, nodes, edges = as_library(problem, array)
    src, dst = problem.src.numpy(), problem.dst.numpy()
    ours = Schedule(array(dst), problem.nodes).reduce(
        getattr(reducers, fold),
        values,
        gather=array(src),
        node_data=nodes,
        edge_data=edges,
        message=message,
    )
    v, n, e = as_library(problem, np.asarray)
    expected = loop_reduce(
        FOLDS[fold], torch.tensor(reference(v[src], n[dst], e)), problem.dst, problem.nodes
    )
    assert type(ours) is type(values)
    torch.testing.assert_close(
        torch.tensor(host(ours)), expected, rtol=1e-5, atol=1e-5, check_dtype=False
    )


@pytest.mark.parametrize("at", range(5))
@pytest.mark.parametrize("library", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_numpy_and_cupy_are_fused(library, at, built, request):
    xp = np if library == "numpy" else request.getfixturevalue("cupy")
    check_in_library(in_numpy(xp)[at], in_numpy(np)[at], xp.asarray)
    assert built == []


@pytest.mark.parametrize("library", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_stacks_and_sums_in_numpy_and_cupy(library, built, request):
    def message_in(xp):
        return lambda v, n, e: np.stack([v * xp.sum(n * e, axis=-1, keepdims=True), e], axis=1)

    xp = np if library == "numpy" else request.getfixturevalue("cupy")
    check_in_library(message_in(xp), message_in(np), xp.asarray)
    assert max(map(math.prod, built)) == 2


def changes_a_copy_and_a_shape(v, n, e):
    other = copy.copy(v)
    other += 1
    total = other * v
    total.shape = (len(v), 12)
    return total


def changes_through_asarray(v, n, e):
    before = v * e
    np.asarray(v)[:] = 1
    np.asarray(e)[:, 0] = 2
    return before + v * e


@pytest.mark.parametrize(
    "message",
    [
        lambda v, n, e: scipy.special.expit(v) * scipy.special.erf(n) + np.logaddexp(0, e),
        lambda v, n, e: np.concatenate([v, e], 2)[..., ::-1] * np.float64(2),
        lambda v, n, e: np.einsum("ehf,ehg->efg", v, e) + np.linalg.norm(n, axis=1)[:, None],
        lambda v, n, e: np.sort(v, 0) + v.T.T * isinstance(n, np.ndarray) + np.array(list(e)),
        lambda v, n, e: np.add.reduce(v, 1) + v.max(1) + v.sum(1, np.float64) * np.ndim(e),
        lambda v, n, e: np.moveaxis(v, 1, 2).reshape(-1, 12) + n.reshape(-1, 12, order="F"),
        lambda v, n, e: np.reshape(v, (len(v), 3, 4), "F"),
        changes_through_asarray,
        changes_a_copy_and_a_shape,
    ],
)
def test_any_function_in_numpy(message):
    check_in_library(message, message, np.asarray, "max")


def test_jax_with_jit_and_gradients():
    problem = Problem(dtype=torch.float32)
    src, dst = jnp.asarray(problem.src), jnp.asarray(problem.dst)

    def loss(values, nodes, edges):
        out = Schedule(dst, problem.nodes).reduce(
            reducers.logsumexp,
            values,
            gather=src,
            node_data=nodes,
            edge_data=edges,
            message=lambda v, n, e: jax.nn.relu(v + e) * n,
        )
        return (out * out).sum()

    ours = jax.jit(jax.grad(loss, (0, 1, 2)))(*as_library(problem, jnp.asarray))
    expected = problem.eager(lambda v, n, e: torch.relu(v + e) * n, "logsumexp").square().sum()
    for found, right in zip(ours, torch.autograd.grad(expected, problem.inputs), strict=True):
        np.testing.assert_allclose(found, right, 1e-4, 1e-5)


@pytest.mark.parametrize("is_jitted", [False, True])
def test_bfloat16_in_jax(is_jitted):
    def total(x):
        return Schedule(jnp.zeros(4096, int), 1).reduce(reducers.sum, x)[0, 0]

    step = jax.value_and_grad(total)
    out, gradient = (jax.jit(step) if is_jitted else step)(jnp.ones((4096, 2), jnp.bfloat16))
    assert (out.dtype, out.item(), gradient[7].tolist()) == (jnp.bfloat16, 4096, [1, 0])


def test_rows_that_only_fill_the_capacity_are_dropped(array):
    schedule = Schedule(array([1, 0, 1]), 2).padded(power_of_two=True)
    values = array([1.0, 2, 6, 1000])

    def centred(rows):
        return rows - rows.mean()

    assert schedule.reduce(reducers.sum, values, message=centred).tolist() == [-1, 1]
    same = schedule.group_apply(lambda mailbox, _: mailbox, values, message=centred)
    assert same.tolist() == [-2, -1, 3, 0]


def test_padding_under_jit_brings_no_gradient():
    schedule = Schedule(jnp.array([1, 0, 1]), 2).padded(power_of_two=True)

    @jax.jit
    def gradient(schedule, x):
        def total(x):
            rows = {"gather": jnp.array([0, 1, 0, 0]), "node_data": x}
            return schedule.reduce(reducers.sum, x, **rows, message=distance).sum()

        return jax.grad(total)(x)

    def distance(a, b):
        return jnp.sqrt((a - b) ** 2)

    assert gradient(schedule, jnp.array([0.0, 5])).tolist() == [-3, 3]


@pytest.mark.parametrize(("edges", "nodes"), [(0, 0), (0, 3), (1, 1), (6, 6), (2, 6)])
def test_as_many_edges_as_nodes_heads_or_none(edges, nodes):
    dst, x = torch.arange(edges) % max(nodes, 1), torch.randn(nodes, 2, 6, dtype=torch.float64)
    scale = ROW.clone().requires_grad_()

    def message(v):
        return (v * scale + ROW[:2, None]).flatten(1) + (v * v).sum(-1)[:, :1]

    ours = Schedule(dst, nodes).reduce(reducers.sum, x, gather=dst, message=message)
    compare(ours, torch.zeros(nodes, 12).double().index_add(0, dst, message(x[dst])), [scale], 1)


@pytest.mark.parametrize(
    ("message", "error", "words"),
    [
        ("relu", TypeError, "message must be a function"),
        (lambda v: None, TypeError, "the message must be .* got NoneType"),
        (lambda v: {}, ValueError, "returned no array"),
        (lambda v: v.sum(0), ValueError, "needs a row for each of the 3 edges"),
        (lambda v: np.ones(3), TypeError, "must be in torch"),
        (lambda v: v > 0, TypeError, "floating-point values, got bool"),
        (lambda v: v + torch.ones(5), RuntimeError, "size of tensor a"),
        (lambda v: v[:, 4], IndexError, "out of bounds"),
        (lambda v: v[:, :2], ValueError, r"weights has shape \(3, 4\)"),
        (lambda v, e: v, TypeError, "missing 1 required"),
    ],
)
def test_errors(message, error, words):
    with pytest.raises(error, match=words):
        Schedule([1, 0, 1]).reduce(
            reducers.sum, torch.ones(3, 4), weights=torch.ones(3, 4), message=message
        )
