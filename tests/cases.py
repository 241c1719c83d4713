"""Seeded inputs, and the check that every backend's tests share."""

import numpy as np

import bucketing

from . import reference

INT64 = np.iinfo(np.int64)


def power_law(random, edges):
    nodes = edges // 6 + 1
    return random.permutation(nodes)[(nodes * random.random(edges) ** 3).astype(int)]


def scattered(random, edges):
    pool = random.integers(INT64.min, INT64.max, edges // 6 + 1, endpoint=True)
    return pool[power_law(random, edges)]


def distinct_degrees(random, edges):
    nodes = random.permutation(int((2 * edges) ** 0.5) + 2)
    return random.permutation(np.repeat(nodes, np.arange(1, len(nodes) + 1))[:edges])


def with_outlier(random, edges):
    ids = power_law(random, edges)
    ids[edges // 2 : edges // 2 + 1] = 2**61
    return ids


def sorted_but_for_one(random, edges):
    ids = np.sort(power_law(random, edges))
    ids[random.integers(edges + 1) :][:1] = -1
    return ids


def picked_from(values, dtype):
    return lambda random, edges: random.choice(np.array(values, dtype), edges)


SHAPES = {
    "power law": power_law,
    "int32": lambda random, edges: power_law(random, edges).astype(np.int32),
    "negative": lambda random, edges: power_law(random, edges) - edges // 12,
    "sorted": lambda random, edges: np.sort(power_law(random, edges)),
    "sorted, scattered": lambda random, edges: np.sort(scattered(random, edges)),
    "sorted but for one": sorted_but_for_one,
    "one node": lambda random, edges: np.full(edges, 5),
    "one hub": lambda random, edges: power_law(random, edges) * (random.random(edges) < 0.2),
    "degree one": lambda random, edges: random.permutation(edges),
    "distinct degrees": distinct_degrees,
    "scattered": scattered,
    "all distinct, scattered": lambda random, edges: random.integers(2**62, size=edges),
    "shared low bits": lambda random, edges: power_law(random, edges) << 40,
    "outlier": with_outlier,
    "top of int64": lambda random, edges: INT64.max - power_law(random, edges),
    "bottom of int64": lambda random, edges: INT64.min + power_law(random, edges),
    "int32 extremes": picked_from([-(2**31), -1, 0, 2**31 - 1], np.int32),
    "int64 extremes": picked_from([INT64.min, -1, 0, INT64.max], np.int64),
    "33 bits": picked_from([0, 1, 2**32 - 1, 2**32], np.int64),
}


def payload(random, keys):
    """Message ids of every width that a backend packs differently."""
    count, info = len(keys), np.iinfo(keys.dtype)
    ranges = [(0, 2**19), (-(2**30), 2**30), (info.min, info.max), (0, min(info.max, 2**45))]
    if info.bits == 64:
        ranges += [(2**32 - 3, 2**32 - 2), (2**32 - 2, 2**32 - 1)]
    choice = random.integers(len(ranges) + 2)
    if choice < len(ranges):
        return random.integers(*ranges[choice], count, dtype=keys.dtype, endpoint=True)
    return None if choice == len(ranges) else np.arange(count, dtype=keys.dtype) + 7


def listed_nodes(random, keys):
    """Some nodes with messages, and some neighbouring ids that may have none, with repeats."""
    some = random.choice(keys, len(keys) // 4 + 1) if len(keys) else np.zeros(3, keys.dtype)
    return random.permutation(np.concatenate([some, some ^ 1, some[::3] ^ 2]))


def check_both_functions(backend, keys, random):
    first, second, listed = payload(random, keys), payload(random, keys), listed_nodes(random, keys)
    check(backend, "degree_bucketing", first, keys, None)
    check(backend, "degree_bucketing", second, keys, listed)
    other_ends = keys[::-1].copy() if first is None else first
    check(backend, "group_edge_by_node_degree", keys, other_ends, second)


def check(backend, function, *arguments):
    result = getattr(bucketing, function)(*arguments, backend=backend)
    assert reference.as_lists(result) == getattr(reference, function)(*arguments)
    width = max(argument.itemsize for argument in arguments if argument is not None)
    assert {array.dtype for array in result} == {np.dtype(f"i{width}")}
