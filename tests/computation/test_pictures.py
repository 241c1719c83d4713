import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bucketing import Graph, read_graph, read_model, to_dot

from ..files.formats.test_models import nested_onnx, small_tflite

needs_dot = pytest.mark.skipif(
    not shutil.which("dot") and not os.environ.get("CI"), reason="no Graphviz"
)


def drawn(dot):
    return json.loads(dot.pipe(format="json0"))


@needs_dot
def test_names_stay_text():
    names = [
        'say "hi"',
        "back\\slash\\",
        '\\"',
        "a:b",
        "<b>bold</b>",
        "&lt;",
        "\\N \\n",
        "node",
        '"]; x [',
        "李",
    ]
    graph = Graph(range(9), range(1, 10), names=names)
    svg = to_dot(graph, edge_attributes=lambda edge: {"label": names[edge]}).pipe(format="svg")
    texts = [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]
    assert sorted(texts) == sorted(names + names[:9])


@needs_dot
@pytest.mark.parametrize(
    ("colour_by", "groups"),
    [
        ("degree", ["entry 5", "1 2 3 4 exit", "6 7"]),
        ("level", ["entry 5", "1", "2", "3 4", "6", "7", "exit"]),
    ],
)
def test_colours_and_branch_labels(colour_by, groups, control_flow):
    labels = control_flow.edge_data
    picture = drawn(
        to_dot(
            control_flow.build(),
            edge_attributes=lambda edge: {"label": labels[edge]},
            colour_by=colour_by,
        )
    )
    by_colour = {}
    for node in picture["objects"]:
        by_colour.setdefault(node["fillcolor"], []).append(node["label"])
    assert sorted(map(" ".join, by_colour.values())) == sorted(groups)
    assert [(e["tail"], e["head"], e["label"]) for e in picture["edges"] if e["label"]] == [
        (2, 3, "T"),
        (2, 4, "F"),
    ]


@needs_dot
def test_operations_are_boxes_and_operands_ellipses():
    picture = drawn(to_dot(read_model(small_tflite()).subgraphs[0]))
    assert [node["shape"] for node in picture["objects"]] == ["box"] * 2 + ["ellipse"] * 4
    assert {(edge["tail"], edge["head"]) for edge in picture["edges"]} == {
        (2, 0),
        (3, 0),
        (0, 4),
        (4, 1),
        (1, 5),
    }


@pytest.mark.parametrize(
    ("name", "content", "levels"),
    [
        ("a.py", b"x = 1", [[0], [1], [2, 4], [3]]),
        ("a.onnx", nested_onnx(), [[0, 1], [2]]),
        ("a.tflite", small_tflite(), [[0], [1]]),
    ],
    ids=["py", "onnx", "tflite"],
)
def test_every_command_takes_programs_and_models(name, content, levels, command):
    Path(name).write_bytes(content)
    graph = read_graph(name)
    assert json.loads(command("levels", name, "--json").output)["levels"] == levels
    assert f"{len(levels)} levels" in command("levels", name).output
    for job in ("schedule", "group"):
        assert json.loads(command(job, name, "--json").output)["edges"] == len(graph.src)
    assert graph.names[-1] in command("dot", name, "--colour-by", "level").output
    command("convert", name, "a.graph", *["--drop", "names"] * (name != "a.py"))
    assert read_graph("a.graph").dst.tolist() == graph.dst.tolist()


def test_a_syntax_error_has_its_line(command):
    Path("a.py").write_text("x = 1\ndef\n")
    assert "a.py: line 2 is not valid Python" in command("levels", "a.py").error
