"""From how many values in all messages a fused sum beats PyG's: `LEAST_SUMMED_VALUES`."""

import copy
from functools import partial
from unittest import mock

import torch

from bucketing.pyg import break_even, fuse

from .layers import FEATURES, LAYERS, make_graph, step
from .measuring import in_turns

SUMMING = ("SAGEConv, mean", "GCNConv, cached", "GATConv, four heads")
EDGES = {
    "cpu": (1_000, 3_000, 10_000, 30_000, 100_000),
    "cuda": (10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000),
}


def run(options, device="cpu"):
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    threshold = break_even.LEAST_SUMMED_VALUES[device]
    for edges in EDGES[device]:
        graph = make_graph("power law", edges, device)
        for name in SUMMING:
            if not options.wants(name, edges):
                continue
            plain = LAYERS[name]().to(device)
            layers = {"always fused": fuse(copy.deepcopy(plain)), "PyG": plain}
            steps = {label: partial(step, layer, *graph) for label, layer in layers.items()}
            with mock.patch.dict(break_even.LEAST_SUMMED_VALUES, {device: 0}):
                times = in_turns(steps, wait)
            yield {
                "layer": name,
                "values": edges * FEATURES,
                **times,
                "PyG / always fused": times["PyG"] / times["always fused"],
                "fuse chooses": "ours" if edges * FEATURES >= threshold else "PyG",
            }


def run_on_gpu(options):
    yield from run(options, "cuda")
