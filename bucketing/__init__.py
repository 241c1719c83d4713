"""Degree bucketing for graph neural networks, on CUDA, Numba and NumPy."""

import importlib
from types import ModuleType

from bucketing_kernels.threads import get_num_threads, set_num_threads

from . import reducers
from .engine import DegreeBuckets, EdgeGroups, degree_bucketing, group_edge_by_node_degree
from .files.binary import deserialize_graph, serialize_graph
from .files.reading import read_graph
from .files.schedules import load_names, load_schedule, save_schedule
from .files.writing import write_graph
from .graph import Graph
from .reducing.reducer import Reducer, reducer
from .reducing.schedule import Schedule

__all__ = [
    "DegreeBuckets",
    "EdgeGroups",
    "Graph",
    "Reducer",
    "Schedule",
    "degree_bucketing",
    "deserialize_graph",
    "get_num_threads",
    "group_edge_by_node_degree",
    "load_names",
    "load_schedule",
    "read_graph",
    "reducer",
    "reducers",
    "save_schedule",
    "serialize_graph",
    "set_num_threads",
    "write_graph",
]


def __getattr__(name: str) -> ModuleType:
    """These modules import heavy libraries, and so are loaded on first use."""
    if name in ("dgl", "pyg"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
