import numpy as np
import pyarrow.csv
import pytest

import bucketing
from bucketing import Graph, read_graph, save_schedule, write_graph

from ..reference import edges_of

GRAPHS = {
    "wide ids": Graph([2**62, -1], [7, 2**62]),
    "looks like counts": Graph([2, 0], [1, 1]),
    "no edges": Graph([], [], 2),
    "isolated nodes": Graph([1], [2], range(1, 6)),
    "two-mode": Graph([0, 1], [3, 0], 5, src_nodes=3),
    "names": Graph([0, 2], [1, 1], names=["Doe, J", "Zoë", "a;b c"]),
    "two sides of names": Graph([0, 1], [0, 0], names=["a"], src_names=["a", "b"]),
    "like a header": Graph([0, 1], [1, 0], names=["source", "target"]),
    "numerals": Graph([0, 2], [1, 1], names=["1", "2.5", "03"]),
}


def contents(graph):
    return edges_of(graph), graph.nodes.tolist(), graph.src_nodes.tolist(), graph.two_mode


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".txt.gz", ".csv.zst", ".parquet"])
@pytest.mark.parametrize("name", GRAPHS)
def test_round_trip(name, suffix, tmp_path):
    write_graph(GRAPHS[name], tmp_path / f"out{suffix}")
    assert contents(read_graph(tmp_path / f"out{suffix}")) == contents(GRAPHS[name])


def test_the_stored_declaration_still_opens(tmp_path):
    (tmp_path / "a.csv").write_text(
        '# bucketing {"version": 1, "nodes": [0, 3], "src_nodes": [1, 3], "two_mode": true}\n'
        "source,target\n1,0\n"
    )
    assert contents(read_graph(tmp_path / "a.csv")) == ([(1, 0)], [0, 1, 2], [1, 2], True)


def test_awkward_names_stay_text_in_csv(tmp_path):
    graph = Graph([0, 2], [1, 3], names=["#tag", 'say "hi"', "a\tb", "@ann"])
    write_graph(graph, tmp_path / "out.csv")
    assert edges_of(read_graph(tmp_path / "out.csv")) == edges_of(graph)


@pytest.mark.parametrize("suffix", [".parquet", ".graph"])
def test_edge_features_are_kept(suffix, tmp_path):
    features = np.float32([[1.5, 2], [3, 4]])
    write_graph(Graph([0, 1], [1, 0], edge_features=features), tmp_path / f"out{suffix}")
    graph = read_graph(
        tmp_path / f"out{suffix}", **({"edge_width": 2} if suffix == ".graph" else {})
    )
    np.testing.assert_array_equal(graph.edge_features, features, strict=True)


@pytest.mark.parametrize(
    ("extras", "suffix", "drop"),
    [
        ({"edge_features": [["likes"]]}, ".csv", "features"),
        ({"node_types": [4, 5]}, ".parquet", "features"),
        ({"names": ["a", "b"]}, ".graph", "names"),
        ({"names": [10, 20]}, ".csv", "names"),
        ({"names": ["a", "a"]}, ".parquet", "names"),
        ({"names": ["a", "b "]}, ".csv", "names"),
        ({"names": ["#a", "b"]}, ".tsv", "names"),
        ({"names": ["=1+1", "b"]}, ".csv", "names"),
        ({"names": ["a", "b", "c"]}, ".csv", "nodes"),
        ({"nodes": [0, 1, 9]}, ".parquet", "nodes"),
    ],
)
def test_nothing_is_lost_unless_told(extras, suffix, drop, tmp_path):
    graph, path = Graph([0], [1], **extras), tmp_path / f"out{suffix}"
    with pytest.raises(ValueError, match=f"`drop='{drop}'`"):
        write_graph(graph, path)
    assert not list(tmp_path.iterdir())
    write_graph(graph, path, drop=[drop])
    assert (read_graph(path).src.tolist(), read_graph(path).dst.tolist()) == ([0], [1])


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(pyarrow.csv, "write_csv", disk_full)
    monkeypatch.setattr(np, "savez", disk_full)
    path = tmp_path / "old.csv"
    path.write_text("old")
    with pytest.raises(OSError, match=r"No space left.*old\.csv"):
        write_graph(Graph([0], [1]), path)
    with pytest.raises(OSError, match="No space left"):
        save_schedule(bucketing.degree_bucketing(None, [1]), path)
    assert [(item.name, item.read_text()) for item in tmp_path.iterdir()] == [("old.csv", "old")]


def test_overwriting_keeps_permissions_and_links(tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    write_graph(Graph([0], [1]), tmp_path / "link.csv")
    assert (tmp_path / "real.csv").read_text() == "source,target\n0,1\n"
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_any_character_in_a_name_survives_or_is_refused(suffix, tmp_path):
    path, refused = tmp_path / f"out{suffix}", set()
    for character in map(chr, [*range(0xA2), 0x1680, 0x200B, 0x2028, 0x2029, 0x3000, 0xFEFF]):
        for name in (f"a{character}", f"{character}a", f"a{character}a"):
            graph = Graph([0, 1], [1, 0], names=[name, "a"])
            try:
                write_graph(graph, path)
            except ValueError:
                refused.add(name)
            else:
                assert edges_of(read_graph(path)) == edges_of(graph)
    assert {"a ", "\xa0a", "a\na", "a\0"} <= refused
    assert not {"a a", "a,a", "a\x85", "a\x01", "\x1fa", "a;"} & refused


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
@pytest.mark.parametrize("mark", [",", ";", "|", " ", "\t"])
@pytest.mark.parametrize("pattern", ["{0}{1}{0}", "{0}{1}{0}{1}x", "x{1}y{0}", "x{1}{0}{1}y"])
def test_names_that_look_like_rows(pattern, mark, suffix, tmp_path):
    ids = np.arange(300)
    graph = Graph(ids, ids // 2, names=[pattern.format(node, mark) for node in ids])
    path = tmp_path / f"out{'.csv' if mark == chr(9) else suffix}"
    write_graph(graph, path)
    assert edges_of(read_graph(path)) == edges_of(graph)
