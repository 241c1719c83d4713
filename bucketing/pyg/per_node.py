"""PyG's own aggregations as functions of a mailbox, so that those that pad have nothing to pad."""

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from torch_geometric.nn import aggr, norm
from torch_geometric.nn.aggr.fused import FusedAggregation

# Each of these gives a node a result that depends on its own messages alone.
TREAT_NODES_ALONE = (
    *(aggr.SumAggregation, aggr.MeanAggregation, aggr.MinAggregation, aggr.MaxAggregation),
    *(aggr.MulAggregation, aggr.VarAggregation, aggr.StdAggregation),
    *(aggr.SoftmaxAggregation, aggr.PowerMeanAggregation, aggr.VariancePreservingAggregation),
    *(aggr.MedianAggregation, aggr.QuantileAggregation, aggr.SortAggregation),
    *(aggr.AttentionalAggregation, aggr.DeepSetsAggregation, aggr.MLPAggregation, aggr.Set2Set),
    *(aggr.SetTransformerAggregation, aggr.GraphMultisetTransformer),
    *(aggr.MultiAggregation, FusedAggregation, aggr.DegreeScalerAggregation),
)
OVER_NODES_IN_TRAINING = (BatchNorm, norm.HeteroBatchNorm, norm.InstanceNorm)
ALWAYS_OVER_NODES = (norm.GraphNorm, norm.GraphSizeNorm, norm.PairNorm, norm.MeanSubtractionNorm)
READ_THEIR_PADDING = "its result depends on the largest degree in the batch"
REASONS = {
    aggr.LSTMAggregation: f"{READ_THEIR_PADDING}: use bucketing.pyg.LSTMAggregation",
    aggr.GRUAggregation: f"{READ_THEIR_PADDING}: use bucketing.pyg.GRUAggregation",
    aggr.LCMAggregation: READ_THEIR_PADDING,
    aggr.EquilibriumAggregation: "its inner optimization couples the nodes",
}


def check_treats_nodes_alone(aggregation: aggr.Aggregation) -> None:
    """Raises `TypeError` unless splitting the nodes into buckets leaves its results as they are."""
    for module in aggregation.modules():
        reason = None
        if isinstance(module, OVER_NODES_IN_TRAINING) or _normalizes_over_nodes(module):
            reason = "it normalizes over all nodes"
        elif isinstance(module, aggr.Aggregation) and type(module) not in TREAT_NODES_ALONE:
            reason = REASONS.get(
                type(module), "it is not known to do so: write it as a function of the mailbox"
            )
        if reason is not None:
            raise TypeError(
                f"BucketAggregation needs an aggregation that treats each node alone, and cannot "
                f"take {type(module).__name__}, since {reason}"
            )


def _normalizes_over_nodes(module: torch.nn.Module) -> bool:
    """In the mode that it is in now."""
    if isinstance(module, BatchNorm | norm.HeteroBatchNorm):
        return bool(module.training or module.running_mean is None)
    if isinstance(module, norm.InstanceNorm):
        return bool(module.training or not module.track_running_stats)
    if isinstance(module, norm.LayerNorm):
        return bool(module.mode != "node")
    return isinstance(module, ALWAYS_OVER_NODES)


@contextlib.contextmanager
def refusing_batch_statistics() -> Iterator[None]:
    """Inside, calling a module that normalizes over nodes raises `TypeError`. A hook on all modules
    also finds those that a function reaches through its closure."""
    thread = threading.get_ident()

    def check(module: torch.nn.Module, _inputs: object) -> None:
        if _normalizes_over_nodes(module) and threading.get_ident() == thread:
            raise TypeError(
                f"the aggregation calls {type(module).__name__}, which would normalize each bucket "
                "of nodes apart: move it before or after the aggregation, use torch.nn.LayerNorm, "
                "or give it fixed statistics with eval()"
            )

    with torch.nn.modules.module.register_module_forward_pre_hook(check):
        yield


def on_mailbox(aggregation: aggr.Aggregation, mailbox: Tensor) -> Tensor:
    nodes, degree = mailbox.shape[:2]
    if nodes == 0:  # Some cannot take an empty input, and only the shape is asked for.
        return on_mailbox(aggregation, mailbox.new_zeros(1, *mailbox.shape[1:]) + mailbox.sum())[:0]
    index = torch.arange(nodes * degree, device=mailbox.device) // degree
    return aggregation(mailbox.flatten(0, 1), index, dim_size=nodes, dim=0)


def without_messages(aggregation: aggr.Aggregation, messages: Tensor) -> Tensor:
    """The row of an isolated node, which need not be zeros."""
    others = messages.new_ones(2, *messages.shape[1:])  # With one, PyG's quantiles fail.
    index = torch.zeros(2, dtype=torch.long, device=messages.device)
    return aggregation(others, index, dim_size=2, dim=0)[1]
