"""A file with several readings is asked about, and each answer gives the reading that it names."""

import ast
import re

import pytest

from ..reference import edges_of


def pairs(digits):
    return [(int(u), int(v)) for u, v in digits.split()]


MATRIX = [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1), (2, 3), (3, 2)]
RING = [(1, 2), (1, 4), (2, 1), (2, 3), (3, 2), (3, 4), (4, 1), (4, 3)]
STAR = [(0, node) for node in range(1, 6)] + [(node, 0) for node in range(1, 6)]

# The text, the answer that its author would give, and the edges that they meant.
FILES = {
    "matrix": ("0,1,1,0\n1,0,1,0\n1,1,0,1\n0,0,1,0\n", {"format": "matrix"}, MATRIX),
    "weights": (
        "1,0,0,0\n0,1,0.5,0\n0,0.5,1,0.25\n0,0,0.25,1\n",
        {"format": "matrix"},
        [(0, 0), (1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (3, 2), (3, 3)],
    ),
    "labelled matrix": (
        ",a,b\na,0,1\nb,1,1\n",
        {"format": "matrix"},
        [("a", "b"), ("b", "a"), ("b", "b")],
    ),
    "rectangle": (
        "0 1 0\n1 0 0\n1 0 0\n0 0 0\n0 0 0\n",
        {"format": "matrix"},
        [(0, 1), (1, 0), (2, 0)],
    ),
    "edge index": (
        "0 1 2 3 0 1\n1 2 3 0 2 2\n",
        {"format": "edge-index"},
        [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2), (1, 2)],
    ),
    "ragged": (
        "1 2 3 4 5\n2 1 3\n3 1 2 4\n4 1 3\n5 1\n",
        {"format": "adjacency"},
        pairs("12 13 14 15 21 23 31 32 34 41 43 51"),
    ),
    "padded": (
        "1,2,3\n2,1,\n3,1,\n4,1,2\n",
        {"format": "adjacency"},
        [(1, 2), (1, 3), (2, 1), (3, 1), (4, 1), (4, 2)],
    ),
    "star": ("0 1 2 3 4 5\n1 0\n2 0\n3 0\n4 0\n5 0\n", {"format": "adjacency"}, STAR),
    "small star": ("0 1 2\n1 0\n2 0\n", {"format": "adjacency"}, [(0, 1), (0, 2), (1, 0), (2, 0)]),
    "even": (
        "0 1 2 3\n1 0 2 4\n2 0 1 4\n3 0 1 4\n4 1 2 3\n",
        {"format": "adjacency"},
        pairs("01 02 03 10 12 14 20 21 24 30 31 34 41 42 43"),
    ),
    "METIS ring": ("4 4\n2 4\n1 3\n2 4\n1 3\n", {"format": "metis"}, RING),
    "METIS star": (
        "4 3\n2 3 4\n1\n1\n1\n",
        {"format": "metis"},
        [(1, 2), (1, 3), (1, 4), (2, 1), (3, 1), (4, 1)],
    ),
    "relation": (
        "10\t0\t11\t0\n12\t1\t11\t0\n13\t0\t11\t24\n10\t1\t12\t24\n11\t0\t14\t48\n",
        {"source": 0, "target": 2},
        [(10, 11), (12, 11), (13, 11), (10, 12), (11, 14)],
    ),
    "time first": (
        "20 501 502 A B\n40 501 503 A A\n40 502 503 B A\n60 504 503 B A\n80 501 502 A B\n",
        {"source": 1, "target": 2},
        [(501, 502), (501, 503), (502, 503), (504, 503), (501, 502)],
    ),
    "square by chance": (
        "1 2 .5\n2 3 .5\n3 1 .5\n",
        {"source": 0, "target": 1},
        [(1, 2), (2, 3), (3, 1)],
    ),
    "R's row names": (
        "source,target\n1,5,6\n2,6,7\n",
        {"source": 1, "target": 2},
        [(5, 6), (6, 7)],
    ),
    "counts": ("4 3\n1 2\n2 3\n3 4\n", {"header": True}, [(1, 2), (2, 3), (3, 4)]),
    "size of a matrix": (
        "9 9 4\n1 2 .5\n2 3 .5\n3 1 .5\n1 3 .5\n",
        {"header": True},
        [(1, 2), (2, 3), (3, 1), (1, 3)],
    ),
    "edges before nodes": ("3 9\n1 2\n2 8\n8 1\n", {"header": True}, pairs("12 28 81")),
    "counts of undirected edges": (
        "3 2\n1 2\n2 1\n2 3\n3 2\n",
        {"header": True},
        pairs("12 21 23 32"),
    ),
    "loop": ("3 3\n0 1\n0 2\n1 2\n", {"header": False}, [(3, 3), (0, 1), (0, 2), (1, 2)]),
    "unusual header": (
        "Mentor,Mentee\nAnn,Bob\nCy,Di\n",
        {"header": True},
        [("Ann", "Bob"), ("Cy", "Di")],
    ),
    "isolated pairs": ("q1 a1\nq2 a2\n", {"header": False}, [("q1", "a1"), ("q2", "a2")]),
    "numbered columns": ("0,1\n5,6\n6,7\n7,5\n", {"header": True}, [(5, 6), (6, 7), (7, 5)]),
}


