"""What a format's writer is given besides the graph."""

from typing import NamedTuple


class WriteOptions(NamedTuple):
    suffix: str
    """In lower case, and without that of a compression."""
    edge_width: int
    node_width: int
