"""`message=` in JAX, against the same function on gathered arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bucketing import Schedule, reducers

NODES, EDGES = 12, 40
SRC, DST = map(jnp.asarray, np.random.default_rng(0).integers(NODES, size=(2, EDGES)))
MASK = np.arange(6) % 3 > 0


@jax.custom_jvp
def relu(x):
    """Not JAX's own, despite its name."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda tangent, _, x: tangent * 7)


def by_head(rows):
    return rows.reshape(len(rows), 2, 3)


FUSED = {
    "arithmetic": lambda v, n, e, p: (v - n) * p / (1 + e * e) - v**2 + n**3 + (v * v + 1) ** -2,
    "roots": lambda v, n, e, p: jnp.sqrt(v * v + 1) * jax.lax.rsqrt(n * n + 2) + (n * n + 1) ** 0.3,
    "functions": lambda v, n, e, p: jnp.log1p(jnp.exp(v)) * jnp.sin(n) + jnp.tanh(v + e),
    "kinks": lambda v, n, e, p: jax.nn.relu(v) + 3 * abs(n) + jnp.clip(v, 0, 1) + jnp.maximum(v, n),
    "activations": lambda v, n, e, p: jax.nn.gelu(v) + jax.nn.elu(n) + jax.nn.softplus(v + e),
    "more of them": lambda v, n, e, p: jax.nn.leaky_relu(v) + jax.nn.silu(n) * jax.nn.sigmoid(e),
    "choices": lambda v, n, e, p: jnp.where((v > 0) & ~(n < e) & MASK, v, 2) * (n > 0),
    "heads": lambda v, n, e, p: (by_head(v * n).mean(-1, keepdims=True) * by_head(v)).reshape(
        -1, 6
    ),
    "a norm": lambda v, n, e, p: v * jnp.linalg.norm(n - e + 0.1, axis=-1)[:, None],
    "slices": lambda v, n, e, p: (
        jax.lax.slice_in_dim(v, 1, 5, 2, 1) * n[:, 0][:, None] + jnp.split(v * p, 3, -1)[1]
    ),
    "joined": lambda v, n, e, p: jnp.stack([jnp.concatenate([v, e], 1), jnp.tile(e, 2)], 1) * 2,
    "transposed": lambda v, n, e, p: by_head(v).transpose(0, 2, 1) * p[:2],
    "a number's shape": lambda v, n, e, p: v[:, :1] + jnp.ones_like(n) * p.sum(),
    "detached": lambda v, n, e, p: jax.lax.stop_gradient(v * n) * v,
    "a layer on the edges": lambda v, n, e, p: v * (e @ jnp.outer(p, p)),
    "dropout": lambda v, n, e, p: v * jax.random.bernoulli(jax.random.key(0), 0.5, v.shape),
}
BUILT = {
    "a matrix": lambda v, n, e, p: v @ jnp.outer(p, p),
    "across the edges": lambda v, n, e, p: v - v.mean(0),
    "its own derivative": lambda v, n, e, p: relu(v),
    "rounded": lambda v, n, e, p: v.astype(jnp.bfloat16).astype(v.dtype) * 3,
    "reversed": lambda v, n, e, p: v[::-1] + n,
}


@pytest.fixture
def inputs(random):
    """Halves, so that many lie at a kink."""
    shapes = [(NODES, 6), (NODES, 6), (EDGES, 6), (6,)]
    return [jnp.asarray(random.integers(-3, 4, shape) / 2, jnp.float32) for shape in shapes]


def ours(message, v, n, e, p):
    rows = {"gather": SRC, "node_data": n, "edge_data": e}
    return Schedule(DST, NODES).reduce(reducers.sum, v, **rows, message=lambda *x: message(*x, p))


def plain(message, v, n, e, p):
    return jax.ops.segment_sum(message(v[SRC], n[DST], e, p), DST, NODES)


def with_gradients(layer, message, wanted=(0, 1, 2, 3)):
    def loss(*inputs):
        out = layer(message, *inputs)
        return (out * jnp.cos(jnp.arange(out.size)).reshape(out.shape)).sum(), out

    return jax.grad(loss, wanted, has_aux=True)


def assert_close(found, expected):
    for one, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(one, other, 1e-4, 1e-4)


@pytest.mark.parametrize("name", FUSED | BUILT)
def test_values_and_gradients(name, inputs):
    message = (FUSED | BUILT)[name]
    expected = jax.jit(with_gradients(plain, message))(*inputs)
    assert_close(jax.jit(with_gradients(ours, message))(*inputs), expected)
    has_gather = "name=_take" in str(jax.make_jaxpr(lambda *x: ours(message, *x))(*inputs))
    assert has_gather == (name in BUILT)


def test_eagerly_batched_and_for_one_gradient(inputs):
    message = FUSED["arithmetic"]
    steps = [with_gradients(layer, message, 1) for layer in (ours, plain)]
    assert_close(*(step(*inputs) for step in steps))
    batch = jnp.stack([inputs[0], -inputs[0]])
    assert_close(*(jax.vmap(step, (0, None, None, None))(batch, *inputs[1:]) for step in steps))


def test_a_function_that_needs_real_arrays_gets_them(inputs):
    stored = {}

    def stores(v, n, e, p):
        stored["rows"] = v * n
        return stored["rows"]

    def branches(v, n, e, p):
        return v if np.asarray(v).sum() > 0 else -v

    for message in (stores, branches):
        assert_close(ours(message, *inputs), plain(message, *inputs))
    ours(stores, *inputs)
    assert_close(stored["rows"], inputs[0][SRC] * inputs[1][DST])


def test_other_reducers_and_several_results(inputs):
    v, n, *_ = inputs
    schedule, wanted = Schedule(DST, NODES), [reducers.median, reducers.max]

    def message(rows, node_rows):
        return {"product": rows * node_rows, "ones": jnp.ones(rows.shape)}

    found = schedule.reduce(wanted, v, gather=SRC, node_data=n, message=message)
    assert_close(found, schedule.reduce(wanted, message(v[SRC], n[DST])))
    shares = schedule.group_apply(reducers.softmax, v, gather=SRC, node_data=n, message=jnp.add)
    assert_close(shares, schedule.group_apply(reducers.softmax, v[SRC] + n[DST]))