def options_in(text):
    return {name: ast.literal_eval(value) for name, value in re.findall(r"`(\w+)=([^`]+)`", text)}


def asked(read, content, **options):
    """The error, and the options of each reading that it names."""
    with pytest.raises(ValueError, match="It begins:") as raised:
        read(content, **options)
    message = str(raised.value)
    answers = [options_in(line) for line in message.splitlines() if line.startswith("If ")]
    return message, [answer for answer in answers if answer]


@pytest.mark.parametrize("name", FILES)
def test_the_right_answer_is_offered_and_gives_the_right_graph(read, name):
    content, answer, edges = FILES[name]
    message, answers = asked(read, content)
    assert content.splitlines()[1].replace(",", " ").split() == re.split(
        "[ ,]+", message.splitlines()[2].strip(" ,")
    )
    assert answer in answers
    assert edges_of(read(content, **answer)) == edges


def by_definition(content, answer):
    """What an answer says that the rows are, or None if that takes more than a line to state."""
    rows = [re.split(r"[ \t,]+", line.strip(",")) for line in content.splitlines()]
    if answer.get("format") == "adjacency":
        return [(row[0], other) for row in rows for other in row[1:]]
    if answer.get("format") == "edge-index":
        return list(zip(*rows, strict=True))
    if "format" in answer:
        return None
    has_header = answer.get("header") or rows[0][0] == "source"
    ends = answer.get("source", 0), answer.get("target", 1)
    return [(row[ends[0]], row[ends[1]]) for row in rows[1 if has_header else 0 :]]


@pytest.mark.parametrize("name", FILES)
def test_no_answer_leads_to_another_graph_than_it_names_or_to_the_same_error(read, name):
    content = FILES[name][0]
    message, answers = asked(read, content)
    for answer in answers:
        try:
            found = [(str(u), str(v)) for u, v in edges_of(read(content, **answer))]
        except ValueError as error:
            found = str(error)
        if isinstance(found, str):
            assert found.splitlines()[0] != message.splitlines()[0]
        else:
            assert by_definition(content, answer) in (found, None)


def test_ordinary_lists_with_further_columns_are_not_asked_about(read, random):
    src, dst = random.integers(300, size=(2, 2000))
    src.sort()
    ratings, times = random.integers(-10, 11, 2000), random.integers(10**9, 2 * 10**9, 2000)
    graph = read(
        "".join(f"{u},{v},{r},{t}\n" for u, v, r, t in zip(src, dst, ratings, times, strict=True))
    )
    assert edges_of(graph) == list(zip(src, dst, strict=True))


def test_a_matrix_beyond_the_first_rows_is_asked_about(read, random):
    cells = random.integers(50, size=(230, 230))
    cells[:, 1] = cells[:, 0]
    assert {"format": "matrix"} in asked(read, "\n".join(" ".join(map(str, row)) for row in cells))[
        1
    ]


def test_text_under_the_binary_format_s_suffix(read):
    content = FILES["METIS ring"][0]
    with pytest.raises(ValueError, match="it is text, not a binary graph: give `format='metis'`"):
        read(content, "ring.graph")
    assert edges_of(read(content, "ring.graph", format="metis")) == RING
    assert edges_of(read(content, "ring.metis")) == RING


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (
            "1\t1\t5\n1\t2\t3\n2\t1\t4\n3\t1\t2\n4\t2\t1\n",
            {"source": 0, "target": 1, "two_mode": True},
        ),
        (
            "1::1::5::1000\n1::2::3::1001\n2::1::4::1002\n3::1::2::1003\n4::2::1::1004\n",
            {"source": 0, "target": 1, "two_mode": True},
        ),
        (
            "user_id,item_id,time,rest\n1,1,0.0,0,.5\n1,2,3.0,0,.5\n2,1,4.0,0,1\n3,1,5.0,0,1\n4,2,9.0,0,1\n",
            {},
        ),
        ("movieId,userId\n1,1\n2,1\n1,2\n1,3\n2,4\n", {}),
    ],
)
def test_users_and_items_are_kept_apart(read, content, options):
    graph = read(content, **options)
    assert edges_of(graph) == [(1, 1), (1, 2), (2, 1), (3, 1), (4, 2)]
    assert (graph.src_nodes.tolist(), graph.nodes.tolist()) == ([1, 2, 3, 4], [1, 2])


def test_users_and_items_with_names(read):
    content = "user,item\nann,tea\nbob,ann\nbob,tea\n"
    graph = read(content)
    assert (graph.src_names.tolist(), graph.names.tolist()) == (["ann", "bob"], ["ann", "tea"])
    assert edges_of(graph.reversed()) == [("tea", "ann"), ("ann", "bob"), ("tea", "bob")]
    with pytest.raises(ValueError, match="give `two_mode=False`"):
        read(content, undirected=True)
    assert read(content, undirected=True, two_mode=False).names.tolist() == ["ann", "tea", "bob"]
