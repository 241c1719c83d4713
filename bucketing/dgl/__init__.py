"""DGL's message passing on our schedule and kernels, with DGL or without it."""

from ..arrays.versions import require_recent

try:
    import torch
except ImportError as error:
    raise ImportError("bucketing.dgl needs torch: pip install torch") from error
else:
    require_recent(torch)

from .sending import fused, multi_update_all, pull, send_and_recv, update_all
from .tensor_graph import TensorGraph

__all__ = ["TensorGraph", "fused", "multi_update_all", "pull", "send_and_recv", "update_all"]
