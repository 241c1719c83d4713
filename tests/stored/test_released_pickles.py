"""What a release pickled must keep opening. The files beside this one are never written again."""

import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from bucketing import Schedule, propagate, reducers
from bucketing.pyg import fusion_report

STORED = Path(__file__).parent / "pickles_0_2_0"
INDEX = [3, 1, 3, 7, 3, 1, 0]


def load(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize(
    ("library", "array"), [("numpy", np.array), ("torch", torch.tensor), ("jax", jnp.array)]
)
def test_schedules(library, array):
    stored, values = load(f"schedules_{library}"), array([1.0, 2, 4, 8, 16, 32, 64])
    exact = Schedule(array(INDEX), 9)
    for name, schedule in (
        ("exact", exact),
        ("split", exact),
        ("padded", exact.padded(1)),
        ("power of two", exact.padded(power_of_two=True)),
    ):
        for old, new in zip(stored[name], schedule, strict=True):
            assert (old.nodes.tolist(), old.edges.tolist()) == (
                new.nodes.tolist(),
                new.edges.tolist(),
            )
            assert (type(old.edges), old.edges.dtype) == (type(values), array(INDEX).dtype)
        for fn in (reducers.sum, lambda mailbox, *_: mailbox.sum(1)):
            assert stored[name].reduce(fn, values).tolist() == [64, 34, 0, 21, 0, 0, 0, 8, 0]
    assert stored["power of two"].edge_capacity == 8
    for name in ("empty", "empty padded"):
        assert stored[name].is_padded == (name == "empty padded")
        assert stored[name].reduce(lambda m, *_: m.sum(1), values[:0]).tolist() == [0, 0, 0]


def test_reducers():
    mailbox = np.array([[4.0, 2, 9]])
    found = [each(mailbox).item() for each in [*load("reducers"), load("own_reducer")]]
    assert found == [4, 3, 13, 4, 7.25]


def test_the_pickles_of_0_3_0():
    stored = pickle.loads((STORED.with_name("pickles_0_3_0") / "plain.pickle").read_bytes())
    results = stored["schedule"].reduce(stored["reducers"], np.array([1.0, 2, 4]))
    assert [each.tolist() for each in results] == [[0, 5, 2], [0, 1.75, 2], [0, 4.5, 2]]
    assert propagate(stored["levels"], reducers.sum, np.add, np.ones(3)).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "folder", ["pickles_0_2_0", "pickles_0_3_0", "fused_version_2", "fused_version_3"]
)
def test_models(folder):
    stored = torch.load(STORED.with_name(folder) / "models.pt", weights_only=False)
    for model, expected in zip(stored["models"], stored["outputs"], strict=True):
        torch.testing.assert_close(model(stored["x"], stored["edge_index"]), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_fused_model_of_0_3_0_is_still_fused_and_can_be_scripted():
    stored = torch.load(STORED.with_name("pickles_0_3_0") / "models.pt", weights_only=False)
    scripted = torch.jit.script(stored["models"][0])
    torch.testing.assert_close(scripted(stored["x"], stored["edge_index"]), stored["outputs"][0])
    assert [fusion_report(model) for model in stored["models"]] == [{"": "fused"}] * 3


def test_level_schedules():
    def run(plan):
        def digits(mailbox):
            return mailbox @ 10.0 ** np.arange(mailbox.shape[1])

        return propagate(plan, digits, np.add, np.arange(1.0, plan.num_nodes + 1)).tolist()

    forward, both_reversed, without_edges = load("levels")
    assert run(forward) == [1, 2, 4, 218, 5, 764, 7]
    assert run(both_reversed)[:7] == [741, 12, 73, 10, 11, 6, 7]
    assert run(without_edges) == [1, 2]
