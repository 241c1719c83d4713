"""Run a message, a reduce and an apply function, in Python or built in, on one relation."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import torch
from torch import Tensor

from .. import reducers
from ..reducing.messages.first_try import FirstTry
from ..reducing.messages.layer_recording import LayerRecording
from ..reducing.messages.marked_index import Mark
from ..reducing.messages.recording import is_worth_a_second_try
from ..reducing.reducer import Reducer
from ..reducing.schedule import Schedule
from .relations import Features, Relation, Selected, is_dgl

BUILT_IN_REDUCERS = {
    "sum": (reducers.sum, 0.0),
    "mean": (reducers.mean, 0.0),
    "min": (reducers.min, math.inf),
    "max": (reducers.max, -math.inf),
}
"""With what DGL gives a node without messages, until `update_all` replaces infinities."""
OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": lambda one, other: (one * other).sum(-1, keepdim=True),
}


class BuiltIn(Protocol):
    """A function of `dgl.function`. Its name, such as `u_mul_e`, tells which fields it has."""

    name: str
    in_field: str
    lhs_field: str
    rhs_field: str
    msg_field: str
    out_field: str


class EdgeBatch:
    """What a message function gets: all edges of the call, in their own order."""

    def __init__(self, relation: Relation, src: Tensor, dst: Tensor) -> None:
        """The ends may be marked, so that what they select is lazy."""
        self.src = Selected(relation.graph.srcdata, src)
        self.dst = Selected(relation.graph.dstdata, dst)
        self.data, self.canonical_etype = relation.edata, relation.edge_type
        self._relation = relation

    def edges(self) -> tuple[Tensor, Tensor, Tensor]:
        src, dst, ids = self._relation.src, self._relation.dst, self._relation.edges
        if ids is None:
            ids = torch.arange(len(src), dtype=src.dtype, device=src.device)
        return src, dst, ids

    def batch_size(self) -> int:
        return len(self._relation.src)

    __len__ = batch_size


class NodeBatch:
    """What a reduce function gets, nodes of one degree, or an apply function, without a mailbox."""

    def __init__(
        self, ids: Tensor, ntype: str, data: Features, mailbox: Features | None = None
    ) -> None:
        self._ids, self.ntype, self.data, self.mailbox = ids, ntype, data, mailbox

    def nodes(self) -> Tensor:
        return self._ids

    def batch_size(self) -> int:
        return len(self._ids)

    __len__ = batch_size


MessageFunction: TypeAlias = Callable[[EdgeBatch], Features] | BuiltIn
ReduceFunction: TypeAlias = Callable[[NodeBatch], Features] | BuiltIn
ApplyFunction: TypeAlias = Callable[[NodeBatch], Features] | None


class Sent(NamedTuple):
    """Messages, as `Schedule.reduce` takes them."""

    schedule: Schedule
    values: Features
    weights: Tensor | None = None


def pass_messages(
    relation: Relation,
    message: MessageFunction,
    reduce: ReduceFunction,
    apply: ApplyFunction = None,
) -> Features:
    """The new features of `relation.nodes`."""
    if isinstance(reduce, Reducer):
        raise TypeError(
            "a DGL reduce function takes nodes: wrap the reducer, as in "
            "lambda nodes: {'h': reducer(nodes.mailbox['m'])}"
        )
    if not callable(reduce):
        results = _reduce_built_in(relation, message, reduce)
    elif relation.num_edges:
        results = _reduce_in_python(relation, _send(relation, message), reduce)
    else:  # Without edges, DGL sets nothing.
        results = {}
    return results if apply is None else apply_to_nodes(relation, apply, results)


def apply_to_nodes(
    relation: Relation, apply: Callable[[NodeBatch], Features], results: Features
) -> Features:
    nodes = NodeBatch(relation.nodes, relation.edge_type[2], {**relation.node_data, **results})
    return _checked(apply(nodes), "an apply")


def _reduce_in_python(
    relation: Relation, sent: Sent, reduce: Callable[[NodeBatch], Features]
) -> Features:
    def on_mailbox(mailbox: Features, receivers: tuple[Tensor, Features]) -> Features:
        ids, data = receivers
        return _checked(reduce(NodeBatch(ids, relation.edge_type[2], data, mailbox)), "a reduce")

    receivers = (relation.nodes, dict(relation.node_data))
    results = sent.schedule.reduce(
        on_mailbox, sent.values, weights=sent.weights, node_data=receivers
    )
    return {name: relation.with_initial_rows(name, rows) for name, rows in results.items()}


def _reduce_built_in(relation: Relation, message: MessageFunction, reduce: BuiltIn) -> Features:
    if getattr(reduce, "name", None) not in BUILT_IN_REDUCERS:
        raise TypeError(f"reduce_func must be a function or one of dgl.function, got {reduce!r}")
    reducer, fill = BUILT_IN_REDUCERS[reduce.name]
    fill = fill if relation.num_edges else 0.0  # As DGL has it for a relation without edges.
    if relation.num_edges and (callable(message) or _has_two_operands(relation, message)):
        function = message if callable(message) else functools.partial(_of_two_operands, message)
        first_try = FirstTry(getattr(message, "__self__", message), (), relation.dst)
        try:
            with first_try.guarded():
                return {reduce.out_field: _record(relation, function, reduce, reducer, fill)}
        except Exception as error:
            if not is_worth_a_second_try(error):
                raise
        first_try.undo()
    schedule, values, weights = _send(relation, message)
    out = schedule.reduce(reducer, _field(values, reduce), weights=weights, fill=fill)
    return {reduce.out_field: out}


def _field(messages: Features, reduce: BuiltIn) -> Tensor:
    if reduce.msg_field not in messages:
        raise ValueError(
            f"{reduce.name} reads the message {reduce.msg_field!r}, but the message function gives "
            f"{', '.join(map(repr, messages))}"
        )
    return messages[reduce.msg_field]


def _record(
    relation: Relation,
    message: Callable[[EdgeBatch], Features],
    reduce: BuiltIn,
    reducer: Reducer,
    fill: float,
) -> Tensor:
    """Runs the function on lazy rows, and folds the message that the reducer reads."""
    recording = LayerRecording(relation.edge_list())

    def send_and_fold(src: Tensor, dst: Tensor) -> Tensor:
        messages = _field(_checked(message(EdgeBatch(relation, src, dst)), "a message"), reduce)
        if not recording.has_nodes(relation.num_nodes, messages, 0):
            raise ValueError("the messages need a row for each edge")
        return recording.reduce([reducer], messages, 0, relation.num_nodes, fill)[0]

    ends = [Mark(recording, relation.src, "source"), Mark(recording, relation.dst, "node")]
    try:
        return recording.run(send_and_fold, ends)
    finally:
        recording.close()


def _has_two_operands(relation: Relation, message: BuiltIn) -> bool:
    """Other than a weight, which needs no recording."""
    return hasattr(message, "lhs_field") and _from_sources(relation, message) is None


def _of_two_operands(message: BuiltIn, edges: EdgeBatch) -> Features:
    left, operation, right = message.name.split("_")
    ends = {"u": edges.src, "v": edges.dst, "e": edges.data}
    operands = _aligned(ends[left][message.lhs_field], ends[right][message.rhs_field])
    return {message.out_field: OPERATIONS[operation](*operands)}


def _send(relation: Relation, message: MessageFunction) -> Sent:
    if callable(message):
        edges = EdgeBatch(relation, relation.src, relation.dst)
        return Sent(relation.schedule(), _checked(message(edges), "a message"))
    if not hasattr(message, "out_field"):
        raise TypeError(f"message_func must be a function or one of dgl.function, got {message!r}")
    if (gathered := _from_sources(relation, message)) is not None:
        values, weights = gathered
        return Sent(relation.from_sources(), {message.out_field: values}, weights)
    if is_dgl(relation.graph) and relation.is_whole:
        return Sent(
            relation.schedule(),
            sys.modules["dgl"].core.invoke_gsddmm(relation.unrestricted, message),
        )
    if message.name == "copy_e":
        return Sent(relation.schedule(), {message.out_field: relation.edata[message.in_field]})
    edges = EdgeBatch(relation, relation.src, relation.dst)
    return Sent(relation.schedule(), _of_two_operands(message, edges))


def _from_sources(relation: Relation, message: BuiltIn) -> tuple[Tensor, Tensor | None] | None:
    """The sources' features and the weights, if that is all that the messages are."""
    features = relation.graph.srcdata
    if message.name == "copy_u":
        return features[message.in_field], None
    if message.name not in ("u_mul_e", "e_mul_u"):
        return None
    node_field, edge_field = message.lhs_field, message.rhs_field
    if message.name == "e_mul_u":
        node_field, edge_field = edge_field, node_field
    values, weights = _aligned(features[node_field], relation.edata[edge_field])
    is_scalar = all(size == 1 for size in weights.shape[1:])
    is_by_head = weights.shape[1:] == (*values.shape[1:-1], 1)
    return (values, weights) if is_scalar or is_by_head else None


def _aligned(one: Tensor, other: Tensor) -> list[Tensor]:
    """DGL broadcasts the axes after the first."""
    axes = max(one.ndim, other.ndim)
    return [
        rows.reshape(len(rows), *[1] * (axes - rows.ndim), *rows.shape[1:]) for rows in (one, other)
    ]


def _checked(result: Any, kind: str) -> Features:
    if not isinstance(result, Mapping):
        raise TypeError(
            f"{kind} function must return a dict of tensors, got {type(result).__name__}"
        )
    return result
