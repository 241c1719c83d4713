import csv
import json
import os
from pathlib import Path

import pytest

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
    assert error == 0
    found = json.loads(output)
    zero = found["nid_section"][-1] if found["degrees"][-1] == 0 else 0
    stated = [int(row[name]) for name in ("edges", "buckets", "max_degree", "zero_degree")]
    assert [found["edges"], len(found["mid_section"]), max(found["degrees"]), zero] == stated
