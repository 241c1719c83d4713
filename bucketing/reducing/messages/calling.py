"""`message=`: call the user's function on the rows of every edge, and check what it returns."""

import contextlib
from collections.abc import Callable
from typing import Any

from bucketing_kernels.formulas.program import FLOATS

from ...arrays.libraries import name_of
from ...arrays.protocols import Array, Tree
from ...arrays.untraced import is_dynamo_tracing, outside_torch_compile
from ..call_inputs import Inputs, check_weights
from ..connection import Connection
from ..kernel_calls import out_of_range
from ..operations import JAX, TORCH, operations_for
from ..structure import Structure
from ..trees import flattened, leaves, map_arrays, map_leaves
from .numpy_rows import NumpyRecording
from .recording import Recording, Rows, is_worth_a_second_try


def messages_of(
    function: Callable[..., Any], structure: Structure, inputs: Inputs, for_reducers: bool
) -> tuple[Inputs, Connection | None]:
    """Inputs whose values are the messages, as arrays or as `Rows` of that connection.
    `for_reducers` says that no function on mailboxes will get them."""
    if not callable(function):
        raise TypeError(f"message must be a function of the rows of each edge, got {function!r}")
    num_edges, connection = structure.edge_count.edges, None
    if num_edges is not None and num_edges != inputs.num_edges:
        inputs = _with_edges(inputs, lambda array: array[:num_edges])._replace(num_edges=num_edges)
    # A strict export would keep the values of every lazy step.
    binding = inputs.operations.binding()
    is_strict_export = is_dynamo_tracing() and binding.is_tracing(inputs.arrays[0])
    if num_edges is None or is_strict_export or (inputs.operations is JAX and not for_reducers):
        messages = function(*_real_arguments(structure, inputs))
    elif inputs.operations is JAX:
        messages, connection = _record_in_jax(function, structure, inputs)
    else:
        connection = structure.connect(inputs)
        record = _record if is_dynamo_tracing() else _record_outside_torch_compile
        messages = record(function, structure, inputs, connection)
    named = leaves(messages, "the message")
    _check_messages(named, inputs)
    inputs = inputs._replace(gather=None, node_data=None, edge_data=None)
    return inputs._replace(values=messages, arrays=[array for _, array in named]), connection


def _with_edges(inputs: Inputs, change: Callable[[Array], Array]) -> Inputs:
    """Changes each array that has a row for each edge."""
    gather, weights, edge_data = map_arrays(
        change, (inputs.gather, inputs.weights, inputs.edge_data)
    )
    values = map_arrays(change, inputs.values) if gather is None else inputs.values
    return inputs._replace(values=values, gather=gather, weights=weights, edge_data=edge_data)


def _arguments(inputs: Inputs, read: Callable[[str, Array], Any]) -> list[Tree]:
    place = "edge" if inputs.gather is None else "source"
    arguments = [map_leaves(lambda array: read(place, array), inputs.values)]
    if inputs.node_data is not None:
        arguments.append(map_leaves(lambda array: read("node", array), inputs.node_data))
    if inputs.edge_data is not None:
        arguments.append(map_leaves(lambda array: read("edge", array), inputs.edge_data))
    return arguments


def _real_arguments(structure: Structure, inputs: Inputs) -> list[Tree]:
    operations, like, index = inputs.operations, inputs.arrays[0], None
    if inputs.node_data is not None or structure.edge_count.edges is None:
        index = operations.indices("the schedule", structure.index(), like)[: inputs.num_edges]
    if index is not None and structure.edge_count.edges is None:
        # Padding repeats the first edge, so it brings no slope that a real edge could not have.
        rows = operations.arange(inputs.num_edges, like) * (index < structure.shape.num_nodes)
        inputs, index = _with_edges(inputs, lambda array: array[rows]), index[rows]
    ids = None
    if inputs.gather is not None and not operations.binding().is_tracing(inputs.gather):
        ids = operations.readable(inputs.gather)
    if ids is not None and len(ids) and (ids.min() < 0 or ids.max() >= len(like)):
        raise out_of_range("gather", ids, len(like), "the length of values")

    def read(place: str, array: Array) -> Array:
        ids = {"source": inputs.gather, "node": index}.get(place)
        return array if ids is None else operations.take_unchecked(array, ids)

    return _arguments(inputs, read)


