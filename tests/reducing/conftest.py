import numpy as np
import pytest
import torch

from bucketing_kernels.cuda.device import import_cupy


def to_jax(array):
    import jax.numpy as jnp

    return jnp.asarray(array)


LIBRARIES = {
    "numpy": np.asarray,
    "torch": torch.tensor,
    "jax": to_jax,
    "cupy": lambda array: import_cupy().asarray(array),
    "torch on cuda": lambda array: torch.tensor(array, device="cuda"),
}


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.gpu] * (name in ("cupy", "torch on cuda")))
        for name in LIBRARIES
    ]
)
def array(request):
    """Makes an array of one library."""
    return lambda values: LIBRARIES[request.param](np.asarray(values))


@pytest.fixture
def graph(random):
    """Sources and destinations among 30 nodes, with a hub, and with nodes 0 and 29 isolated."""
    dst = 1 + (28 * random.random(120) ** 3).astype(int)
    return random.integers(30, size=120), dst
