import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bucketing import Graph

from ..reference import edges_of


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_from_table(table):
    numbered = table({"w": [0.5, 1.5], "Target": [2**60 + 1, 4], "SOURCE": [3, 3]})
    assert edges_of(Graph.from_table(numbered)) == [(3, 2**60 + 1), (3, 4)]
    named = Graph.from_table(table({"a": ["x", " y"], "b": [1, 2], "c": ["y", "z"]}), "a", 2)
    assert (named.names.tolist(), named.dst.tolist()) == (["x", "y", "z"], [1, 2])
    assert edges_of(Graph.from_table(table({"a": [1.0], "b": [2.0]}))) == [(1, 2)]
    with pytest.raises(ValueError, match=r"row 1 .*missing id"):
        Graph.from_table(table({"a": [1, None], "b": [1, 2]}))
    with pytest.raises(ValueError, match=r"row 0 .*1\.5.*not a whole number"):
        Graph.from_table(table({"a": [1.5], "b": [2.0]}))
    with pytest.raises(ValueError, match=r"unclear which of the 3 columns.*`source` and `target`"):
        Graph.from_table(table({"a": [1], "b": [2], "c": [3]}))


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_users_and_items_are_two_sides(table):
    ratings = table({"user_id": [1, 2], "item_id": [1, 1]})
    assert Graph.from_table(ratings).nodes.tolist() == [1]
    assert Graph.from_table(ratings, two_mode=False).nodes.tolist() == [1, 2]
    named = Graph.from_table(table({"a": ["x", "y"], "b": ["y", "y"]}), two_mode=True)
    assert (named.src_names.tolist(), named.names.tolist()) == (["x", "y"], ["y"])


def test_from_categories_and_mixed_objects():
    frames = [
        pd.DataFrame({"a": pd.Categorical(["q", "7"]), "b": [7, "q"]}),
        pl.DataFrame({"a": ["q", "7"], "b": ["7", "q"]}).cast(pl.Categorical),
    ]
    for frame in frames:
        assert edges_of(Graph.from_table(frame)) == [("q", "7"), ("7", "q")]
