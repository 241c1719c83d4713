"""Degree bucketing for graph neural networks, on CUDA, Numba and NumPy."""

import importlib
from types import ModuleType

from bucketing_kernels.jit.threads import get_num_threads, set_num_threads

from . import reducers
from .computation.builder import GraphBuilder, tree_graph
from .computation.operators import Operand, Operation, OpGraph
from .computation.orders import CycleError, levels, post_order
from .computation.pictures import to_dot
from .computation.syntax_trees import AST_TYPES, ast_graph
from .engine import DegreeBuckets, EdgeGroups, degree_bucketing, group_edge_by_node_degree
from .files.formats.binary import deserialize_graph, serialize_graph
from .files.formats.models import Model, read_model
from .files.reading import read_graph
from .files.schedules import load_bucket, load_names, load_schedule, save_schedule
from .files.writing import write_graph
from .graph import Graph
from .reducing.levels import LevelSchedule
from .reducing.propagation import propagate
from .reducing.reducer import Reducer, reducer
from .reducing.schedule import Schedule
from .version import __version__

__all__ = [
    "AST_TYPES",
    "CycleError",
    "DegreeBuckets",
    "EdgeGroups",
    "Graph",
    "GraphBuilder",
    "LevelSchedule",
    "Model",
    "OpGraph",
    "Operand",
    "Operation",
    "Reducer",
    "Schedule",
    "__version__",
    "ast_graph",
    "degree_bucketing",
    "deserialize_graph",
    "get_num_threads",
    "group_edge_by_node_degree",
    "levels",
    "load_bucket",
    "load_names",
    "load_schedule",
    "post_order",
    "propagate",
    "read_graph",
    "read_model",
    "reducer",
    "reducers",
    "save_schedule",
    "serialize_graph",
    "set_num_threads",
    "to_dot",
    "tree_graph",
    "write_graph",
]


def __getattr__(name: str) -> ModuleType:
    """These modules import heavy libraries, and so are loaded on first use."""
    if name in ("dgl", "distributed", "pyg"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
