"""Adjacency lists, dense matrices, an edge index and METIS."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from ...reference import edges_of

EDGES = [(0, 1), (0, 2), (2, 1)]
NAMED = [("a", "b"), ("a", "c"), ("c", "b")]
PATH = [(1, 2), (2, 1), (2, 4), (4, 2)]


@pytest.mark.parametrize(
    ("layout", "content", "expected"),
    [
        ("adjacency", "#made by hand\n0 1 2\n\n1\n# a comment\n2  1 ", EDGES),
        ("adjacency", "\ufeff0;1;2\r\n1;;\r\n;;\r\n2;1;\r\n", EDGES),
        ("adjacency", "0: 1 2\n1:\n2: 1\n", EDGES),
        ("adjacency", '"0", "1", "2"\r2, 1.0\r', EDGES),
        ("adjacency", "a\tb\tc\nc\tb\n", NAMED),
        ("adjacency", '"Doe, J",b\nb,"say ""x"""\n', [("Doe, J", "b"), ("b", 'say "x"')]),
        ("matrix", "0 1 1\n0\t0  0\n 0 1 0", EDGES),
        ("matrix", "0;0,5;-2;\n0,0;0;0;\n\n0;1e3;0;\n", EDGES),
        ("matrix", ",0,1,2\n0,0,1,1\n1,0,0,0\n2,0,1,0\n", EDGES),
        ("matrix", "id,2,0,1\n0,1,0,1\n1,0,0,0\n2,0,0,1\n", EDGES[1::-1] + EDGES[2:]),
        ("matrix", "a,b,c\n0,1,1\n0,0,0\n0,1,0\n", NAMED),
        ("matrix", "a 0 1 1\nb 0 0 0\nc 0 1 0\n", NAMED),
        ("matrix", "a b c\na 0 1 1\nb 0 0 0\nc 0 1 0\n", NAMED),
        ("matrix", '"","a","b","c"\n"a",,1,1\n"b",,,\n"c",,1,\n', NAMED),
        ("matrix", ",a,b\nx,0,0\ny,0,1\n", [("y", "b")]),
        ("matrix", "My graph,,\n\n0,1,1\n0,0,0\n0,1,0\n", EDGES),
        ("matrix", "sep=;\nMy graph\na;b;c\n0;1;1\n0;0;0\n0;1;0\n", NAMED),
        ("adjacency", "My graph\nnode,neighbours\n0 1 2\n2 1\n", EDGES),
        ("edge-index", "0,0,2,\n1,2,1,\n", EDGES),
        ("edge-index", "0.0 0.0 2.0\n1.0 2.0 1.0\n", EDGES),
        (
            "adjacency",
            "a b\nb 7\nc 7 8 a\n",
            [("a", "b"), ("b", "7"), ("c", "7"), ("c", "8"), ("c", "a")],
        ),
        ("edge-index", "a a c\nb c b\n", NAMED),
        ("metis", "% a path\n5 2\n2\n1 4\n\n% node 3 is alone\n2\n", PATH),
        ("metis", "4 2 011 2\r\n7 7 2 5\r\n7 7 1 5 4 6\r\n7 7\r\n7 7 2 6\r\n\r\n", PATH),
    ],
)
def test_forms_of_each_layout(read, layout, content, expected):
    assert edges_of(read(content, format=layout)) == expected


@pytest.mark.parametrize("index", [True, False])
def test_an_edge_index_from_pandas(read, index):
    content = pd.DataFrame([[5, 5, 7, 8], [6, 7, 6, 5]]).to_csv(index=index)
    with pytest.raises(ValueError, match="give `format='edge-index'`"):
        read(content)
    with pytest.raises(ValueError, match="give `header=True`"):
        read(content, format="edge-index")
    graph = read(content, format="edge-index", header=True)
    assert edges_of(graph) == [(5, 6), (5, 7), (7, 6), (8, 5)]


