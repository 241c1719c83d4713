"""ONNX's graphs as `OpGraph`s."""

from collections import ChainMap
from collections.abc import MutableMapping

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ...computation.operators import Operand, Operation, OpGraph, unique_names

ERRORS: tuple[type[Exception], ...] = (DecodeError, KeyError, TypeError, ValueError)
PLAIN_CONSTANTS = {
    f"value_{kind}{plural}": dtype
    for kind, dtype in (("int", "int64"), ("float", "float32"), ("string", "object"))
    for plural in ("", "s")
}


def subgraphs(data: bytes) -> list[OpGraph]:
    model = onnx.ModelProto()
    model.ParseFromString(memoryview(data))  # Unlike onnx.load, this reads no external data.
    if not model.HasField("graph") or not model.ir_version:
        raise ValueError("it holds no graph")
    return _convert(model.graph, {})[0]


def _convert(
    graph: onnx.GraphProto, outer: MutableMapping[str, Operand]
) -> tuple[list[OpGraph], list[str]]:
    """The graph and those nested in it, in pre-order, and the outer values that they read."""
    operands = _operands(graph)
    scope = ChainMap(operands, outer)
    nested: list[OpGraph] = []
    operations = []
    kinds = [str(node.op_type) for node in graph.node]
    for node, name, kind in zip(
        graph.node, unique_names([node.name for node in graph.node], kinds), kinds, strict=True
    ):
        captures: list[str] = []
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                bodies, read = _convert(body, scope)
                nested += bodies
                captures += read
        inputs, outputs = (
            tuple(name or None for name in names) for names in (node.input, node.output)
        )
        operations.append(Operation(name, kind, inputs, outputs, tuple(dict.fromkeys(captures))))

    constants = {tensor.name for tensor in graph.initializer}  # Old models list them as inputs.
    graph_inputs = [value.name for value in graph.input if value.name not in constants]
    graph_outputs = [value.name for value in graph.output]
    used = [name for operation in operations for name in operation.reads] + graph_outputs
    captured = {name: outer[name] for name in used if name not in operands and name in outer}
    converted = OpGraph(
        (operands | captured).values(), operations, graph_inputs, graph_outputs, graph.name
    )
    return [converted, *nested], list(captured)


def _operands(graph: onnx.GraphProto) -> dict[str, Operand]:
    """The values that this graph defines."""
    shapes = {
        value.name: _shape(value.type) for value in (*graph.value_info, *graph.output, *graph.input)
    }
    names = [value.name for value in graph.input] + [
        name for node in graph.node for name in node.output
    ]
    operands = {name: Operand(name, shapes.get(name)) for name in names if name}
    stored = [(tensor.name, tensor) for tensor in graph.initializer]
    stored += [
        (node.output[0], tensor)
        for node in graph.node
        if node.op_type == "Constant" and node.output
        for attribute in node.attribute
        if (tensor := _constant(attribute)) is not None
    ]
    for name, tensor in stored:
        is_here = tensor.data_location != onnx.TensorProto.EXTERNAL
        operands[name] = Operand(
            name, tuple(tensor.dims), onnx.numpy_helper.to_array(tensor) if is_here else None
        )
    for sparse in graph.sparse_initializer:
        operands[sparse.values.name] = Operand(sparse.values.name, tuple(sparse.dims))
    return operands


def _constant(attribute: onnx.AttributeProto) -> "onnx.TensorProto | None":
    if attribute.name in PLAIN_CONSTANTS:
        value = onnx.helper.get_attribute_value(attribute)
        return onnx.numpy_helper.from_array(np.array(value, PLAIN_CONSTANTS[attribute.name]))
    return attribute.t if attribute.HasField("t") else None


def _shape(kind: onnx.TypeProto) -> tuple[int | str | None, ...] | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    dimensions = kind.tensor_type.shape.dim
    return tuple(
        size.dim_value if size.HasField("dim_value") else size.dim_param or None
        for size in dimensions
    )
