import contextlib
import csv

import flatbuffers
import numpy as np
import onnx
import onnx.parser
import pytest
import tflite

from bucketing import levels, read_graph, read_model

from ...reference import edges_of

NESTED = """
<ir_version: 8, opset_import: ["": 17]>
main (float[N, 2] x, bool flag) => (float[N, 2] out) <float top = {6.0}> {
    a = Clip(x, , top)
    b = Neg(x)
    out = If(flag) <
        then_branch = yes () => (float[N, 2] t) {
            t = If(flag) <
                then_branch = deep () => (float[N, 2] d) { d = Abs(a) },
                else_branch = direct () => (float[N, 2] b) {}
            >
        },
        else_branch = no () => (float[N, 2] e) { e = Relu(x) }
    >
}
"""


def nested_onnx():
    return onnx.parser.parse_model(NESTED).SerializeToString()


def small_tflite():
    """Two ADDs over four tensors without names: a constant, and an input that is left out."""
    builder = flatbuffers.Builder()

    def table(kind, **fields):
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)

    def tables(*offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def numbers(*values):
        return builder.CreateNumpyVector(np.int32(values))

    weights = builder.CreateNumpyVector(np.float32([1.5, 2]).view(np.uint8))
    tensors = tables(*(table("Tensor", Shape=numbers(2), Buffer=int(at == 1)) for at in range(4)))
    operators = tables(
        table("Operator", Inputs=numbers(0, 1), Outputs=numbers(2)),
        table("Operator", Inputs=numbers(2, -1), Outputs=numbers(3)),
    )
    graph = table(
        "SubGraph", Tensors=tensors, Operators=operators, Inputs=numbers(0), Outputs=numbers(3)
    )
    buffers, codes = (
        tables(table("Buffer"), table("Buffer", Data=weights)),
        tables(table("OperatorCode")),
    )
    builder.Finish(
        table("Model", Subgraphs=tables(graph), Buffers=buffers, OperatorCodes=codes), b"TFL3"
    )
    return bytes(builder.Output())


def test_nested_subgraphs_read_outer_values():
    main, *nested = read_model(nested_onnx()).subgraphs
    assert [graph.name for graph in nested] == ["yes", "deep", "direct", "no"]
    assert (main.inputs, main.outputs) == (("x", "flag"), ("out",))
    assert main.operation("Clip_0").inputs == ("x", None, "top")
    assert (main.operands["x"].shape, main.operands["top"].value) == (("N", 2), 6)
    assert edges_of(main.dependencies()) == [("Clip_0", "If_2"), ("Neg_1", "If_2")]


def test_weights_outlive_their_file(tmp_path):
    (tmp_path / "model").write_bytes(small_tflite())
    models = read_model(tmp_path / "model"), read_model(small_tflite())
    (tmp_path / "model").write_bytes(bytes(len(small_tflite())))
    ours, expected = (repr(model.subgraphs[0].operands) for model in models)
    assert ours == expected


def test_onnx_constants_without_a_tensor():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        main () => (int64[2] a, float b) {
            a = Constant <value_ints = [3, 4]> ()
            b = Constant <value_float = 0.5> ()
        }""")
    operands = read_model(model.SerializeToString()).subgraphs[0].operands
    assert (operands["a"].value.tolist(), operands["b"].value.tolist()) == ([3, 4], 0.5)


def test_tflite():
    (main,) = read_model(small_tflite()).subgraphs
    assert main.operation("ADD_1").inputs == ("tensor_2", None)
    assert main.operands["tensor_1"].value.tolist() == [1.5, 2]
    assert edges_of(main.dependencies()) == [("ADD_0", "ADD_1")]


def test_external_weights_are_never_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model(NESTED)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([6]), "top"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert (tmp_path / "weights").exists()
    assert read_model("m.onnx").subgraphs[0].operands["top"] == ("top", (1,), None)


@pytest.mark.parametrize("make", [nested_onnx, small_tflite])
def test_by_content_and_damaged(make, tmp_path, random):
    data, path = make(), tmp_path / "model.bin"
    path.write_bytes(data)
    assert edges_of(read_graph(path)) == edges_of(read_model(path).subgraphs[0].dependencies())
    for cut in (0, 3, len(data) // 2):
        path.write_bytes(data[:cut])
        with pytest.raises(ValueError, match=r"model\.bin: .*damaged or truncated"):
            read_model(path)
    read = 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.integers(256)
        with contextlib.suppress(ValueError):
            read += len(read_model(damaged).subgraphs) > 0
    assert 0 < read < 400


def test_real_models(data):
    with (data / "models.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    found = {}
    for row in rows:
        path = data / "models" / row["file"]
        graphs = read_model(path).subgraphs
        found[row["file"]] = [len(graphs[0].operations), len(graphs), len(levels(read_graph(path)))]
    assert found == {
        row["file"]: [int(row[key]) for key in ("operations", "subgraphs", "levels")]
        for row in rows
    }
