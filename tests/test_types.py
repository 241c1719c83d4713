"""What mypy tells the author of a program that uses the package."""

import re

import pytest

from .processes import ROOT, run_python

PROGRAM = """
import numpy as np
import bucketing
from bucketing import distributed

graph = bucketing.read_graph("edges.csv", source=1, target="to", undirected=True)
highest: int = int(graph.src.max())
named = bucketing.Graph([0], np.array([1]), names=["a", "b"]).replace(edge_features=[[1.0]])
first: list[int] = bucketing.levels(named)[0].tolist()
bucketing.write_graph(graph, "edges.parquet", drop=["names"])
distributed.degree_bucketing("edges/", "out/", memory="2GB", source=0)

graph.src.no_such_method()  # attr-defined
graph.nodes.no_such_method()  # attr-defined
bucketing.levels(graph)[0].no_such_method()  # attr-defined
bucketing.read_graph("edges.csv", sorce=1)  # call-arg
bucketing.read_graph("edges.csv", num_nodes="9")  # arg-type
graph.replace(name=["a"])  # call-arg
distributed.degree_bucketing("edges/", "out/", memmory="2GB")  # call-arg
distributed.degree_bucketing("edges/", "out/", by="source")  # arg-type
"""


@pytest.mark.needs_dev_tools
def test_mypy_rejects_exactly_the_marked_lines(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    finished = run_python(
        "-m", "mypy", tmp_path / "program.py", "--follow-imports=silent", cwd=ROOT
    )
    found = re.findall(r"program\.py:(\d+): error: .*\[([\w-]+)\]", finished.stdout)
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == [(str(at), line.partition("# ")[2]) for at, line in lines if "# " in line]
