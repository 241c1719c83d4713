import bz2
import csv
import gzip
import io
import re

import numpy as np
import pyarrow as pa
import pytest

from bucketing import backends, read_graph
from bucketing.files import reading
from bucketing.files.read_options import ReadOptions
from bucketing.files.text import chunks

from ...reference import edges_of

EDGES = [(1, 2), (3, 2), (10, 0)]
NAMED = [("ann", "bob"), ("cy", "bob"), ("bob", "ann")]
MANY = "".join(f"{node}\t{node // 2}\n" for node in range(300))
MANY_NAMES = "".join(f"n{node},n{node // 2}\n" for node in range(300))


@pytest.fixture(params=["one chunk", "tiny chunks", "one chunk, Numba", "tiny chunks, Numba"])
def read(request, tmp_path, monkeypatch):
    if "tiny" in request.param:
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 16)
    for cost in ("NUMBA_LOAD_SECONDS", "KERNEL_LOAD_SECONDS"):
        monkeypatch.setattr(backends, cost, 0 if "Numba" in request.param else np.inf)

    def read(content, **options):
        path = tmp_path / "edges.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(path, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "1\t2\n3\t2\n10\t0",
        "1 2\r\n3 2\r\n10 0\r\n",
        "1,2\r3,2\r10,0\r",
        "1, 2\n3 , 2\n 10,\t0 \n",
        "1;2;0,5;a\n3;2;1,5;b\n10;0;2;c\n",
        "1 2 0,5 a\n3 2 1,5 b\n10 0 2,5 c\n",
        "1|2\n3|2\n10|0\n",
        "   1    2\n3\t \t2  \n\t10 0\n",
        "1\t2\t\n3\t2\n10\t0\t\n",
        "1,2,\n3,2,\n10,0,\n",
        "\ufeff1,2\n3,2\n10,0\n",
        "# a\n% b\n1\t2\n# 7\t8\n\n  % c\n3\t2\n \t \n10\t0\n#end",
        '1,2\n# it"s odd\n,\n3,2\n,,,\n10,0\n',
        "1 2 # first\n3 2\n10 0  # last\n",
        "1 2 {}\n3 2 {'weight': 3, 'a': 1}\n10 0 {}\n",
        '"1","2"\n"3", "2"\n"10","0"\n',
        '"1"\t"2"\n"3"\t"2"\n"10"\t"0"\n',
        "Source,Target\n1,2\n3,2\n10,0\n",
        "W;TARGET;source\n9;2;1\n9;2;3\n9;0;10\n",
        "id,to_node,from_node\n0,2,1\n1,2,3\n2,0,10\n",
        ",src,dst\n0,1,2\n1,3,2\n2,10,0\n",
        "# ToNodeId\tFromNodeId\n2\t1\n2\t3\n0\t10\n",
        "node_2,node_1\n2,1\n2,3\n0,10\n",
        "dst_ip,src_ip\n2,1\n2,3\n0,10\n",
        "user_to,user_from\n2,1\n2,3\n0,10\n",
        ",0,1\n0,1,2\n1,3,2\n2,10,0\n",
        "buyer,shop\n1,2\n3,2\n10,0\n",
        "My graph\n\nsource,target\n1,2\n3,2\n10,0\n",
        "My graph\n1 2\n3 2\n10 0\n",
        "Export of 2024,,\n,,\nsource,target,w\n1,2,0\n3,2,0\n10,0,0\n",
        "sep=;\nfrom;to\n1;2\n3;2\n10;0\n",
        "1,2,2020-01-05\n3,2,2020-01-06\n10,0,007\n",
        '1\t2\t5" disk\n3\t2\t"open\n10\t0\tx\n',
        "1.0,2.0\n3.0,2.0\n+10,0.0\n",
        "".join(f"{u:.18e} {v:.18e}\n" for u, v in EDGES),
        "1::2\n3::2\n10::0\n",
        "1\t2\n3\t2\n10  0\n",
        "1.0e+00 2.00e+00\n3.0E+00 2.0e+00\n1.0e+01 0.0e+00\n",
        "#nodes 5\n1 2\n3 2\n10 0\n",
        "source,target,rest\n1,2,0.5,0\n3,2,0.5,0\n10,0,0.5,0\n",
        "3\n1 2\n3 2\n10 0\n",
        "11 11 3\n1 2\n3 2\n10 0\n",
        gzip.compress(b"1 2\n3 2\n", mtime=0) + gzip.compress(b"10 0\n", mtime=0),
        bz2.compress(b"1 2\n3 2\n10 0\n"),
        pa.compress(b"1 2\n3 2\n10 0\n", "zstd", asbytes=True),
    ],
)
def test_forms_of_one_integer_graph(read, content):
    graph = read(content)
    assert (edges_of(graph), graph.names) == (EDGES, None)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("ann bob\ncy  bob\n bob\tann\n", {}),
        ("ann, bob\n# a comment\ncy ,bob\nbob,\u00a0ann\n", {}),
        ('Friends\nFrom;To\n"ann";bob\ncy; "bob"\n;\nbob;ann\n', {}),
        ("tail\trelation\thead\nbob\tr\tann\nbob\tr\tcy\nann\tr\tbob\n", {}),
        ("node1,node2\nann,bob\ncy,bob\nbob,ann\n", {}),
        ("ann\tr\tbob\ncy\tr\tbob\nbob\tr\tann\n", {"source": 0, "target": "2"}),
        ("x,Who,Whom\n1,ann,bob\n2,cy,bob\n3,bob,ann\n", {"source": "who", "target": "Whom"}),
        ("fan,idol\nann,bob\ncy,bob\nbob,ann\n", {"header": True}),
        ("bob,ann\nbob,cy\nann,bob\n", {"source": 1}),
        ("ann -> bob\ncy->bob\nbob ->ann\n", {"delimiter": " -> "}),
        ("ann→bob\ncy→bob\nbob→ann\n", {"delimiter": "→"}),
        ("#node2\tnode1\tscore\nbob\tann\t1\nbob\tcy\t2\nann\tbob\t3\n", {}),
        ("ann:bob\ncy:bob\nbob:ann\n", {"delimiter": ":"}),
        ("ann,bob\ncy,bob\nbob,ann\n".encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_forms_of_one_named_graph(read, content, options):
    graph = read(content, **options)
    assert (edges_of(graph), graph.names.tolist()) == (NAMED, ["ann", "bob", "cy"])


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (f"{2**63 - 1},{-(2**63)}\n{2**53 + 1},-4\n", {}, [(2**63 - 1, -(2**63)), (2**53 + 1, -4)]),
        ("007,7\n0x10,16\n", {}, [("007", "7"), ("0x10", "16")]),
        ("1;01;a\n2;3;b\n", {}, [("1", "01"), ("2", "3")]),
        ("1,2\nx,3\n3,smith99\n", {}, [("1", "2"), ("x", "3"), ("3", "smith99")]),
        ("fe80::1 fe80::2\nfe80::2 ::1\n", {}, [("fe80::1", "fe80::2"), ("fe80::2", "::1")]),
        ("1,2\n1.5,2\n", {"text_ids": True}, [("1", "2"), ("1.5", "2")]),
        (
            '"Doe, J","say ""hi"", ""x"""\nZoë,李\n',
            {"header": False},
            [("Doe, J", 'say "hi", "x"'), ("Zoë", "李")],
        ),
        ('New York\t"Paris\nC#\tNA\n', {"header": False}, [("New York", '"Paris'), ("C#", "NA")]),
        ("Zoë,b\n".encode("cp1252"), {"encoding": "cp1252"}, [("Zoë", "b")]),
        ("#a,#b\n#b,c\n", {"comments": ""}, [("#a", "#b"), ("#b", "c")]),
        (
            "1.0,2.0\n" * 300 + "a,b\n" * 30,
            {"header": False},
            [("1.0", "2.0")] * 300 + [("a", "b")] * 30,
        ),
        ("a b\nc d\nd a\n", {}, [("a", "b"), ("c", "d"), ("d", "a")]),
        ("a r b\nc r d\n", {"source": 0, "target": 2}, [("a", "b"), ("c", "d")]),
        ("0,1\n5,6\n7,1\n", {}, [(0, 1), (5, 6), (7, 1)]),
        ("1,2\n 3,4\n% c\n", {"comments": "# %"}, [(1, 2), (3, 4)]),
        ("u v\nv w\n", {}, [("u", "v"), ("v", "w")]),
        ("user1,user2\nuser2,user3\n", {}, [("user1", "user2"), ("user2", "user3")]),
        ("from,to\nto,be\n", {"header": False}, [("from", "to"), ("to", "be")]),
        ("3 2\n1 2\n2 3\n", {"header": False}, [(3, 2), (1, 2), (2, 3)]),
        ("1 2\n2 3\n", {}, [(1, 2), (2, 3)]),
        ("source,target\n", {}, []),
        ("1 2\n2 2\n", {"undirected": True}, [(1, 2), (2, 2), (2, 1)]),
        ("% sym unweighted\n1 2\n", {"undirected": True}, [(1, 2), (2, 1)]),
    ],
)
def test_what_the_ids_are(read, content, options, expected):
    assert edges_of(read(content, **options)) == expected


