import functools

import jax
import numpy as np
import pytest
import torch

from bucketing import CycleError, Graph, LevelSchedule, propagate, reducers
from examples import tree_lstm

from .loops import assert_same_with_gradients, host


def reduce(mailbox):
    return (mailbox.cumsum(1) * 0.25).sum(1)


def update(data, reduced):
    return data - reduced / 4


def random_dag(random, nodes=25):
    pairs = random.integers(nodes, size=(2, 60))
    return Graph(
        *random.permutation(nodes)[np.sort(pairs[:, pairs[0] != pairs[1]], axis=0)], nodes + 1
    )


def by_recursion(graph, x, reduce=reduce):
    @functools.cache
    def state(node):
        inputs = [state(source) for source in graph.src[graph.dst == node].tolist()]
        return update(x[node], reduce(torch.stack(inputs)[None])[0] if inputs else 0)

    return torch.stack([state(node) for node in range(len(x))])


@pytest.mark.parametrize("reverse", [False, True])
def test_equals_recursion(array, reverse, random):
    graph, x = random_dag(random, 12), random.normal(size=(13, 2))
    expected = by_recursion(graph.reversed() if reverse else graph, torch.tensor(x))
    out = propagate(graph, reduce, update, array(x), reverse=reverse)
    np.testing.assert_allclose(host(out), expected, rtol=1e-4, atol=1e-5)


def test_gradients_over_a_batch(random):
    graphs = [random_dag(random) for _ in range(3)]
    x, plan = torch.randn(78, 2, dtype=torch.float64, requires_grad=True), LevelSchedule(graphs)
    for ours, twin in ((reduce, reduce), (reducers.median, lambda m: m.median(1).values)):
        expected = torch.cat(
            [by_recursion(*pair, twin) for pair in zip(graphs, x.split(26), strict=True)]
        )
        assert_same_with_gradients(propagate(plan, ours, update, x), expected, x)


def test_jax_gradients():
    graph = Graph([0, 0, 1], [1, 2, 2])
    paths = jax.jit(
        jax.grad(lambda x: propagate(graph, lambda m: m.sum(1), lambda a, b: a + b, x)[2])
    )
    assert paths(np.ones(3, np.float32)).tolist() == [2, 1, 1]


def test_scattered_ids_and_no_edges():
    total = functools.partial(propagate, reduce_fn=lambda m: m.sum(1), update_fn=np.add)
    assert total(Graph([50, 7], [7, -1]), node_data=np.array([1, 2, 4])).tolist() == [7, 6, 4]
    assert total(Graph([], [], 2), node_data=np.array([1, 2]), empty=np.array(5)).tolist() == [6, 7]
    with pytest.raises(ValueError, match="node_data needs a row for each of 2 nodes"):
        total(Graph([0], [1]), node_data=np.ones(3))
    with pytest.raises(CycleError):
        total(Graph([0], [0]), node_data=np.ones(1))


CHAIN = Graph([0, 1], [1, 2])


def test_dict_states_go_by_their_keys():
    out = propagate(
        CHAIN,
        lambda mailboxes: {key: mailboxes[key].sum(1) for key in sorted(mailboxes)},
        lambda data, reduced: {key: data[key] + reduced[key] for key in reduced},
        {"h": np.ones(3), "c": np.full(3, 100)},
        empty={"h": np.zeros(()), "c": np.zeros(())},
    )
    assert (out["h"].tolist(), out["c"].tolist()) == ([1, 2, 3], [100, 200, 300])


def test_graphs_from_a_generator():
    out = propagate((CHAIN for _ in range(2)), lambda m: m.sum(1), np.add, np.ones(6))
    assert out.tolist() == [1, 2, 3] * 2


def test_empty_may_be_a_number_and_is_never_written_to():
    assert propagate(CHAIN, lambda m: m.sum(1), np.add, np.ones(3), empty=5).tolist() == [6, 7, 8]
    empty = torch.zeros(())
    out = propagate(CHAIN, lambda m: m.sum(1), lambda d, r: r.add_(d), torch.ones(3), empty=empty)
    assert (out.tolist(), empty) == ([1, 2, 3], 0)


def test_a_cycle_is_named_in_its_own_graph():
    with pytest.raises(CycleError, match=r"(?s)10 -> 20 -> 30 -> 10.*graph 1 of the batch"):
        LevelSchedule([CHAIN, Graph([10, 20, 30], [20, 30, 10])], reverse=True)


def test_the_tree_lstm_equals_its_recursive_definition():
    graphs, model = tree_lstm.library_functions()[:12], tree_lstm.TreeLSTM(4).double()
    expected = torch.stack([model.by_recursion(graph) for graph in graphs])
    assert_same_with_gradients(
        model(graphs)[tree_lstm.roots(graphs)], expected, list(model.parameters())
    )
