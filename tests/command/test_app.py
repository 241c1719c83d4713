import json
import os
import pty
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bucketing
from bucketing import degree_bucketing, load_names, load_schedule, read_graph
from bucketing.command import demo, plot, selftest
from bucketing.command.jobs import Request
from bucketing.command.summary import BucketSize

from ..processes import run_code, run_python
from ..reference import edges_of

TEXT = "ann,bob\ncy,bob\ndee,bob\nann,cy\n"


@pytest.fixture
def edges(command):
    Path("edges.csv").write_text(TEXT)
    return "edges.csv"


def test_summary(command, edges):
    lines = [line.split() for line in command("schedule", edges).output.splitlines()]
    assert lines[0] == ["edges.csv:", "4", "edges,", "4", "nodes"]
    assert lines[1][:4] == ["Note:", "ids", "are", "text,"]
    assert lines[2] == ["2", "buckets", "by", "dst,", "and", "2", "nodes", "of", "degree", "0"]
    assert [line[:4] for line in lines[5:7]] == [["1", "1", "1", "1"], ["3", "1", "1", "3"]]
    assert lines[-1][-3:] == ["ms", "on", "numpy"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["schedule"], {"degrees": [1, 3, 0], "nid_section": [1, 1, 2], "mid_section": [1, 3]}),
        (["schedule", "--by", "src"], {"degrees": [1, 2, 0], "nid_section": [2, 1, 1]}),
        (["schedule", "--undirected"], {"edges": 8, "degrees": [1, 2, 3]}),
        (["schedule", "--header"], {"edges": 3}),
        (["group", "--backend", "numba"], {"degrees": [1, 3], "sections": [1, 3], "nodes": 4}),
        (["group", "--by", "src"], {"degrees": [1, 2], "sections": [2, 2]}),
    ],
)
def test_json(command, edges, arguments, expected):
    assert expected.items() <= json.loads(command(*arguments, edges, "--json").output).items()


def test_a_saved_schedule_has_the_names(command, edges):
    assert command("schedule", edges, "--out", "s.npz").output.endswith("Saved in s.npz\n")
    assert load_names("s.npz")[load_schedule("s.npz").nids].tolist() == ["cy", "bob", "ann", "dee"]


def test_the_input_is_never_overwritten(command, edges):
    os.link(edges, "same.csv")
    for arguments in (["schedule", edges, "--out", edges], ["convert", edges, "same.csv"]):
        assert "is the input" in command(*arguments).error
    assert Path(edges).read_text() == TEXT


def test_convert(command, edges):
    assert command("convert", edges, "a.parquet").error == 0
    assert edges_of(read_graph("a.parquet")) == edges_of(read_graph(edges))
    Path("weights.csv").write_text("1,2,0.5\n")
    assert "--drop features" in command("convert", "weights.csv", "b.graph").error
    command("convert", "weights.csv", "b.graph", "--drop", "features", "--edge-width", "0")
    assert Path("b.graph").read_bytes() == bytes([1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0])


def test_convert_asks_before_it_drops_attributes(command):
    Path("a.txt").write_text("0 1 {'weight': 3.5}\n")
    assert "--drop features" in command("convert", "a.txt", "b.csv").error
    assert not Path("b.csv").exists()
    assert command("convert", "a.txt", "b.csv", "--drop", "features").error == 0
    assert edges_of(read_graph("b.csv")) == edges_of(read_graph("a.txt"))


def test_demo_and_plot(command):
    found = json.loads(command("demo", "--edges", 5000, "--json", "--plot", "p.png").output)
    assert (sum(found["mid_section"]), sum(found["nid_section"])) == (5000, 501)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert ".png, .svg, .pdf" in command("demo", "--plot", "p.doc").error


def test_the_demo_tells_compiling_from_work_and_aggregates(capsys):
    demo.run_demo(Request("schedule", "dst", "numba", None, None, False), 500)
    output, notices = capsys.readouterr()
    assert re.fullmatch(r"Compiling .* happens once.*\nKernels ready in [\d.]+ m?s\n\n", notices)
    assert re.search(r"Bucketed in [\d.]+ m?s on numba\n", output)
    graph = demo._generate(500)
    messages = np.sort(demo._features(graph)[graph.src[graph.dst == graph.dst[0]], 0])
    assert f"Row {graph.dst[0]} begins {messages[(len(messages) - 1) // 2]:.3f}," in output


