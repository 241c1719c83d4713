"""Check that a schedule which an adapter was given belongs to the graph at hand."""

import weakref
from typing import Any

import torch

from .schedule import Schedule

REMEDY = "build it from this graph's destinations, with any self-loops that the layer adds"

_indexes: weakref.WeakKeyDictionary[Schedule, Any] = weakref.WeakKeyDictionary()


def check_schedule(schedule: Schedule, index: torch.Tensor | None, num_nodes: int | None) -> None:
    if num_nodes not in (None, schedule.num_nodes):
        raise ValueError(
            f"the schedule has {schedule.num_nodes:,} nodes, but the graph {num_nodes:,}: {REMEDY}"
        )
    if index is None or torch.jit.is_tracing() or torch.compiler.is_compiling():
        return  # There are no values to compare.
    if schedule not in _indexes:
        _indexes[schedule] = _own_index(schedule)
    own = _indexes[schedule]
    if len(index) not in (len(own), schedule.edge_capacity):
        raise ValueError(
            f"the schedule has {len(own):,} edges, but the graph {len(index):,}: {REMEDY}"
        )
    if not len(own):
        return
    if own.device != index.device:
        raise ValueError(
            f"the schedule is on {own.device}, but the graph on {index.device}: call schedule.to"
        )
    differs = own != index[: len(own)]
    if index.is_cuda:  # Reading the answer would mean waiting.
        torch._assert_async(~differs.any(), f"the schedule is another graph's: {REMEDY}")
    elif differs.any():
        edge = int(differs.byte().argmax())
        raise ValueError(
            f"edge {edge:,} goes to node {index[edge]}, but in the schedule to node {own[edge]}: "
            + REMEDY
        )


def _own_index(schedule: Schedule) -> torch.Tensor:
    buckets = [[torch.asarray(ids, copy=True) for ids in bucket[1:]] for bucket in schedule]
    if not buckets:
        return torch.empty(0, dtype=torch.int64)
    edges = torch.cat([edges.reshape(-1) for _, edges in buckets]).long()
    nodes = torch.cat([nodes.repeat_interleave(edges.shape[1]) for nodes, edges in buckets])
    nodes, edges = nodes[edges >= 0], edges[edges >= 0]
    return torch.empty_like(nodes).index_copy_(0, edges, nodes)