def _record(
    function: Callable[..., Any], structure: Structure, inputs: Inputs, connection: Connection
) -> Any:
    def start() -> tuple[Recording, list[Tree]]:
        recording = recording_for(connection, inputs.arrays[0])

        def read(place: str, array: Array) -> Any:
            if name_of(array.dtype) in FLOATS:
                return recording.read(place, array)
            if place == "edge":
                return array
            ids = structure.index() if place == "node" or inputs.gather is None else inputs.gather
            return inputs.operations.take(array, inputs.operations.indices(place, ids, array))

        return recording, _arguments(inputs, read)

    recording, arguments = start()
    try:
        messages, has_failed = recording.run(function, arguments), False
    except Exception as error:
        if not is_worth_a_second_try(error):
            raise
        has_failed = True
    finally:
        recording.close()
    if not has_failed:
        recording.check_unchanged()
        return messages
    recording, arguments = start()
    return function(*map_leaves(lambda rows: _as_array(connection, rows), arguments))


_record_outside_torch_compile = outside_torch_compile(_record)


def _record_in_jax(
    function: Callable[..., Any], structure: Structure, inputs: Inputs
) -> tuple[Any, Connection | None]:
    """Only gathered rows are lazy, since XLA fuses what is done to the others."""
    from .jax_rows import JaxRecording

    gathered = flattened([inputs.values] * (inputs.gather is not None) + [inputs.node_data])
    dtypes = {name_of(array.dtype) for array in gathered if array is not None}
    if inputs.num_edges > 1 and dtypes and dtypes <= set(FLOATS):
        connection = structure.connect(inputs)
        recording = JaxRecording(connection, inputs.arrays[0])
        arguments = _arguments(
            inputs, lambda place, array: array if place == "edge" else recording.read(place, array)
        )
        with contextlib.suppress(Exception):  # On real arrays it works, or raises about those.
            return recording.run(function, arguments), connection
    return function(*_real_arguments(structure, inputs)), None


def _as_array(connection: Connection, messages: Rows | Array) -> Array:
    return connection.build(messages.current()) if isinstance(messages, Rows) else messages


def as_arrays(inputs: Inputs, connection: Connection | None) -> Inputs:
    """With the messages built, for a function on mailboxes."""
    if connection is None:
        return inputs
    values = map_leaves(lambda messages: _as_array(connection, messages), inputs.values)
    return inputs._replace(values=values, arrays=flattened(values))


def recording_for(connection: Connection, like: Array) -> Recording:
    if connection.operations is not TORCH:
        return NumpyRecording(connection, like)
    from .torch_rows import TorchRecording

    return TorchRecording(connection, like)


def _check_messages(named: list[tuple[str, Any]], inputs: Inputs) -> None:
    if not named:
        raise ValueError("the message function returned no array: return at least one")
    for name, array in named:
        if not isinstance(array, Rows):
            if operations_for(array, name) is not inputs.operations:
                raise TypeError(f"{name} must be in {inputs.operations.library}, as the values are")
            if (
                getattr(array, "device", None) != getattr(inputs.arrays[0], "device", None)
                and inputs.operations is not JAX
            ):
                raise ValueError(f"{name} is on {array.device}: leave it on the values' device")
        if not array.shape or array.shape[0] != inputs.num_edges:
            raise ValueError(
                f"{name} has shape {tuple(array.shape)}, but needs a row for each of the "
                f"{inputs.num_edges:,} edges: keep the first axis"
            )
        if inputs.weights is not None:
            check_weights(inputs.weights, name, array)
