from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bucketing import Graph, read_graph, write_graph

from ...reference import edges_of

HEADER = "source,target,w\n"


@pytest.mark.parametrize(
    ("content", "features", "expected"),
    [
        (HEADER + "1,2,5\n# c\n\n,,\n2,3,-6\n", "w", [[5], [-6]]),
        (HEADER + f"1,2,{2**62 + 1}\n2,3,0\n", 2, [[2**62 + 1], [0]]),
        (
            'Title\nsource;W;target;t\n1; 0,5;2;"7"\r\n2;1,250;3;+8\r\n',
            ["t", "w"],
            [[7, 0.5], [8, 1.25]],
        ),
        (HEADER + "1,2,\n2,3,1e3\n", "w", [[np.nan], [1000.0]]),
        (HEADER + '1,2,likes\n2,3,"part, of"\n', "w", [["likes"], ["part, of"]]),
        (HEADER + "1,2,2020-01-05\n2,3,2020-01-06\n", "w", [["2020-01-05"], ["2020-01-06"]]),
        ("1 2 0.5 # first\n2  3 1.5\n", "2", [[0.5], [1.5]]),
        ("1 2 {'a': 'x', 'w': np.float64(0.5)}\n\n2 3 {'ww': 1}\n", "w", [[0.5], [np.nan]]),
        (
            "1 2 {'kind': 'a, b', 'w': 1}\n2 3 {'kind': 'c'} # {'kind': 'd'}\n",
            "kind",
            [["a, b"], ["c"]],
        ),
        ("1::2::0.5\n2::3::1.5\n", 2, [[0.5], [1.5]]),
    ],
)
def test_columns_become_edge_features(read, content, features, expected):
    graph = read(content, features=features)
    assert edges_of(graph) == [(1, 2), (2, 3)]
    expected = np.array(expected, object if isinstance(expected[0][0], str) else None)
    np.testing.assert_array_equal(graph.edge_features, expected, strict=True)


def test_they_follow_their_edges(read):
    graph = read(
        HEADER + "1,2,5\n2,1,6\n3,3,7\n1,3,8\n", features="w", undirected=True, deduplicate=True
    )
    assert edges_of(graph) == [(1, 2), (2, 1), (3, 3), (1, 3), (3, 1)]
    assert graph.edge_features[:, 0].tolist() == [5, 6, 7, 8, 8]


@pytest.mark.parametrize(
    ("rows", "features", "message"),
    [
        ("1,2,5\n2,3,6\n\n3,4,7x\n", "w", "line 5 has the value '7x' among numbers"),
        ('1,2,"1,234"\n', "w", "line 2 has the value '1,234'"),
        ("1,2,5\n", "weight", "`features='weight'` does not name one column"),
        ("1,2,5\n", 3, "`features` must be a position from 0 to 2"),
        (f"{2**60},2,0.5\n", [0, 2], "line 2 has an integer that would be rounded"),
    ],
)
def test_faults_are_named(read, rows, features, message):
    with pytest.raises(ValueError, match=message):
        read(HEADER + rows, features=features)


@pytest.mark.parametrize(
    "features", [np.float32([[0.1, np.nan], [np.inf, 4]]), np.array([[2**62], [1]])]
)
@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz"])
def test_they_come_back_from_text_unchanged(features, name, tmp_path):
    write_graph(Graph([0, 1], [1, 0], edge_features=features), tmp_path / name)
    np.testing.assert_array_equal(read_graph(tmp_path / name).edge_features, features)


def test_other_formats_keep_them_through_convert(command):
    pd.DataFrame({"src": [1], "dst": [2], "r": ["likes"], "w": [0.5]}).to_parquet("a.parquet")
    Path("a.mtx").write_text("%%MatrixMarket matrix coordinate real symmetric\n3 3 1\n3 2 0.5\n")
    np.save("a.npy", [[1, 2, 7]])
    assert "keep some with --features" in command("convert", "a.parquet", "b.parquet").error
    for arguments, expected in (
        (["a.parquet", "--features", "r"], [["likes"]]),
        (["a.parquet", "--features", "w"], [[0.5]]),
        (["a.mtx", "--features", "values"], [[0.5], [0.5]]),
        (["a.npy", "--features", "2", "--source", "0", "--target", "1"], [[7]]),
    ):
        assert command("convert", *arguments, "b.parquet").error == 0
        assert read_graph("b.parquet").edge_features.tolist() == expected
