"""GraphML, GML and Pajek."""

import json
import sys

import networkx as nx
import pytest

from bucketing import read_graph

from ...reference import edges_of

WRITERS = [nx.write_graphml, nx.write_gml, nx.write_pajek]
VERTICES = '*Vertices 3\n1 "a"\n2 "b"\n3 "c"\n'


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("nodes", [[7, 3, 5, 9], ["a b", "c", "d", "alone"]])
def test_what_networkx_writes(write, kind, nodes, tmp_path):
    graph, (a, b, c, _) = kind(), nodes
    graph.add_nodes_from(nodes)
    graph.add_weighted_edges_from([(a, b, 0.5), (c, b, 2.0), (c, c, 3.0), (a, b, 4.0)])
    write(graph, tmp_path / "no-suffix")
    found = read_graph(tmp_path / "no-suffix", features="weight")
    weighted = zip(edges_of(found), found.edge_features[:, 0], strict=True)
    assert sorted((*edge, weight) for edge, weight in weighted) == sorted(
        graph.to_directed().edges(data="weight")
    )
    assert len(found.nodes) == 4


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (VERTICES + "*Edges\n1 2\n2 3\n", [("a", "b"), ("b", "a"), ("b", "c"), ("c", "b")]),
        (VERTICES + "*Arcs\n*Edges\n1 2\n", [("a", "b"), ("b", "a")]),
        (VERTICES + "*Edges\n1 2\n*Arcs\n2 3\n", [("a", "b"), ("b", "a"), ("b", "c")]),
        ("% mine\r\n*Network x\r\n*vertices 3\r\n*arcs\r\n1 3\r\n1 3\r\n", [(1, 3), (1, 3)]),
        (
            'Creator "x"\ngraph [ directed 1 node [ id 4 ] node [ id 6 ]\n'
            "edge [ source 4 target 6 ] edge [ source 4 target 6 ] ]",
            [(4, 6), (4, 6)],
        ),
    ],
)
def test_forms_that_networkx_alone_would_misread_or_refuse(read, content, expected):
    assert sorted(edges_of(read(content))) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('*Vertices 2\n1 "a"\n2 "a"\n*Arcs\n1 2\n', {}, "two vertices have one label"),
        (VERTICES + "*Arcs\n1 2\n3\n", {}, "an edge lacks an end"),
        (VERTICES + "*Arcslist\n1 2 3\n", {}, "'.arcslist' is not read"),
        ('*Vertices 3\n1 "a"\n', {}, "declares 3 vertices, but lists 1"),
        (VERTICES + "*Arcs\n1 2 5\n", {"features": "w"}, "they have .'weight'."),
        ("graph [ node [ id 1 ]", {}, "cannot be read as GML"),
        ("<graphml><graph>", {}, "cannot be read as GraphML"),
    ],
)
def test_faults_are_named(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_an_attribute_s_default(read):
    content = """<?xml version="1.0"?><graphml>
        <key id="w" for="edge" attr.name="weight" attr.type="double"><default>1.5</default></key>
        <graph edgedefault="directed"><node id="a"/><node id="b"/><edge source="a" target="b"/>
        <edge source="b" target="a"><data key="w">4</data></edge></graph></graphml>"""
    assert read(content, features="weight").edge_features.tolist() == [[1.5], [4]]


def test_without_networkx(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(ImportError, match="Pajek needs NetworkX: pip install networkx"):
        read(VERTICES)


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.Graph, nx.MultiDiGraph, nx.MultiGraph])
@pytest.mark.parametrize("language", ["GEXF", "links", "edges"])
def test_gexf_and_node_link_json_as_networkx_writes_them(read, kind, language):
    written = kind()
    written.add_weighted_edges_from([("a", "b", 2), ("c", "b", 3), ("a", "b", 4), ("c", "c", 5)])
    written.add_node("alone")
    if language == "GEXF":
        content = "\n".join(nx.generate_gexf(written))
    else:
        content = json.dumps(nx.node_link_data(written, edges=language))
    graph = read(content, features="weight")
    found = [
        (*edge, weight)
        for edge, (weight,) in zip(edges_of(graph), graph.edge_features, strict=True)
    ]
    assert sorted(found) == sorted(written.to_directed().edges(data="weight"))
    assert graph.names.tolist() == list(written)


@pytest.mark.parametrize("root", ['xmlns="http://gexf.net/1.3" version="1.3"', 'version="1.2"', ""])
def test_gexf_of_any_version_with_gephis_omitted_weight(read, root):
    content = (
        f'<?xml version="1.0"?><gexf {root}><graph defaultedgetype="directed"><nodes>'
        '<node id="1"/><node id="2"/></nodes><edges><edge source="1" target="2"/>'
        '<edge source="2" target="1" weight="3"/></edges></graph></gexf>'
    )
    graph = read(content, features="weight")
    assert (edges_of(graph), graph.edge_features.tolist()) == ([(1, 2), (2, 1)], [[1], [3]])


@pytest.mark.parametrize(
    ("nodes", "link", "expected"),
    [
        ([{"name": "a"}, {"name": "b"}], (1, 0), [(1, 0)] * 2),
        ([{"id": "a"}, {"id": "b"}], (1, 0), [("b", "a")] * 2),
        ([{"id": "7"}, {"id": "1"}], (1, 7), [(1, 7)] * 2),
        ([{"id": "a"}, {"id": "b"}], ("a", "c"), "the target of link 0 is 'c', which is no node"),
        ([{"id": 1}, {"id": 2}], (0, 1), "the source of link 0 is 0"),
        ([{"id": "a"}, {"id": "a"}], ("a", "a"), "two nodes have one id"),
        (None, (0, 1), 'no list of "nodes"'),
    ],
)
def test_the_ends_of_links(read, nodes, link, expected):
    links = [{"source": link[0], "target": link[1], "key": 0}] * 2
    content = json.dumps({"directed": True, "multigraph": False, "nodes": nodes, "links": links})
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            read(content)
    else:
        assert edges_of(read(content)) == expected
