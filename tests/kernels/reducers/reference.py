"""A `Target`'s contract as a loop over nodes in float64, and checks to put any target through.

The checks take NumPy arrays, and a target that takes and returns them.
"""

import math

import numpy as np

from bucketing_kernels.reducers.contract import Statistic

from .running import OnTarget

STATISTICS = [
    *map(Statistic, ("sum", "mean", "min", "max", "var", "std", "median")),
    Statistic("quantile", 0.375),
    Statistic("topk_sum", 3),
    Statistic("trimmed_mean", 0.25),
    Statistic("lower", 0.875),
    Statistic("higher", 0.875),
    Statistic("logsumexp"),
]


def one_node(statistic, messages):
    """The result for one feature's messages, and its slope by each. NaN marks an unused message."""
    kind, setting = statistic
    count, slopes = len(messages), np.full(len(messages), np.nan)
    nans = np.flatnonzero(np.isnan(messages))
    order = np.argsort(messages, kind="stable")
    if kind in ("var", "std"):
        distances = messages - messages.mean()
        variance = (distances**2).mean() * (np.ptp(messages) != 0)
        if kind == "var":
            return variance, 2 * distances / count
        return np.sqrt(variance), distances / count / np.sqrt(
            variance
        ) if variance else 0 * distances
    if kind == "logsumexp":
        result = np.logaddexp.reduce(messages)
        return result, np.exp(messages - result)
    if kind in ("min", "max", "median"):
        best = {"min": order[0], "max": messages.argmax(), "median": order[(count - 1) // 2]}[kind]
        chosen = nans[0] if len(nans) else best
        slopes[chosen] = 1
        return messages[chosen], slopes
    if kind in ("lower", "higher"):
        chosen = order[(math.floor if kind == "lower" else math.ceil)(setting * (count - 1))]
        slopes[chosen] = 1
        return messages[chosen], slopes
    if kind == "quantile":
        position = count - 1 if len(nans) else setting * (count - 1)
        low, high, share = order[math.floor(position)], order[math.ceil(position)], position % 1
        slopes[high] = share
        slopes[low] = 1 - share
        step = messages[high] - messages[low]
        if share < 0.5:
            return messages[low] + share * step, slopes
        return messages[high] - (1 - share) * step, slopes
    cut = int(setting * count)
    used = {"topk_sum": order[-int(setting) :], "trimmed_mean": order[cut : count - cut]}
    used = used.get(kind, order)
    slopes[used] = weight = 1 / len(used) if "mean" in kind else 1
    return weight * messages[used].sum(), slopes


@np.errstate(all="ignore")
def loop_over_nodes(statistic, messages, index, num_nodes, fill, upstream):
    """The result, and each message's gradient."""
    result, gradient = (
        np.full((num_nodes, messages.shape[1]), float(fill)),
        np.zeros(messages.shape),
    )
    for node in np.unique(index):
        edges = np.flatnonzero(index == node)
        for feature in range(messages.shape[1]):
            own = messages[edges, feature].astype(np.float64)
            result[node, feature], slopes = one_node(statistic, own)
            is_used = ~np.isnan(slopes) | (statistic.kind in ("var", "std", "logsumexp"))
            gradient[edges, feature] = np.where(is_used, slopes * upstream[node, feature], 0)
    return result, gradient


def graph_of_degrees(random, degrees):
    """An index with these degrees among as many nodes without edges, and the number of nodes."""
    num_nodes = 2 * len(degrees) + 1
    nodes = 1 + random.permutation(num_nodes - 2)[: len(degrees)]
    return random.permutation(np.repeat(nodes, degrees)), num_nodes


def awkward_values(random, shape, dtype, is_finite=False):
    """By feature in turn: normal values, heavy ties and both zeros, a few NaN, a few infinities."""
    values = random.normal(size=shape)
    values[:, 1::4] = random.choice([-1, -0.0, 0, 2], values[:, 1::4].shape)
    for first, special in () if is_finite else ((2, [np.nan, -np.nan]), (3, [np.inf, -np.inf])):
        part = values[:, first::4]
        part[:] = np.where(
            random.random(part.shape) < 0.06, random.choice(special, part.shape), part
        )
    return values.astype(dtype)


def assert_close(ours, expected, dtype, name=""):
    """Within rounding of the largest finite value of each row, since sums cancel."""
    assert (ours.dtype, ours.shape) == (dtype, expected.shape), name
    finite = np.where(np.isfinite(expected), abs(expected), 0)
    scale = 1 + finite.max(1, keepdims=True, initial=0)
    tolerance = 300 * np.finfo(dtype).eps
    np.testing.assert_allclose(ours / scale, expected / scale, 0, tolerance, err_msg=name)


@np.errstate(all="ignore")
def check_reduce(target, statistics, index, num_nodes, values, gather=None, weights=None):
    """The results with and without saving, and both gradients."""
    random, dtype, fill = np.random.default_rng(len(index)), values.dtype, 7.0
    graph = OnTarget(target, index, num_nodes, gather, len(values))
    plain = values if gather is None else values[gather]
    heads = 1 if weights is None else weights.shape[1]
    scales = 1 if weights is None else np.repeat(weights, values.shape[1] // heads, axis=1)
    upstreams = [random.normal(size=(num_nodes, values.shape[1])).astype(dtype) for _ in statistics]
    expected = [
        loop_over_nodes(statistic, plain * scales, index, num_nodes, fill, upstream)
        for statistic, upstream in zip(statistics, upstreams, strict=True)
    ]
    for saves in (False, True):
        results = graph.reduce(statistics, values, weights, fill, saves)
        for statistic, result, (right, _) in zip(statistics, results, expected, strict=True):
            assert_close(result, right, dtype, statistic.kind)

    ours, *of_weights = graph.backward(upstreams)
    of_messages, of_values = sum(gradient for _, gradient in expected), np.zeros(values.shape)
    np.add.at(of_values, np.arange(len(index)) if gather is None else gather, of_messages * scales)
    if any(statistic.kind in ("var", "std") for statistic in statistics):
        # Beside an infinite message, the order of a sum decides between infinity and NaN.
        ours, of_values = (np.where(np.isinf(each), np.nan, each) for each in (ours, of_values))
    assert_close(ours, of_values, dtype, "the gradient of the values")
    if weights is not None:
        parts = (of_messages * plain).reshape(len(index), heads, values.shape[1] // heads)
        assert_close(of_weights[0], parts.sum(2), dtype, "the gradient of the weights")


@np.errstate(all="ignore")
def check_softmax(target, index, num_nodes, scores):
    upstream = np.random.default_rng(0).normal(size=scores.shape).astype(scores.dtype)
    expected, gradient = np.zeros((2, *scores.shape))
    for node in np.unique(index):
        own, change = scores[index == node].astype(np.float64), upstream[index == node]
        powers = np.exp(own - own.max(0))
        expected[index == node] = shares = powers / powers.sum(0)
        gradient[index == node] = shares * (change - (shares * change).sum(0))
    graph, tolerance = OnTarget(target, index, num_nodes), 100 * np.finfo(scores.dtype).eps
    np.testing.assert_allclose(
        graph.softmax(scores), expected, tolerance, np.finfo(scores.dtype).tiny
    )
    assert_close(graph.softmax_backward(upstream), gradient, scores.dtype)


def check_layout(target, index, num_nodes):
    by_node = {}
    for edge, node in enumerate(index.tolist()):
        by_node.setdefault(node, []).append(edge)
    nodes = sorted(by_node, key=lambda node: (len(by_node[node]), node))
    unused = min(num_nodes, len(index)) - len(nodes)
    starts = np.cumsum([0, *(len(by_node[node]) for node in nodes)]).tolist()
    edges = [edge for node in nodes for edge in by_node[node]]
    expected = [nodes + [-1] * unused, starts + [len(index)] * unused, edges]
    layouts = [target.lay_out(index, num_nodes)]
    if num_nodes < 10**6 and (np.diff(index) >= 0).all():
        ptr = np.searchsorted(index, np.arange(num_nodes + 1)).astype(index.dtype)
        layouts.append(target.lay_out_offsets(ptr, len(index)))
    for layout in layouts:
        assert [array.tolist() for array in layout] == expected
        assert {array.itemsize for array in layout} == {4 if num_nodes < 2**31 else 8}
        assert target.receivers(layout).tolist() == index.tolist()
