"""Following every option that an error names never ends in a graph that does not fit the rows."""

import csv
import re
import shlex
from functools import partial

import numpy as np
import pytest

from bucketing import read_graph

from ..reference import edges_of
from .test_questions import options_in

CLAUSE = re.compile(r"\n|, or |; ")


def outcomes(read, options=None):
    """Each graph or last error that the advice leads to, with the options that it takes."""
    options = options or {}
    try:
        return [(options, read(**options))]
    except ValueError as error:
        message = str(error)
    answers = [options_in(clause) for clause in CLAUSE.split(message) if "`two_mode" not in clause]
    answers = [options | answer for answer in answers if answer]
    assert options not in answers, f"the advice leads back to itself: {message}"
    return [each for answer in answers for each in outcomes(read, answer)] or [(options, message)]


ONE_WAY = {
    "hashtags beside the ends": (
        "tag;Source;Target\n#red;1;2\n#blue;2;3\n",
        {"comments": ""},
        [(1, 2), (2, 3)],
    ),
    "hashtags as the ends": (
        "source,target\n#a,#b\n#b,#c\n",
        {"comments": ""},
        [("#a", "#b"), ("#b", "#c")],
    ),
    "mostly hashtags": (
        "#a,#b\nc,#a\n#b,c\n#b,#a\n",
        {"comments": ""},
        [("#a", "#b"), ("c", "#a"), ("#b", "c"), ("#b", "#a")],
    ),
    "arrows": ("1->2\n2->3\n3->2\n", {"delimiter": "->"}, [(1, 2), (2, 3), (3, 2)]),
    "METIS": (
        "4 3\n2 3 4\n1\n1\n1\n",
        {"format": "metis"},
        [(1, 2), (1, 3), (1, 4), (2, 1), (3, 1), (4, 1)],
    ),
    "words above numbers": (
        "pill,dose\nP1,10\nP2,11\n",
        {"header": True},
        [("P1", "10"), ("P2", "11")],
    ),
}


@pytest.mark.parametrize("name", ONE_WAY)
def test_only_the_reading_that_fits_is_offered(read, name):
    content, answer, edges = ONE_WAY[name]
    ((options, graph),) = outcomes(partial(read, content))
    assert (options, edges_of(graph)) == (answer, edges)


def test_marked_lines_above_the_numbers_may_be_comments(read):
    content = "<NODES> 3\t\t\t\n<END>\t\t\t\n\n~\ta\tb\t;\n\t1\t2\t;\n\t2\t3\t;\n"
    ((options, graph),) = outcomes(partial(read, content, source=0, target=1))
    assert (options, edges_of(graph)) == ({"comments": "<~"}, [(1, 2), (2, 3)])


NO_WAY = {
    "several graphs": ("2\n3 0\n1 2 1 2\n1 1 0\n2 1 0\n2 1\n1 1 1\n1 1 0\n", "No other reading"),
    "offsets": ("AdjacencyGraph\n3\n2\n0\n1\n2\n1\n0\n", "only one column.*export an edge list"),
    "some weights": ("1 2\n1 3 7\n1 4\n2 3 5\n2 4\n2 1\n", "line 2 has 3 columns.*No other"),
    "prose among lists": ("1 2 3\n2 1\nsee page 4\n3 1 2 4\n4 3\n", "No other reading"),
    "a label among edges": ("1 2\n2 3\n3 Bo Li\n4 1\n" + "5 1\n" * 4, "line 3 has 3 columns"),
    "a total": ("1,2\n2,3\n3,1\nTotal,3\n", "line 4 has 'Total'"),
    "a pointer": ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
}


@pytest.mark.parametrize("name", NO_WAY)
def test_where_no_reading_fits_none_is_offered(read, name):
    content, cause = NO_WAY[name]
    ((options, message),) = outcomes(partial(read, content))
    assert not options
    assert re.search(cause, message, re.DOTALL)


@pytest.mark.parametrize("name", ["a.graph", "a.parquet", "a.onnx", "a.npz", "a.csv.gz", "a.py"])
def test_a_pointer_is_named_under_any_suffix(read, name):
    with pytest.raises(ValueError, match="Git LFS pointer"):
        read(NO_WAY["a pointer"][0], name)


