"""Read the arguments of a layer's `propagate` as one gather, the way PyG would read them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeGuard

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from .aggregation import plain
from .message_forms import MessageForm
from .stock import is_written_by_pyg

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Gathering(NamedTuple):
    rows: Tensor
    axis: int
    """That of the nodes in `rows`."""
    src: Tensor
    dst: Tensor
    num_nodes: int
    weights: Tensor | None


def read_gathering(
    layer: MessagePassing,
    form: MessageForm,
    edge_index: object,
    size: Sequence[int | None] | None,
    inputs: Mapping[str, object],
) -> Gathering | None:
    """`None` for anything else, and for a mistake, which PyG then words."""
    if not _is_edge_list(edge_index) or _takes_another_route(layer, edge_index):
        return None
    sending, receiving = (0, 1) if layer.flow == "source_to_target" else (1, 0)
    rows, other = inputs.get(form.rows), None
    if isinstance(rows, (tuple, list)) and len(rows) == 2:
        if sending == 1 and rows[0] is not rows[1]:
            return None  # PyG's two versions of `propagate` take opposite sides of it.
        rows, other = rows
    if not are_floats(rows) or not -rows.ndim <= layer.node_dim < rows.ndim:
        return None

    counts = [None, None] if size is None else list(size)
    if isinstance(edge_index, EdgeIndex):
        counts = [edge_index.num_rows, edge_index.num_cols]
    for end, own in ((sending, rows), (receiving, other)):
        if isinstance(own, Tensor):
            if counts[end] is not None and counts[end] != own.shape[layer.node_dim]:
                return None
            counts[end] = own.shape[layer.node_dim]
    axis, ids, num_nodes = layer.node_dim % rows.ndim, plain(edge_index), counts[receiving]

    weights = None
    if form.weights is not None and form.weights not in layer._user_args:
        return None  # PyG passes only what `message` asked for when the layer was made.
    if form.weights is not None and inputs.get(form.weights, ()) is not None:
        weights = _as_weights(inputs.get(form.weights), form, rows, axis, ids.shape[1])
        if weights is None:
            return None
    num_nodes = rows.shape[axis] if num_nodes is None else num_nodes
    return Gathering(rows, axis, ids[sending], ids[receiving], num_nodes, weights)


def _is_edge_list(edge_index: object) -> TypeGuard[Tensor]:
    return bool(
        isinstance(edge_index, Tensor)
        and edge_index.layout == torch.strided
        and edge_index.dtype in (torch.int32, torch.int64)
        and edge_index.ndim == 2
        and edge_index.shape[0] == 2
    )


def _takes_another_route(layer: MessagePassing, edge_index: Tensor) -> bool:
    """On sorted edges PyG may call `message_and_aggregate`, which ignores the flow."""
    is_sorted = isinstance(edge_index, EdgeIndex) and edge_index.is_sorted_by_col
    if not (is_sorted and layer.fuse and layer.SUPPORTS_FUSED_EDGE_INDEX):
        return False
    is_replaced = "message_and_aggregate" in vars(layer) or not is_written_by_pyg(
        type(layer).message_and_aggregate
    )
    return is_replaced or layer.flow != "source_to_target"


def are_floats(rows: object) -> TypeGuard[Tensor]:
    """Dense, and on a device that has our kernels."""
    return bool(
        isinstance(rows, Tensor)
        and rows.dtype in FLOATS
        and rows.layout == torch.strided
        and (rows.is_cpu or rows.is_cuda)
    )


def _as_weights(
    given: object, form: MessageForm, rows: Tensor, axis: int, edges: int
) -> Tensor | None:
    """In the shape that `reduce` takes, unless the message would broadcast them in another way."""
    if not are_floats(given):
        return None
    if form.scaling == "by edge":
        return given.reshape(-1) if given.numel() == edges and axis == rows.ndim - 2 else None
    return (
        given if axis == 0 and rows.ndim > 1 and given.shape == (edges, *rows.shape[1:-1]) else None
    )
