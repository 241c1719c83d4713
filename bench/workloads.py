"""Generated ids, about ten edges a node unless the shape says otherwise. `xp` is NumPy or CuPy."""

from typing import NamedTuple

import numpy as np

SCATTER = 0x2545F4914F6CDD1D


def node_count(edges):
    return max(edges // 10, 1) if edges > 10_000 else edges * 27 // 100


def uniform(edges, xp, random):
    return random.integers(0, node_count(edges), edges)


def power_law(edges, xp, random):
    nodes = node_count(edges)
    permutation = xp.argsort(random.random(nodes))
    return permutation[(nodes * random.random(edges) ** 3).astype(np.int64)]


def rmat(edges, xp, random):
    """Graph500's destinations, not shuffled: each bit is set with probability b + d = 0.24."""
    ids = xp.zeros(edges, np.int64)
    for _ in range(round(np.log2(node_count(edges)))):
        ids <<= 1
        ids |= random.random(edges, dtype=np.float32) < 0.24
    return ids


def one_hub(edges, xp, random):
    return xp.where(random.random(edges) < 0.9, 7, uniform(edges, xp, random))


def mostly_degree_one(edges, xp, random):
    ids = xp.argsort(random.random(edges))
    return xp.where(random.random(edges) < 0.95, ids, ids // 50)


def outlier(edges, xp, random):
    ids = power_law(edges, xp, random)
    ids[edges // 2] = 2**61
    return ids


SHAPES = {
    "power law": power_law,
    "uniform": uniform,
    "R-MAT": rmat,
    "sorted": lambda edges, xp, random: xp.sort(power_law(edges, xp, random)),
    "one hub": one_hub,
    "mostly degree one": mostly_degree_one,
    "scattered": lambda *job: power_law(*job) * SCATTER & 2**62 - 1,
    "shared low bits": lambda *job: power_law(*job) << 32,
    "shared high bits": lambda *job: power_law(*job) + 2**62,
    "one outlier": outlier,
    "a hub among scattered": lambda *job: one_hub(*job) * SCATTER & 2**62 - 1,
}


class Workload(NamedTuple):
    shape: str
    edges: int
    job: str = "schedule"
    """Or "group"."""
    dtype: str = "int64"
    listed: int = 0
    """The length of `recv_ids`."""
    library: str = "numpy"
    shuffled_ids: bool = False
    """Whether the message ids are in random order rather than 0, 1, 2, ..."""

    @property
    def label(self):
        parts = {
            self.shape: True,
            "grouping": self.job == "group",
            self.dtype: self.dtype != "int64",
            f"{self.listed:,} recv_ids": self.listed > 0,
            self.library: self.library != "numpy",
            "shuffled msg_ids": self.shuffled_ids,
        }
        return ", ".join(part for part, applies in parts.items() if applies)

    def arguments(self, xp=np):
        """For `degree_bucketing` or `group_edge_by_node_degree`."""
        random = xp.random.default_rng(self.edges)
        keys = SHAPES[self.shape](self.edges, xp, random).astype(self.dtype, copy=False)
        ids = xp.arange(self.edges, dtype=self.dtype)
        if self.shuffled_ids:
            ids = xp.argsort(random.random(self.edges)).astype(self.dtype)
        if self.job == "group":
            return keys, uniform(self.edges, xp, random).astype(self.dtype), ids
        return ids, keys, xp.arange(self.listed, dtype=self.dtype) if self.listed else None
