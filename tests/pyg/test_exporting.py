"""A fused model goes through every exporter that takes the plain one, and stays fused."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch_geometric import nn

from bucketing.pyg import fuse, fusion_report

pytestmark = [
    pytest.mark.needs_dev_tools,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


class Model(torch.nn.Module):
    def __init__(self, third):
        super().__init__()
        self.sums = nn.SAGEConv(8, 8)
        self.maxima = nn.SAGEConv(8, 8, "max")
        self.third = third
        self.on_edges = nn.EdgeConv(torch.nn.Linear(16, 8), "sum")

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor):
        x = self.maxima(self.sums(x, edge_index), edge_index)
        return self.on_edges(self.third(x, edge_index), edge_index)


def graph_of(nodes, edges):
    return torch.randn(nodes, 8), torch.randint(nodes, (2, edges))


SMALL, LARGE = (30, 120), (2000, 130_000)
SIZES = pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])


@pytest.fixture
def plain():
    torch.manual_seed(0)
    return Model(nn.GATConv(8, 4, heads=2, add_self_loops=False)).eval()


def assert_runs_as(exported, plain, *sizes):
    for size in sizes:
        inputs = graph_of(*size)
        torch.testing.assert_close(exported(*inputs), plain(*inputs), atol=1e-4, rtol=1e-4)


def assert_is_fused(model, plain, gathers):
    gathers.clear()
    assert_runs_as(model, plain, LARGE)
    assert gathers == [True] * 4
    assert fusion_report(model) == fusion_report(fuse(copy.deepcopy(plain)))


@SIZES
@pytest.mark.parametrize("strict", [False, True])
def test_named_sizes_in_torch_export(size, strict, plain):
    sizes = {0: torch.export.Dim("nodes")}, {1: torch.export.Dim("edges")}
    fused = fuse(copy.deepcopy(plain))
    program = torch.export.export(fused, graph_of(*size), dynamic_shapes=sizes, strict=strict)
    assert "bucketing.evaluate" in program.graph_module.code
    for form in (program, program.run_decompositions()):
        assert_runs_as(form.module(), plain, SMALL, LARGE, (50, 20))


@SIZES
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx(size, dynamo, plain, gathers, tmp_path):
    from onnx.reference import ReferenceEvaluator

    fused, inputs = fuse(copy.deepcopy(plain)), graph_of(*size)
    feeds = {"x": inputs[0].numpy(), "edge_index": inputs[1].numpy()}

    @torch.no_grad()  # The older exporter needs that for PyG's maximum.
    def export(model):
        path = str(tmp_path / "model.onnx")
        torch.onnx.export(model, inputs, path, input_names=list(feeds), dynamo=dynamo)
        return ReferenceEvaluator(path)

    exported = export(fused)
    assert_is_fused(fused, plain, gathers)
    if size == SMALL:  # The evaluator is slow.
        np.testing.assert_array_equal(exported.run(None, feeds), export(plain).run(None, feeds))


@pytest.mark.parametrize("what_is_fused", ["the model", "each layer", "a pickle"])
def test_torchscript(what_is_fused, gathers):
    plain = Model(nn.GINConv(torch.nn.Linear(8, 8)))  # TorchScript cannot compile PyG's GATConv.
    model = copy.deepcopy(plain)
    for part in model.children() if what_is_fused == "each layer" else [model]:
        fuse(part)
    if what_is_fused == "a pickle":
        model = pickle.loads(pickle.dumps(model))
    modules = list(model.modules())
    for _ in range(2):
        file = io.BytesIO()
        torch.jit.save(torch.jit.script(model), file)
        assert list(model.modules()) == modules
        assert_is_fused(copy.deepcopy(model), plain, gathers)
        assert_is_fused(model, plain, gathers)
        assert_runs_as(torch.jit.load(io.BytesIO(file.getvalue())), plain, SMALL, LARGE)
    model.sums.explain, model.sums.explain = True, False
    assert_is_fused(model, plain, gathers)


def test_torchscript_of_one_layer(plain):
    assert_runs_as(torch.jit.script(fuse(copy.deepcopy(plain.maxima))), plain.maxima, SMALL)


@pytest.mark.parametrize("how", ["compile", "export"])
def test_a_shallow_copy_is_recorded_with_its_own_settings(how):
    layer, plain = copy.copy(fuse(nn.SimpleConv("max"))), nn.SimpleConv("max")
    layer.flow = plain.flow = "target_to_source"
    if how == "compile":
        torch.compiler.reset()
        recorded = torch.compile(layer, backend="eager")
    else:
        recorded = torch.export.export(layer, graph_of(*SMALL)).module()
    assert_runs_as(recorded, plain, SMALL, SMALL)
