"""Which calls are so small that PyG has finished before lazy rows repay.

A compiled model must not depend on the size of its graph, so none of its calls is.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, aggr

from ..reducing.trees import flattened
from . import equivalents, fusibility
from .aggregation import BucketAggregation

LEAST_SUMMED_VALUES = {"cpu": 1_000_000, "cuda": 50_000_000}
"""Below this many values in all messages, PyG has added them up before a schedule is built.
The benchmarks `break-even` and `gpu-break-even` measure it. CUDA's is an estimate until then."""
FORMULA_GAIN, OTHER_REDUCERS_GAIN = 1.6, 4
"""PyG is slower at messages of several inputs, and at other reducers than sums. For those, lazy
rows repay from that many times fewer values."""
UNHELPED_GAIN = 1 / 4
"""A layer that builds its messages anyway needs more values, for the recording to cost little."""


def is_too_small(
    layer: MessagePassing,
    aggregation: aggr.Aggregation | None,
    edge_index: Tensor,
    inputs: Iterable[object],
    is_helped: bool,
) -> bool:
    """`aggregation` is the one that our reducers stand in for."""
    if torch.compiler.is_compiling() or not fusibility.is_edge_list(edge_index):
        return False
    # Attention's scores are few, but the messages that follow them are not.
    heads, channels = vars(layer).get("heads"), vars(layer).get("out_channels")
    is_attention = type(heads) is int and type(channels) is int
    features, given, axis = (
        layer.heads * layer.out_channels if is_attention else 1,
        0,
        layer.node_dim,
    )
    for value in inputs:
        arrays = [rows for rows in flattened(value) if isinstance(rows, Tensor)]
        given += bool(arrays)
        for rows in arrays:
            if -rows.ndim <= axis < rows.ndim:
                features = max(features, rows.numel() // max(rows.shape[axis], 1))
    if aggregation is None:
        is_slow_in_pyg = isinstance(layer.aggr_module, BucketAggregation)
    else:
        is_slow_in_pyg = not equivalents.is_only_sums(aggregation)
    if not is_helped:
        gain = UNHELPED_GAIN
    elif is_slow_in_pyg:
        gain = OTHER_REDUCERS_GAIN
    else:
        gain = FORMULA_GAIN if is_attention or given > 1 else 1
    return _is_small(edge_index.shape[1] * features, edge_index.device, gain)


def repays_on_messages(aggregation: aggr.Aggregation, messages: Tensor) -> bool:
    """Whether our reducers are worth a schedule for messages that PyG has built."""
    if not equivalents.is_only_sums(aggregation) or torch.compiler.is_compiling():
        return True
    return not _is_small(messages.numel(), messages.device, UNHELPED_GAIN)


def _is_small(values: int, device: torch.device, gain: float) -> bool:
    return isinstance(values, int) and values * gain < LEAST_SUMMED_VALUES.get(device.type, 0)
