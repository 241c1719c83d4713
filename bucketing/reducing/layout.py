"""The layout as 0.2.0 pickled it. Those pickles name this module; `storing` opens them."""

from typing import NamedTuple

from ..arrays.protocols import Array


class ReleasedLayout(NamedTuple):
    nodes: Array
    edges: Array
    starts: Array
    lengths: Array


Layout = ReleasedLayout