def test_rows_never_become_an_empty_graph(read):
    with pytest.raises(ValueError, match="most rows begin like comments"):
        read("source,target\n#a,#b\n", comments="#%")
    with pytest.raises(ValueError, match="no row has a neighbour"):
        read("1\n2\n3\n", format="adjacency")
    with pytest.raises(ValueError, match="no edge below line 2"):
        read("Our trees\nsource,target\n")
    assert edges_of(read("source,target\n")) == []


def test_counts_above_an_adjacency_list_are_asked_about(read):
    found = outcomes(partial(read, "3 4\n0 1 2\n1 0\n2 1\n"), {"format": "adjacency"})
    assert {options["header"]: len(graph.src) for options, graph in found} == {True: 4, False: 5}


def test_empty_last_cells_count(read):
    content = "pill\tprotein\tnote\tdose\nP1\t10\tx\t\nP1\t11\t\t\nP2\t10\t\t\n"
    with pytest.raises(ValueError, match="unclear which of the 4 columns"):
        read(content)
    assert edges_of(read("1,2,5\n1,3,\n1,4,\n2,3,7\n2,1,\n")) == [
        (1, 2),
        (1, 3),
        (1, 4),
        (2, 3),
        (2, 1),
    ]


@pytest.mark.parametrize(
    ("header", "is_two_mode"),
    [
        (":START_ID(Person)|:END_ID(Tag)", True),
        ("who:start_id(Person)|what:end_id", True),
        (":START_ID(Person)|:END_ID(Person)", False),
        (":START_ID|:END_ID", False),
        ("Forum.id|Tag.id", True),
        ('"Forum.id"|"Tag.id"', True),
        ("FORUM.ID|PERSON.ID", True),
        ("Tag.id|TagClass.id", True),
        ("Person.id|Person.id", False),
        ("Person1.id|Person2.id", False),
        ("PersonA.id|PersonB.id", False),
        ("Comment.id|ParentComment.id", False),
        ("source.id|target.id", False),
        ("user.id|friend.id", False),
        ("n.id|m.id", False),
    ],
)
def test_a_header_that_names_two_types_is_two_mode(read, header, is_two_mode):
    for before in ("", "date|"):
        rows = "".join(f"{before and '2020-01-01|'}{row}\n" for row in ("1|2", "2|2", "3|1"))
        graph = read(f"{before}{header}\n{rows}")
        assert (graph.two_mode, edges_of(graph)) == (is_two_mode, [(1, 2), (2, 2), (3, 1)])
    assert not read(f"{header}\n1|2\n", two_mode=False).two_mode


def test_web_addresses_are_no_header(read):
    assert len(read("kopi.id,teh.id\nteh.id,susu.id\n").src) == 2


def keywords(flags):
    options, words = {}, shlex.split(flags)
    while words:
        name = words.pop(0).removeprefix("--").replace("-", "_")
        value = (
            words.pop(0) if words and not words[0].startswith("--") else not name.startswith("no_")
        )
        options[name.removeprefix("no_")] = value
    return options


def figures(graph):
    degrees = np.unique(graph.dst, return_counts=True)[1]
    return [len(graph.dst), len(set(degrees)), degrees.max(), len(graph.nodes) - len(degrees)]


def test_the_advice_on_files_modelled_on_public_ones(data):
    with (data.parent / "cases.tsv").open() as table:
        cases = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    for case in cases:
        path = data.parent / "cases" / case["file"]
        found = outcomes(partial(read_graph, path))
        graphs = [figures(graph) for _, graph in found if not isinstance(graph, str)]
        if case["unasked"] == "error":
            assert not graphs, path.name
            continue
        expected = [int(case[name]) for name in ("edges", "buckets", "max_degree", "zero_degree")]
        assert figures(read_graph(path, **keywords(case["options"]))) == expected, path.name
        if case["unasked"] == "result" or (case["unasked"] == "ask" and not found[0][0]):
            assert graphs == [expected] or "`source` and `target`" in found[0][1], path.name
        elif case["unasked"] == "ask":
            assert expected in graphs, path.name
