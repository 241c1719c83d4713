"""Both bucketing functions for edge lists larger than memory, on Dask."""

from typing import Unpack

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        "graphs larger than memory need Dask: pip install 'dask[distributed]'"
    ) from error

from ..engine import DegreeBuckets, EdgeGroups
from ..files.atomic import PathName
from ..files.sharded.folder import load_sharded
from .driver import run
from .inputs import DaskFrame
from .options import Options, RunKeywords

__all__ = ["Options", "degree_bucketing", "group_edge_by_node_degree"]


def degree_bucketing(
    edges: PathName | DaskFrame, out: PathName, **options: Unpack[RunKeywords]
) -> DegreeBuckets:
    """`bucketing.degree_bucketing` for an edge list of any size, with all nodes as `recv_ids`.

    Args:
        edges: a file, a folder, a pattern or a URL, or a Dask DataFrame. Ids must be integers.
        out: the folder or URL for the result. It is new, or holds an earlier result to replace.
        **options: those of `read_graph`, and the fields of `Options`, such as `memory="2GB"`.

    Returns:
        The five arrays as `load_schedule` opens them: `nids` and `mids` stay on disk.

    Raises:
        ValueError: if the input is damaged or ambiguous, or `out` holds other files.
        MemoryError: if workers keep dying.
        ConnectionError: if the cluster goes away.
    """
    run("schedule", edges, out, Options(**options))
    return DegreeBuckets(*load_sharded(out))


def group_edge_by_node_degree(
    edges: PathName | DaskFrame, out: PathName, **options: Unpack[RunKeywords]
) -> EdgeGroups:
    """`bucketing.group_edge_by_node_degree` for an edge list of any size.

    The arguments and errors are those of `degree_bucketing` above. The end that `by` names becomes
    `new_uids`, and the three arrays of edges stay on disk.
    """
    run("group", edges, out, Options(**options))
    return EdgeGroups(*load_sharded(out))
