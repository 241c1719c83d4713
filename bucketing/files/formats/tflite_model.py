"""TFLite's subgraphs as `OpGraph`s. They pass values as arguments, and so capture none."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from ...computation.operators import Operand, Operation, OpGraph, unique_names

# FlatBuffers' Python reader verifies nothing, so damage shows as any of these.
ERRORS: tuple[type[Exception], ...] = (
    struct.error,
    AttributeError,
    IndexError,
    OverflowError,
    TypeError,
    ValueError,
)
ENTRY_BYTES = 4
NUMPY_TYPES = {
    number: np.dtype(name.lower())
    for name, number in vars(tflite.TensorType).items()
    if name.isupper() and name.lower() in np.sctypeDict
}


def subgraphs(data: bytes) -> list[OpGraph]:
    reader = _FlatBufferReader(data)
    graphs = [reader.subgraph(graph) for graph in reader.vector(reader.model, "Subgraphs")]
    if not graphs:
        raise ValueError("it holds no graph")
    return graphs


class _FlatBufferReader:
    def __init__(self, data: bytes) -> None:
        self.data, self.entries_left = data, len(data) // ENTRY_BYTES
        self.model = tflite.Model.GetRootAs(data, 0)
        self.kinds = [
            (code.CustomCode() or b"").decode()
            or tflite.BUILTIN_OPCODE2NAME.get(code.BuiltinCode(), f"OP_{code.BuiltinCode()}")
            for code in self.vector(self.model, "OperatorCodes")
        ]
        self.buffers = [self.stored_bytes(buffer) for buffer in self.vector(self.model, "Buffers")]

    def vector(self, table: object, field: str) -> list[Any]:
        """A damaged length must not cost more time than the file's size allows."""
        length: int = getattr(table, f"{field}Length")()
        self.entries_left -= length
        if self.entries_left < -len(self.data):  # Tables may share a vector, hence the slack.
            raise ValueError(f"its {field} are more than the file can hold")
        entry: Callable[[int], Any] = getattr(table, field)
        return [entry(index) for index in range(length)]

    def stored_bytes(self, buffer: tflite.Buffer) -> NDArray[np.uint8] | None:
        if buffer.Offset() > 1:  # A large model keeps its weights after the FlatBuffer.
            return np.frombuffer(self.data, np.uint8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer.DataLength() else None

    def operand(self, tensor: tflite.Tensor, name: str) -> Operand:
        sizes = self.vector(tensor, "Shape")
        shape = tuple(
            None if size < 0 else size for size in self.vector(tensor, "ShapeSignature") or sizes
        )
        stored = self.buffers[tensor.Buffer()] if self.buffers else None
        if stored is None or tensor.Type() not in NUMPY_TYPES or tensor.Sparsity() is not None:
            return Operand(name, shape)
        return Operand(name, shape, stored.view(NUMPY_TYPES[tensor.Type()]).reshape(sizes))

    def subgraph(self, graph: tflite.SubGraph) -> OpGraph:
        tensors, operators = self.vector(graph, "Tensors"), self.vector(graph, "Operators")
        names = unique_names(
            [(tensor.Name() or b"").decode() for tensor in tensors], ["tensor"] * len(tensors)
        )

        def named(table: object, field: str) -> tuple[str | None, ...]:
            indices = self.vector(table, field)
            if any(not -1 <= index < len(names) for index in indices):
                raise ValueError(f"one of {indices[:8]} is not among its {len(names)} tensors")
            return tuple(None if index == -1 else names[index] for index in indices)

        kinds = [self.kinds[operator.OpcodeIndex()] for operator in operators]
        operations = [
            Operation(
                f"{kind}_{position}", kind, named(operator, "Inputs"), named(operator, "Outputs")
            )
            for position, (kind, operator) in enumerate(zip(kinds, operators, strict=True))
        ]
        return OpGraph(
            operands=map(self.operand, tensors, names),
            operations=operations,
            inputs=filter(None, named(graph, "Inputs")),
            outputs=filter(None, named(graph, "Outputs")),
            name=(graph.Name() or b"").decode(),
        )
