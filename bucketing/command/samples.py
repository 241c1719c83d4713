"""Generated ids, for the demo and the self-test."""

import numpy as np

from bucketing_kernels.ordering import Ids


def power_law(edges: int, nodes: int, seed: int = 0) -> Ids:
    random = np.random.default_rng(seed)
    return random.permutation(nodes)[(nodes * random.random(edges) ** 3).astype(np.int64)]