def test_nodes_without_edges_are_kept(read):
    assert read("0 1\n7\n", format="adjacency").nodes.tolist() == [0, 1, 7]
    assert read("a b\nc\nb a\n", format="adjacency").names.tolist() == ["a", "b", "c"]
    assert read("0 1 0\n0 0 0\n0 0 0\n", format="matrix").nodes.tolist() == [0, 1, 2]
    assert read("3 1\n2\n1\n", format="metis").nodes.tolist() == [1, 2, 3]
    for content, layout in (("0 2\n1\n", "adjacency"), ("0 0 1\n0 0 0\n", "matrix")):
        graph = read(content, format=layout, two_mode=True)
        assert (graph.src_nodes.tolist(), edges_of(graph)) == ([0, 1], [(0, 2)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("node friends\na b\nnode friends\nb c\n", "line 3 repeats the header"),
        ("node: friends\na: b\nnode: friends\nb: c\n", "line 3 repeats the header"),
        ("My class\nnode friends\na b\nb a\n", "line 2 has names that occur nowhere else"),
    ],
)
def test_a_second_header_in_an_adjacency_list_is_no_node_unless_it_is_said_to_be(
    read, content, message
):
    with pytest.raises(ValueError, match=f"(?s){message}.*`text_ids=True`"):
        read(content, format="adjacency", header=True)
    as_node = read(content, format="adjacency", header=True, text_ids=True)
    assert ("node", "friends") in edges_of(as_node)


def test_what_networkx_writes(read):
    graph, text = nx.gnp_random_graph(60, 0.05, seed=1, directed=True), io.BytesIO()
    nx.write_adjlist(graph, text)
    found = read(text.getvalue(), "a.adjlist")
    assert (edges_of(found), found.nodes.tolist()) == (list(graph.edges), list(graph))


@pytest.mark.parametrize("style", ["%d", "%g", "%.18e", "pandas"])
@pytest.mark.parametrize("shape", [(17, 17), (5, 9)])
def test_a_matrix_s_values(read, style, shape, random):
    matrix = (
        random.integers(-20, 20, shape) * (random.random(shape) < 0.3) / (1 if style == "%d" else 4)
    )
    text = io.BytesIO()
    if style == "pandas":
        pd.DataFrame(matrix).to_csv(text)
    else:
        np.savetxt(text, matrix, style)
    graph = read(text.getvalue(), format="matrix", features="values")
    found = np.zeros((len(graph.src_nodes), len(graph.nodes)))
    found[graph.src, graph.dst] = graph.edge_features[:, 0]
    np.testing.assert_array_equal(found, matrix, strict=True)
    assert (len(graph.src), graph.two_mode) == (np.count_nonzero(matrix), shape == (5, 9))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_matrix_of_digits(read, end, random):
    matrix = random.integers(10, size=(40, 7))
    content = "".join(",".join(map(str, row)) + end for row in matrix)
    graph = read(content, format="matrix", features="values")
    np.testing.assert_array_equal([graph.src, graph.dst], np.nonzero(matrix))
    np.testing.assert_array_equal(graph.edge_features[:, 0], matrix[matrix > 0], strict=True)
    for wrong in (":", "/"):
        with pytest.raises(ValueError, match=f"line 41 has the value '{wrong}'"):
            read(f"{content}0,0,0,{wrong},0,0,0{end}", format="matrix")


def test_metis_weights(read):
    graph = read("3 2 1\n2 5\n1 5 3 6\n2 6\n", format="metis", features="values", undirected=True)
    assert graph.edge_features.tolist() == [[5], [5], [6], [6]]


def test_rows_beyond_the_limit_for_edges(read, random, monkeypatch):
    monkeypatch.setattr("bucketing.files.text.chunks.CHUNK_BYTES", 1 << 20)
    ends = random.integers(10**6, size=(2, 600_000))
    content = "\n".join(" ".join(map(str, row)) for row in ends.tolist())
    with pytest.raises(ValueError, match="`format='edge-index'`"):
        read(content)
    graph = read(content, format="edge-index")
    np.testing.assert_array_equal([graph.src, graph.dst], ends)