def test_declared_nodes(read):
    assert read("1 2\n", num_nodes=4).nodes.tolist() == [0, 1, 2, 3]
    assert read("% asym unweighted\n% 1 3 3\n1 2\n").nodes.tolist() == [1, 2, 3]
    declared, bare = read("% bip unweighted\n% 1 2 4\n1 3\n"), read("% bip unweighted\n1 3\n")
    assert (declared.src_nodes.tolist(), declared.nodes.tolist()) == ([1, 2], [1, 2, 3, 4])
    assert (bare.src_nodes.tolist(), bare.nodes.tolist()) == ([1], [3])
    assert read("% bip unweighted\n% 1 2 4\n1 3\n", source=1).nodes.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("# nothing\n\n", {}, "no edges"),
        (b"\x01\x00\xfe\n" * 9, {}, "binary"),
        ("1,2\n".encode("utf-16"), {}, "`encoding='utf-16'`"),
        ("a,b\nZoë,b\n".encode("cp1252"), {}, "line 2 is not UTF-8.*`encoding`"),
        ("1,2\n", {"encoding": "klingon"}, "correct `encoding`"),
        (gzip.compress(MANY.encode(), mtime=0)[:-20], {}, "gzip data is truncated"),
        ("<!DOCTYPE html>\n<html lang>\n", {}, "web page"),
        ("1\n2\n3\n", {}, "only one column"),
        (MANY + "7", {}, "line 301 has 1 column .*truncated"),
        ("1,2\n3,4\n5,6,7\n", {}, "line 3 has 3 columns"),
        ("1 2 3\n4  5\n6 7 8\n", {}, "line 2 has 2 columns"),
        ("5 6\n6,7\n7,8\n", {}, "line 1 .*looks like an edge"),
        ("(0, 1)\n(1, 2)\n", {}, "line 1 .*stray marks"),
        ("1,2\n2,3 # last\n", {}, "line 2 .*stray marks"),
        ("Nodes: 3\nEdges: 2\n1 2\n2 3\n", {}, "line 1 .*text among rows of integers"),
        ("9\n1 2\n3 4\n", {}, "line 1 .*looks like an edge"),
        ("ann\nann,bob\nbob,cy\n", {}, "line 1 .*looks like an edge"),
        ("# Nodes: 9 Edges: 301\n" + MANY, {}, "declares 301 edges, but it has 300"),
        ("1,2\n\n3,\n", {}, "line 3 has a missing id"),
        ("1,\n3,4\n5,6\n", {}, "line 1 has a missing id"),
        ("1\t2\t9\n3\t\t9\n4\t2\t9\n5\t2\t9\n", {}, "line 2 has a missing id"),
        ("1,2\n3,NaN\n", {}, "line 2 .*'NaN'.*missing id"),
        ("1,2\r\n# c\r\n3,4.5\r\n", {}, r"line 3 .*'4\.5'.*fractional"),
        ("1.0,2.0\n" * 300 + "1.5,2.0\n", {}, "line 301 .*fractional"),
        ("1;2\n3;1 564\n", {}, "line 2 .*thousands separator"),
        ("1;2\n3;1,23457E+11\n", {}, "line 2 .*fractional or rounded"),
        (f"1,2\n{2**63},4\n", {}, "line 2 .*beyond int64"),
        (
            MANY + "# c\n7\t1O\n" + MANY,
            {},
            "line 302 .*'1O'.*text among rows of integers.*`text_ids=True`",
        ),
        (MANY + "7\t0x10\n", {}, "line 301 .*'0x10'"),
        ("7\t1O\n" + MANY, {}, "line 1 .*'1O'"),
        ('a,b\nc,"d\ne,f\ng,h"\n', {}, "line 2 opens a quote"),
        ("a\tr\tb\nb\tr\tc\n", {}, "unclear which of the 3 columns.*`source` and `target`"),
        ("id,a,b\n0,1,2\n", {}, "unclear which of the 3 columns"),
        ("source,target\n0,1,2\n1,2,3\n", {}, "header on line 1 has 2 columns"),
        ("fan,idol\n" + MANY_NAMES, {}, "line 1 .*`header=True`.*`header=False`"),
        ("col1,col2\nTP53,MDM2\nMDM2,BRCA1\n", {}, "line 1 .*`header=True`.*`header=False`"),
        ("source,target\n1,2\n#N/A,3\n#REF!,3\n2,3\n", {}, "line 3 has a missing id, '#N/A'"),
        (MANY + "#REF!\t2\n" + MANY, {"comments": "#"}, "line 301 has a missing id, '#REF!'"),
        ("#REF!,2\n1,2\n", {}, "line 1 has a missing id"),
        ("1,2\n1,#REF!\n", {}, "line 2 .*'#REF!'.*missing id"),
        (MANY_NAMES + "n1,#N/A\n", {}, "line 301 .*'#N/A'.*missing id"),
        ("1,2\n#NV,3\n2,3\n", {}, "line 2 may be a comment or an edge from '#NV': correct it"),
        ("source,target\n1,2\n2,3\n3,1\nTotal,3\n", {}, "line 5 .*text among rows of integers"),
        ("1.0000000e+00 2.0000000e+00\n1.2345679e+08 2.0000000e+00\n", {}, "line 2 .*rounded"),
        ("#a #b\n# note\n#b #a\n", {"comments": ""}, "line 2 looks like a comment"),
        ("1,2\n", {"delimiter": "to"}, "`delimiter` must be marks"),
        ("source,target\na,b\nsource,target\n", {}, "line 3 repeats the header"),
        ("a,b\n#b,c\n", {}, "line 2 may be a comment or an edge from '#b'"),
        ("a,b\n1,2\n", {"source": "c"}, "`source='c'` does not name one column"),
        ("1,2\n", {"target": 2}, "`target` must be a position from 0 to 1"),
        ("1,2\n", {"num_nodes": 2}, "dst 2, which is not among the 2 declared nodes"),
        ("a,b\n", {"num_nodes": 9}, "names its nodes"),
        ("1,2\n", {"edge_width": 4}, "`edge_width` does not apply to text files"),
        ("% bip\n1 2\n", {"undirected": True}, "two-mode"),
        ("% asym\n% 1 9000000000 9000000000\n1 2\n", {}, "declares 9,000,000,000 nodes"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_faults_are_named(read, content, options, message):
    with pytest.raises(ValueError, match=rf"(?s)^\S+edges\.txt: .*{message}"):
        read(content, **options)


@pytest.mark.parametrize(
    ("last_line", "expected"),
    [
        ("7 8 {'w': 3}", True),
        ("7\t8\t{", True),
        ("7 8 {}", False),
        ("7 8 # {a}", False),
        ("% {a}", False),
    ],
)
def test_attributes_are_noticed_on_any_row(read, last_line, expected, tmp_path):
    read("10 11 {}\n" * 300 + last_line)
    assert reading.read(tmp_path / "edges.txt", ReadOptions()).has_unread_values == expected


def test_a_long_line(read, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_LINE_BYTES", 64)
    with pytest.raises(ValueError, match="line 3 is longer than the limit"):
        read("1 2\n3 4\n" + "5" * 3_000_000)


def test_progress_reaches_the_end(read):
    calls = []
    read(MANY, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[-1] == (len(MANY), len(MANY))


def random_file(random):
    """Edges, and one of the many ways to write them down."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    delimiter, end = pick(",", ";", "\t", " "), pick("\n", "\r\n", "\r")
    words = ["é", "Bob", "x-1", "007"] + ["van Dijk"] * (delimiter != " ")
    words += ['a "b", c;'] * (delimiter in ",;")
    pool = pick(random.integers(-5, 10**6, 9).tolist(), words)
    edges = [(pick(*pool), pick(*pool)) for _ in range(random.integers(30, 60))]
    extras = pick([], ["0.05"], ["1", "2020-01-05"])
    rows = [["SOURCE", "Target", *"wt"[: len(extras)]]] + [[*edge, *extras] for edge in edges]
    lines = pick([], ["Title"], ["# a, comment", ""])
    for row in rows:
        text = io.StringIO()
        if delimiter in ",;":
            csv.writer(text, delimiter=delimiter, quoting=pick(0, 1), lineterminator="").writerow(
                row
            )
        else:
            text.write(delimiter.join(pick("", " ") + str(field) + pick("", "  ") for field in row))
        lines += [text.getvalue(), *pick([], [], [], [""], ["% 1 2"], [" # x"], [delimiter * 2])]
    return edges, end.join(lines) + pick("", end)


def test_random_forms(read, random):
    for _ in range(60):
        edges, content = random_file(random)
        assert edges_of(read(content)) == edges, content


def plain_edges(text, delimiter):
    """The rows of integers by the simplest rules, or None if any line is something else."""
    edges = []
    for line in re.split(r"[\r\n]", text):
        line = re.sub(r"(^|[ \t])[#{].*", "", line) if delimiter == " " else line
        if line.strip(" \t" + delimiter) and not line.lstrip(" \t").startswith("#"):
            fields = re.split("[ \t]+" if delimiter == " " else delimiter, line.strip(" \t"))
            fields = [field.strip(" \t") for field in fields]
            if len(fields) != 2 or not all(re.fullmatch("0|[1-9][0-9]*", own) for own in fields):
                return None
            edges.append((int(fields[0]), int(fields[1])))
    return edges


def test_random_damage_gives_the_edges_that_are_left_or_a_message(read, random):
    refused = 0
    for _ in range(150):
        delimiter = str(random.choice([",", ";", " "]))
        rows = [f"{u}{delimiter}{v}\n" for u, v in random.integers(1000, size=(120, 2))]
        text = list("".join(rows))
        text[random.integers(len(rows[0] + rows[1]), len(text))] = random.choice(
            ["", "\n", "\r", "\t", " ", ",", ";", '"', "#", "{", "0", "7", "x", "\x01", "é"]
        )
        text = "".join(text[: random.choice([None, None, -1, -2, -3, -4])])
        expected = plain_edges(text, delimiter)
        if expected is None:
            refused += 1
            with pytest.raises(ValueError, match=r"edges\.txt: (line \d+|it is binary)"):
                read(text)
        else:
            assert edges_of(read(text)) == expected, text
    assert 20 < refused < 130
