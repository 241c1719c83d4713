import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

from bucketing import read_graph

CAUSES = {"Wiki-Vote.typo.txt": "line 15 ", "ca-GrQc.truncated.txt.gz": "truncated or damaged"}


def rows():
    if not os.environ.get("BUCKETING_DATA"):
        return []
    with Path(os.environ["BUCKETING_DATA"], "edges.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.mark.parametrize("backend", ["auto", "numba"])
@pytest.mark.parametrize("row", rows(), ids=lambda row: row["file"])
def test_stated_outcome(row, backend, data, command):
    options = [*row["options"].split(), "--json", "--backend", backend]
    output, error = command("schedule", data / "edges" / row["file"], *options)
    if row["outcome"] == "error":
        assert row["file"] in error
        assert CAUSES[row["file"]] in error
        return
    if row["outcome"] == "result-or-error":
        assert "If that row holds counts, give --header." in error
        output, error = command("schedule", data / "edges" / row["file"], *options, "--header")
    assert error == 0
    found = json.loads(output)
    zero = found["nid_section"][-1] if found["degrees"][-1] == 0 else 0
    stated = [int(row[name]) for name in ("edges", "buckets", "max_degree", "zero_degree")]
    assert [found["edges"], len(found["mid_section"]), max(found["degrees"]), zero] == stated


def test_cora_has_the_edges_that_pyg_gives_it(data, command):
    flags = ("--undirected", "--deduplicate", "--json")
    assert (
        json.loads(command("schedule", data / "edges/cora.cites", *flags).output)["edges"] == 10556
    )


@pytest.mark.parametrize("out", ["out.parquet", "out.csv"])
def test_ratings_stay_with_their_edges(out, data, command):
    path = data / "edges/soc-sign-bitcoinotc.csv.gz"
    assert command("convert", path, out, "--features", "2,3", "--undirected").error == 0
    rows, graph = np.loadtxt(path, delimiter=","), read_graph(out)
    found = np.column_stack([graph.src, graph.dst, graph.edge_features])
    np.testing.assert_array_equal(found, np.concatenate([rows, rows[:, [1, 0, 2, 3]]]))