def test_the_plot_shows_nodes_and_messages(monkeypatch, tmp_path):
    figures = []
    monkeypatch.setattr(plot.Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    plot.draw_buckets(
        [BucketSize(2, 4), BucketSize(3, 10), BucketSize(0, 1)], "$x_", tmp_path / "p.svg"
    )
    heights = [[bar.get_height() for bar in axes.patches] for axes in figures[0].axes]
    assert heights == [[4, 10], [8, 30]]


def test_selftest(command, monkeypatch):
    monkeypatch.setattr(selftest, "SIZES", (1_000,))
    output, error = command("selftest")
    assert ("numba  ok, agrees with the known example, numpy" in output, error) == (True, 0)

    def faulty(*arguments, backend):
        result = degree_bucketing(*arguments, backend=backend)
        return result._replace(mids=result.mids + (backend == "numba" and len(result.mids) > 9))

    monkeypatch.setattr(selftest, "degree_bucketing", faulty)
    output, error = command("selftest")
    assert ("numba  FAILED, differs from numpy" in output, error) == (True, 1)


def test_standard_input_and_errors():
    piped = run_python("-m", "bucketing", "schedule", "-", "--json", input=TEXT)
    assert (json.loads(piped.stdout)["degrees"], piped.stderr) == ([1, 3, 0], "")
    missing = run_python("-m", "bucketing", "schedule", "nothing.txt")
    assert (missing.returncode, missing.stdout) == (1, "")
    assert missing.stderr == "error: nothing.txt: No such file or directory: check the path\n"


def test_a_small_file_loads_no_compiler_and_no_pandas(edges):
    code = f"""
        import sys, bucketing.command.app
        bucketing.command.app.app(["schedule", "{edges}"], standalone_mode=False)
        print(sorted({{"numba", "pandas", "scipy"}} & set(sys.modules)))
    """
    assert run_code(code).endswith("[]")


def test_progress_on_a_terminal(edges):
    code = "from bucketing.command import app, reading_flags\n"
    code += "reading_flags.SECONDS_BEFORE_PROGRESS = -1; app.main()"
    screen, terminal = pty.openpty()
    command, environment = (
        [sys.executable, "-c", code, "schedule", edges],
        os.environ | {"TERM": "xterm"},
    )
    subprocess.run(command, stderr=terminal, stdout=subprocess.PIPE, env=environment, check=True)
    assert b"Reading" in os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("name", "start", "size", "message"),
    [
        ("line.txt", b"1 2\n" * 5000, 2**30, "line 5001 is longer than the limit"),
        (
            "a.mtx",
            b"%%MatrixMarket matrix coordinate pattern general\n5000000000 5000000000 1\n1 1\n",
            0,
            "declares 5,000,000,000 nodes",
        ),
        (
            "b.mtx",
            b"%%MatrixMarket matrix coordinate real general\n9 9 5000000000\n",
            0,
            "more entries",
        ),
        ("a.metis", b"5000000000 1\n2\n1\n", 0, "declares 5,000,000,000 nodes"),
        ("a.net", b"*Vertices 5000000000\n*Arcs\n1 2\n", 0, "declares 5,000,000,000 nodes"),
        ("a.graph", b"\0\0\0\0\xff\xff\xff\x7f", 0, "got 8"),
    ],
    ids=["long line", "nodes", "entries", "METIS", "Pajek", "binary"],
)
def test_huge_claims_are_refused_within_two_gigabytes(name, start, size, message, tmp_path):
    (tmp_path / name).write_bytes(start)
    os.truncate(tmp_path / name, max(size, len(start)))
    code = f"import resource; resource.setrlimit({resource.RLIMIT_AS}, (2**31, 2**31))\n"
    code += "from bucketing.command.app import main; main()"
    few_threads = {"OPENBLAS_NUM_THREADS": "1", "BUCKETING_NUM_THREADS": "2"}
    assert (
        message
        in run_python("-c", code, "schedule", tmp_path / name, environment=few_threads).stderr
    )


def test_names_that_look_alike_are_pointed_out(command):
    Path("typed.csv").write_text("source,target\nAnn,Bob\nbob,Ann\n")
    report = json.loads(command("schedule", "typed.csv", "--json").output)
    assert report["nodes"] == 3
    assert "'Bob' and 'bob' are spelled differently, and so are two nodes" in report["notes"]


def test_the_version_and_a_misleading_suffix(command):
    assert command("--version").output == f"bucketing {bucketing.__version__}\n"
    assert "end its name in .npz" in command("demo", "--edges", 9, "--out", "a.csv").error
