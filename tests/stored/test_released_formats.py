"""What a release stored must keep opening. The files beside this one are never written again."""

import pickle
from pathlib import Path

import pytest

from bucketing import AST_TYPES, load_bucket, load_names, load_schedule, read_graph

from ..reference import as_lists, edges_of

STORED = Path(__file__).parent / "version_1"


def test_saved_schedules():
    buckets, groups = STORED / "buckets.npz", STORED / "groups.npz"
    assert as_lists(load_schedule(buckets)) == [
        [1, 3, 0],
        [1, 7, 3, 0, 9],
        [2, 1, 2],
        [11, 13, 10, 12, 14],
        [2, 3],
    ]
    assert as_lists(load_schedule(groups)) == [
        [1, 3],
        [1, 7, 3, 3, 3],
        [21, 23, 20, 22, 24],
        [11, 13, 10, 12, 14],
        [2, 3],
    ]
    assert load_names(buckets).tolist() == [*"abcdefghi", "Zoë"]
    assert load_names(groups).tolist() == [*"abcdefghi", "Zoë" * 20]


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("version", ["version_1", "version_2"])
def test_a_sharded_schedule(version):
    folder = STORED.with_name(version) / "sharded"
    expected = [[1, 3, 0], [1, 7, 3, 0, 9], [2, 1, 2], [1, 3, 0, 2, 4], [2, 3]]
    assert as_lists(load_schedule(folder)) == expected
    assert as_lists(load_bucket(folder, 3)) == [[3], [3], [1], [0, 2, 4], [3]]


@pytest.mark.needs_dev_tools
def test_sharded_groups():
    expected = [[1, 3], [1, 7, 3, 3, 3], [1, 0, 0, 3, 9], [1, 3, 0, 2, 4], [2, 3]]
    assert as_lists(load_schedule(STORED.with_name("version_2") / "sharded_groups")) == expected


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_declarations(suffix):
    graph = read_graph(STORED / f"two_mode.{suffix}")
    assert edges_of(graph) == [(0, 3), (1, 0)]
    assert (graph.src_nodes.tolist(), graph.nodes.tolist()) == ([0, 1], [0, 1, 2, 3])
    assert edges_of(read_graph(STORED / f"text_ids.{suffix}")) == [("7", "007"), ("007", "8")]


def test_the_numbers_of_syntax_types():
    tree = read_graph(STORED / "syntax.graph", edge_width=0, node_width=0)
    kinds = [AST_TYPES[number] for number in tree.node_types]
    assert kinds == ["Module", "Expr", "BinOp", "Name", "Load", "Add", "Constant"]


def test_pickled_graphs():
    stored = STORED.with_name("pickles_0_2_0") / "graphs.pickle"
    named, two_mode = pickle.loads(stored.read_bytes())
    assert (edges_of(named), named.edge_features.tolist()) == ([("a", "b"), ("b", "c")], [0.5, 1.5])
    assert (two_mode.nodes.tolist(), len(two_mode.src_nodes)) == ([4, 9], 8)
    assert not named.src.flags.writeable
