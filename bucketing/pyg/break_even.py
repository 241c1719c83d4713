"""Which calls are so small that PyG has finished before lazy rows repay.

A compiled model must not depend on the size of its graph, so none of its calls is.
"""

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, aggr

from ..reducing.trees import flattened
from . import equivalents, fusibility
from .aggregation import BucketAggregation

LEAST_SUMMED_VALUES = {"cpu": 1_000_000, "cuda": 50_000_000}
"""Below this many values in all messages, PyG has added them up before a schedule is built.
The benchmarks `break-even` and `gpu-break-even` measure it. CUDA's is an estimate until then."""
OTHER_REDUCERS_GAIN = 4
"""PyG is slower at other reducers than sums, so those repay from that many times fewer values."""
UNHELPED_GAIN = 1 / 4
"""A layer that builds its messages anyway needs more values, for the recording to cost little."""


def is_too_small(
    layer: MessagePassing,
    aggregation: aggr.Aggregation | None,
    edge_index: Tensor,
    inputs: list[object],
    is_helped: bool,
) -> bool:
    """`aggregation` is the one that our reducers stand in for."""
    if torch.compiler.is_compiling() or not fusibility.is_edge_list(edge_index):
        return False
    # Attention's scores are few, but the messages that follow them are not.
    heads, channels = vars(layer).get("heads"), vars(layer).get("out_channels")
    features = heads * channels if type(heads) is int and type(channels) is int else 1
    for rows in flattened(inputs):
        if isinstance(rows, Tensor) and -rows.ndim <= layer.node_dim < rows.ndim:
            features = max(features, rows.numel() // max(rows.shape[layer.node_dim], 1))
    if not is_helped:
        gain = UNHELPED_GAIN
    elif aggregation is None:
        gain = OTHER_REDUCERS_GAIN if isinstance(layer.aggr_module, BucketAggregation) else 1
    else:
        gain = 1 if equivalents.is_only_sums(aggregation) else OTHER_REDUCERS_GAIN
    return _is_small(edge_index.shape[1] * features, edge_index.device, gain)


def repays_on_messages(aggregation: aggr.Aggregation, messages: Tensor) -> bool:
    """Whether our reducers are worth a schedule for messages that PyG has built."""
    if equivalents.is_only_sums(aggregation):
        gain = UNHELPED_GAIN
    elif type(aggregation) is aggr.SoftmaxAggregation:
        gain = OTHER_REDUCERS_GAIN
    else:
        return True
    return torch.compiler.is_compiling() or not _is_small(messages.numel(), messages.device, gain)


def _is_small(values: int, device: torch.device, gain: float) -> bool:
    return isinstance(values, int) and values * gain < LEAST_SUMMED_VALUES.get(device.type, 0)
