"""Nothing that a caller does afterwards changes a graph."""

import copy
import mmap
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

from bucketing import Graph, deserialize_graph, levels, post_order, read_graph, serialize_graph
from bucketing.files.formats import binary

from ..reference import as_lists, edges_of

CHAIN = [(0, 1), (1, 2)]


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def from_scipy(ends):
    matrix = scipy.sparse.coo_array((3, 3))
    matrix.data, matrix.coords = np.ones(2), tuple(ends)
    return Graph.from_scipy(matrix)


WAYS_IN = {
    "rows": lambda ends: Graph(ends[0], ends[1], 3),
    "read-only views": lambda ends: Graph(*read_only(ends), 3),
    "edge_index": lambda ends: Graph.from_edge_index(ends, 3),
    "tensor": lambda ends: Graph.from_edge_index(torch.from_numpy(ends), 3),
    "pandas": lambda ends: Graph.from_table(pd.DataFrame(ends.T, copy=False)),
    "SciPy": from_scipy,
    "replace": lambda ends: Graph([0], [0], 3).replace(src=ends[0], dst=ends[1]),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_the_caller_changes_the_ids_later(way):
    ends = np.array([[0, 1], [1, 2]])
    graph = WAYS_IN[way](ends)
    ends += 3
    assert (edges_of(graph), as_lists(levels(graph))) == (CHAIN, [[0], [1], [2]])


def test_the_caller_changes_the_other_arrays_later():
    rows = np.array([4, 5])
    graph = Graph(
        [0, 1], [1, 0], names=rows, node_types=rows, edge_features=rows, node_features=rows
    )
    listed = Graph([4], [4], rows)
    rows += 10
    kept = (graph.names, graph.node_types, graph.edge_features, graph.node_features, listed.nodes)
    assert as_lists(kept) == [[4, 5]] * 5


@pytest.mark.parametrize(
    "duplicate",
    [lambda graph: graph, copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))],
)
@pytest.mark.parametrize("edges", [2, 5000])
def test_no_array_can_be_made_writable(duplicate, edges):
    ids = np.arange(edges) * 2
    original = Graph(ids, ids + 1, np.arange(2 * edges), edge_features=ids)
    scattered = Graph(ids, ids, ids, src_nodes=2 * edges)
    for graph in (original, scattered):
        assert len(graph.nodes)  # Now they are cached.
        other = duplicate(graph)
        assert (edges_of(other), other.two_mode) == (edges_of(graph), graph.two_mode)
        assert as_lists([other.nodes, other.src_nodes]) == as_lists([graph.nodes, graph.src_nodes])
        for array in (other.src, other.dst, other.nodes, other.src_nodes):
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.flags.writeable = True


def test_a_pickle_whose_buffers_change_later():
    buffers = []
    data = pickle.dumps(Graph([0, 1], [1, 2]), 5, buffer_callback=buffers.append)
    buffers = list(map(bytearray, buffers))
    graph = pickle.loads(data, buffers=buffers)
    for buffer in buffers:
        buffer[:] = bytes(len(buffer))
    assert (len(buffers), edges_of(graph)) == (2, CHAIN)


def test_a_changed_graph_shares_what_stays():
    graph = Graph([0, 1], [1, 2], edge_features=[1.0, 2.0])
    turned = graph.reversed()
    assert np.shares_memory(graph.src, turned.dst)
    assert np.shares_memory(graph.edge_features, turned.edge_features)


def test_names_of_variable_length():
    names = np.array(["a", "b" * 99], np.dtypes.StringDType())
    assert Graph([0], [1], names=names).names.tolist() == ["a", "b" * 99]


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("shift", [3, -3])
@pytest.mark.parametrize("order", [levels, post_order])
def test_a_tensor_that_ignores_the_read_only_flag(order, shift):
    graph = Graph([0, 1], [1, 2], 3)
    torch.from_numpy(graph.src).add_(shift)
    with pytest.raises(ValueError, match="read-only ids were overwritten"):
        order(graph)


STORED = serialize_graph(
    Graph([0, 1], [1, 2], 3, edge_features=np.float32([[7], [8]])), node_width=1
)
WIDTHS = {"edge_width": 1, "node_width": 1}


def test_a_buffer_that_is_filled_again():
    buffer = bytearray(STORED)
    graph = deserialize_graph(memoryview(buffer).toreadonly(), **WIDTHS)
    buffer[:] = b"\x7f" * len(buffer)
    assert serialize_graph(graph) == STORED


def test_a_small_file_is_written_over_with_its_own_graph(tmp_path):
    (path := tmp_path / "a.graph").write_bytes(STORED)
    graph = read_graph(path, **WIDTHS)
    with path.open("wb") as file:
        file.write(serialize_graph(graph))
    assert path.read_bytes() == STORED


@pytest.mark.parametrize("content", [b"", b"\x7f" * 99])
def test_a_mapped_file_changes(content, tmp_path, monkeypatch):
    monkeypatch.setattr(binary, "MAP_FROM_BYTES", 0)
    monkeypatch.setattr(binary, "CHUNK_BYTES", 1)
    (path := tmp_path / "a.graph").write_bytes(STORED)
    graph = read_graph(path, **WIDTHS)
    assert serialize_graph(graph) == STORED
    path.write_bytes(content)
    assert (edges_of(graph), as_lists(levels(graph.reversed()))) == (CHAIN, [[2], [1], [0]])
    with pytest.raises(ValueError, match=r"a\.graph was written to"):
        serialize_graph(graph)


def test_features_that_are_mapped_for_reading_are_not_copied(tmp_path):
    (path := tmp_path / "a.graph").write_bytes(STORED)
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    graph, whole = deserialize_graph(mapped, **WIDTHS), np.frombuffer(mapped, np.uint8)
    assert np.shares_memory(graph.edge_features, whole)
    assert not np.shares_memory(graph.src, whole)
