import contextlib
import gzip
import struct

import numpy as np
import pytest

from bucketing import Graph, deserialize_graph, read_graph, serialize_graph

from ...reference import edges_of


def packed(random, edges, nodes, edge_width=100, node_width=100):
    """Written with `struct`. Random bytes as features include every kind of NaN."""
    pieces = [struct.pack("<ii", len(edges), len(nodes))]
    for records, width in ((edges, edge_width), (nodes, node_width)):
        pieces += [struct.pack("<ii", *pair) + random.bytes(4 * width) for pair in records]
    return b"".join(pieces)


EDGES, NODES = [(0, 2), (2, 1)], [(7, 100), (8, -5), (7, 100), (9, 3)]


@pytest.mark.parametrize("widths", [(100, 100), (4, 142), (0, 0)])
def test_round_trip_is_byte_exact(widths, random):
    data = packed(random, EDGES, NODES, *widths)
    graph = deserialize_graph(data, edge_width=widths[0], node_width=widths[1])
    assert edges_of(graph) == EDGES
    assert list(zip(graph.node_types, graph.names, strict=True)) == NODES
    assert graph.nodes.tolist() == [0, 1, 2, 3]
    assert graph.edge_features[0].tobytes() == data[16 : 16 + 4 * widths[0]]
    assert np.shares_memory(graph.src, np.frombuffer(data, np.uint8))
    assert serialize_graph(graph) == data


@pytest.mark.parametrize("edges", [[], [(50, -3)]])
def test_without_nodes_any_id_is_allowed(edges, random):
    data = packed(random, edges, [])
    assert edges_of(deserialize_graph(data)) == edges
    assert serialize_graph(deserialize_graph(data)) == data


def test_files(tmp_path, random):
    data = packed(random, EDGES, NODES, 4, 142)
    (tmp_path / "a.graph").write_bytes(data)
    (tmp_path / "b.GRAPH.gz").write_bytes(gzip.compress(data))
    for path in tmp_path.iterdir():
        assert serialize_graph(read_graph(path, edge_width=4, node_width=142)) == data


def test_declared_ids_become_labels():
    graph = deserialize_graph(serialize_graph(Graph([10, 30], [30, 30], [10, 20, 30])))
    assert (edges_of(graph), graph.names.tolist()) == ([(0, 2), (2, 2)], [10, 20, 30])


def test_wrong_sizes_give_both_sizes(random):
    data = packed(random, EDGES, NODES)
    faults = {
        "expected at least the 8 bytes of a header, got 5": data[:5],
        "expected 2456 bytes, got 2455; it is truncated": data[:-1],
        "expected 2456 bytes, got 2457; it has trailing bytes": data + b"\0",
        "expected 2456 bytes, got 2360.*`edge_width`": packed(random, EDGES, NODES, 4, 142),
        "expected 8 bytes, got 8; a count is negative": struct.pack("<ii", -1, 1),
        "expected 876173327984 bytes, got 8": struct.pack("<ii", 2**31 - 1, 0),
        "edge 0 has dst 4, which is not among the 4": packed(random, [(0, 4)], NODES),
    }
    for message, damaged in faults.items():
        with pytest.raises(ValueError, match=message):
            deserialize_graph(damaged)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Graph([2**31], [0]), "src must fit in the binary format's int32"),
        (Graph([0], [1], names=["a", "b"]), "cannot hold text names"),
        (Graph([0], [1], edge_features=[[0.1]]), "rounded to float32"),
        (Graph([0], [1], two_mode=True), "two-mode"),
    ],
)
def test_nothing_is_narrowed_or_dropped(graph, message):
    with pytest.raises(ValueError, match=message):
        serialize_graph(graph)


def test_damaged_bytes_are_refused_or_kept_exactly(random):
    kept = 0
    for _ in range(500):
        data = bytearray(packed(random, EDGES, NODES, 1, 1))
        data[random.integers(len(data))] = random.integers(256)
        data = bytes(data[: random.integers(3 * len(data))])
        graph = None
        with contextlib.suppress(ValueError):
            graph = deserialize_graph(data, edge_width=1, node_width=1)
        if graph is not None:
            assert serialize_graph(graph) == data
            kept += 1
    assert 100 < kept < 400
