"""PyG's own aggregations as functions of a mailbox, so that those that pad have nothing to pad."""

import torch
from torch import Tensor
from torch_geometric.nn import aggr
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
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            reason = "it normalizes over all nodes"
        elif type(module).__module__.startswith("torch_geometric.nn.norm"):
            is_per_row = getattr(module, "mode", None) == "node"
            reason = None if is_per_row else "it normalizes over all nodes"
        elif isinstance(module, aggr.Aggregation) and type(module) not in TREAT_NODES_ALONE:
            reason = REASONS.get(
                type(module), "it is not known to do so: write it as a function of the mailbox"
            )
        if reason is not None:
            raise TypeError(
                f"BucketAggregation needs an aggregation that treats each node alone, and cannot "
                f"take {type(module).__name__}, since {reason}"
            )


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
