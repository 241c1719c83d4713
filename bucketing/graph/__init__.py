"""`Graph` and its nodes."""

from .edge_list import Graph

__all__ = ["Graph"]
