"""PyTorch Geometric on our kernels."""

from ..arrays.versions import require_recent

try:
    import torch
    import torch_geometric
except ImportError as error:
    raise ImportError("bucketing.pyg needs PyG: pip install torch torch_geometric") from error
else:
    require_recent(torch)
    require_recent(torch_geometric)

from ..reducing.schedule import Schedule
from .aggregation import BucketAggregation
from .fusion import Fusion as Fusion  # Pickles of fused models name it.
from .fusion import fuse, fusion_report
from .recurrent import GRUAggregation, LSTMAggregation
from .recurrent import LastState as _LastState  # noqa: F401  Pickles name it.

__all__ = [
    "BucketAggregation",
    "GRUAggregation",
    "LSTMAggregation",
    "fuse",
    "fusion_report",
]

torch.serialization.add_safe_globals([Schedule])  # Loading one checks all that it holds.
