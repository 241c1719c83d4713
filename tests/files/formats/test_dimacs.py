import pytest

from ...reference import edges_of


@pytest.fixture(autouse=True, params=[False, True], ids=["Arrow", "Numba"])
def scans(request, monkeypatch):
    monkeypatch.setattr("bucketing.files.formats.dimacs.numba_repays", lambda _: request.param)


ROADS = "c a map\nc\np sp 5 3\nc its arcs\na 1 2 70\na 2 3 15\n\na 4 2 9\n"
ARCS = [(1, 2), (2, 3), (4, 2)]


@pytest.mark.parametrize(
    "content",
    [
        ROADS,
        ROADS.upper(),
        ROADS.replace(" ", "\t").replace("\n", "\r\n"),
        ROADS.replace(" ", ";").replace("\n", ";;\n"),
        "\ufeffRoads, 2006\n\n" + ROADS,
        'c by "nobody, ever\n' * 500 + ROADS,
        "p max 5 3\nn 1 s\nn 3 t\na 1 2 7\na 2 3 1\na 4 2 9",
        "p min 5 3\nn 1 4\na 01 02 0 4 1\na 02 03 0 4 1\na 04 02 0 4 1\n",
    ],
    ids=range(8),
)
def test_arcs_are_recognised_by_the_p_line(read, content):
    graph = read(content)
    assert (edges_of(graph), graph.nodes.tolist()) == (ARCS, [1, 2, 3, 4, 5])


def test_values_and_options(read):
    graph = read(ROADS.encode("utf-16"), format="dimacs", encoding="utf-16", features="values")
    assert (edges_of(graph), graph.edge_features.tolist()) == (ARCS, [[70], [15], [9]])
    assert len(read(ROADS, undirected=True).src) == 6
    assert read(ROADS, comments="cp", source=1, target=2).nodes.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("rows", ["e 1 2\ne 3 2\n", "e 1 2\ne 2 1\ne 2 3\ne 3 2\n"])
def test_an_edge_goes_both_ways_once(read, count, rows):
    graph = read(f"p edge 3 {count}\n{rows}", undirected=True)
    assert sorted(edges_of(graph)) == [(1, 2), (2, 1), (2, 3), (3, 2)]


def test_a_p_line_above_bare_pairs_is_a_title(read):
    content = "c from PACE\np tw 9 2\n1 2\n2 3\n"
    assert edges_of(read(content)) == [(1, 2), (2, 3)]
    graph = read(content, format="dimacs")
    assert (edges_of(graph), len(graph.nodes)) == ([(1, 2), (2, 3), (2, 1), (3, 2)], 9)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("p sp 3 2\na 1 2 5\n", "declares 2 edges, but it has 1"),
        ("p edge 3 4\ne 1 2\ne 2 1\n", "declares 4 edges, but it has 2"),
        ("p sp 3 2\na 1 2 5\na 2", "line 3 lacks an end"),
        ("p sp 3 2\na 1 2 5\na 0 2 5\n", "line 3 has the id '0', but the nodes are 1 to 3"),
        ("p sp 3 2\na 1 2 5\na 1 x 5\n", "line 3 has the id 'x'"),
        ("p sp 3 2\na 1 2 5\np sp 3 2\na 1 2 5\n", "line 3 does not begin with a, e"),
        ("p sp 3 2\na 1 2 5\ne 1 3\n", "both 'a' lines and 'e' lines"),
        ("a 1 2 5\np sp 3 1\na 1 3 5\n", "no line such as 'p sp NODES EDGES' above"),
        ("p cnf 3 1\n1 -2 3 0\n", "kind 'cnf', which is no graph"),
        ("p sp 90000000000 1\na 1 2 5\n", "declares 90,000,000,000 nodes"),
    ],
)
def test_faults_are_named(read, content, fault):
    with pytest.raises(ValueError, match=fault):
        read(content)


@pytest.mark.parametrize("stray", ["", "n 1 2 3\n", "c 1 2 3\n", "\n"])
def test_many_chunks(read, random, stray, monkeypatch):
    monkeypatch.setattr("bucketing.files.text.chunks.CHUNK_BYTES", 200)
    arcs = [tuple(pair) for pair in random.integers(1, 50, (300, 2)).tolist()]
    rows = [f"a {u} {v} 7\n" for u, v in arcs]
    assert edges_of(read("".join(["p sp 49 300\n", *rows[:155], stray, *rows[155:]]))) == arcs
    with pytest.raises(ValueError, match="line 157 has the id '50'"):
        read("".join(["p sp 49 301\n", *rows[:155], "a 1 50 7\n", *rows[155:]]))
