"""Degree bucketing for graph neural networks, on CUDA, Numba and NumPy."""

from bucketing_kernels.threads import get_num_threads, set_num_threads

from .engine import DegreeBuckets, EdgeGroups, degree_bucketing, group_edge_by_node_degree

__all__ = [
    "DegreeBuckets",
    "EdgeGroups",
    "degree_bucketing",
    "get_num_threads",
    "group_edge_by_node_degree",
    "set_num_threads",
]
