"""Both bucketing functions for edge lists larger than memory, on Dask."""

from typing import Any

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        "graphs larger than memory need Dask: pip install 'dask[distributed]'"
    ) from error

from ..engine import DegreeBuckets, EdgeGroups
from ..files.sharded import load_sharded
from .driver import run
from .options import Options

__all__ = ["Options", "degree_bucketing", "group_edge_by_node_degree"]


def degree_bucketing(edges: Any, out: Any, **options: Any) -> DegreeBuckets:
    """Bucket files (a path or a pattern) or a Dask DataFrame, with all nodes as `recv_ids`.

    The result is stored in the folder `out`, and returned as `load_schedule` opens it. The keywords
    are the fields of `Options`.
    """
    run("schedule", edges, out, Options(**options))
    return DegreeBuckets(*load_sharded(out))


def group_edge_by_node_degree(edges: Any, out: Any, **options: Any) -> EdgeGroups:
    """Like `degree_bucketing`. The end that `by` names becomes `new_uids`."""
    run("group", edges, out, Options(**options))
    return EdgeGroups(*load_sharded(out))