@pytest.mark.parametrize(
    ("layout", "content", "message"),
    [
        ("adjacency", "0 1 2\n1 2\n2 0\nTotal 4\n", "line 4 .*text among rows of integers"),
        ("adjacency", "node,friends\na,b,c\nb,a\n", "line 1 .*`header=True`"),
        ("adjacency", "node friends\na b\nnode friends\nb c\n", "line 1 .*`header=True`"),
        ("adjacency", "Friends of a\na b\nb a\n", "line 1 lists 'of'.*`header=True`"),
        ("adjacency", "Survey 2024\na b\nb\n", "line 1 .*`header=True`"),
        ("adjacency", "0,1,2\na,b,c\nb,c,\nc,,\n", "line 1 .*`header=True`"),
        ("adjacency", "0,1,2\n#REF!,2\n", "line 2 .*missing id"),
        ("adjacency", "a b\n#tag a b\n", "line 2 may be a comment or an edge"),
        ("adjacency", "1 2:5 3:7\n2 1:5\n", "'2:5' is none"),
        ("adjacency", "a -> b\nb -> c\n", "'->' among its names"),
        ("adjacency", "0 [1, 2]\n1 [2]\n", "remove the arrows or brackets"),
        ("adjacency", 'a,b\nb,"c\n', "line 2 opens a quote"),
        ("matrix", "0,1,1\n1,0\n1,1,0\n", "line 2 has 2 columns where the first row has 3"),
        ("matrix", "0,1,1\n1,,0\n1,1,0\n", "line 2 has an empty cell"),
        ("matrix", "0,1,1\n1,0,0\n1,x,0\n", "line 3 has the value 'x'"),
        ("matrix", "0,1,1\n1,0,0\n1,nan,0\n", "line 3 has a missing or infinite value"),
        ("matrix", "0;1\n1,234;0\n", "line 2 has the value '1,234'"),
        ("matrix", "0,1,2\n0,1,1\n1,0,0\n1,0,0\n", "line 1 may be labels or values"),
        ("matrix", "10,20\n0,1\n1,0\n", "line 1 may be labels or values"),
        ("matrix", ",a,b\na,0,1\nb,1,0\nTotal,1,1\n", "'Total' labels only a row"),
        ("matrix", ",5,7\n2,0,1\n1,1,0\n", "line 1 may be labels, or values of which the first"),
        ("adjacency", "1,2\n,1,3\n", "line 2 has a missing id"),
        ("matrix", "a,a\n0,1\n1,0\n", "label is empty or repeats"),
        ("edge-index", "a b\n1 2\n", "line 1 .*text among rows of integers.*`text_ids=True`"),
        ("edge-index", "0 1 2\n1 2\n", "line 1 has 3 ids, but line 2 has 2"),
        ("edge-index", "0,,2\n1,2,\n", "line 1 has a missing id"),
        ("edge-index", "0,1,2\n5,6,7\n6,7,5\n", "has 3: if the first is a header"),
        ("metis", "Part 1\n2 1\n2\n1\n", "line 1 should give the numbers"),
        ("metis", "3 2\n2\n1 3\n", "declares 2 edges.*truncated"),
        ("metis", "2 1\n\n2\n1\n", "line 4 would be node 3"),
        ("metis", "3 1\n\n2\n1\n", "node 1 lists 0 neighbours, but 1 list it"),
        ("metis", "2 1\n1\n0\n", "line 3 has the neighbour 0"),
        ("metis", "2 1 1\n2 5\n1\n", "line 3 lacks a weight"),
    ],
)
def test_faults_are_named(read, layout, content, message):
    with pytest.raises(ValueError, match=f"(?s)edges.txt: .*{message}"):
        read(content, format=layout)
