"""A schedule's arrays, and how they are built and padded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, device

from bucketing_kernels.ordering import Array

from ..arrays.libraries import is_jax
from ..backends import Backend
from ..engine import degree_bucketing
from .blocks import Block
from .operations import operations_for

PADDING = -1


class Layout(NamedTuple):
    """Only nodes with messages are in it."""

    nodes: Array
    """Block after block, with `PADDING` for a row that is no node."""
    edges: Array
    """Mailbox after mailbox, with `PADDING` for a slot that holds no message."""
    starts: Array
    """Where each node's mailbox begins in `edges`."""
    lengths: Array
    """Each node's degree."""


def exact_layout(index: Array, backend: Backend) -> tuple[Layout, list[Block]]:
    degrees, nodes, node_counts, edges, _ = degree_bucketing(None, index, backend=backend)
    blocks = list(map(Block, degrees.tolist(), node_counts.tolist()))
    xp, lengths = array_namespace(nodes), _widths(blocks, nodes)
    starts = xp.cumulative_sum(lengths, dtype=lengths.dtype) - lengths if blocks else lengths
    return Layout(nodes, edges, starts, lengths), blocks or [Block(1, 0)]


def _widths(blocks: Sequence[Block], like: Array) -> Array:
    """Each row's number of slots."""
    xp = array_namespace(like)
    widths = np.repeat([block.degree for block in blocks], [block.nodes for block in blocks])
    return xp.asarray(widths, dtype=like.dtype, device=device(like))


def padded_layout(exact: Layout, blocks: Sequence[Block], real_nodes: Sequence[int]) -> Layout:
    """Block `i` takes the next `real_nodes[i]` nodes. Its further rows get one message of zeros,
    so that no function meets degree zero."""
    xp, place = array_namespace(exact.nodes), device(exact.nodes)
    slots = sum(block.slots for block in blocks)
    dtype = exact.edges.dtype if slots < 2**31 else xp.int64
    nodes, edges, lengths, first = [], [], [], 0
    for block, count in zip(blocks, real_nodes, strict=True):
        own, extra = slice(first, first + count), block.nodes - count
        columns = xp.arange(block.degree, dtype=dtype, device=place)
        is_real = columns < exact.lengths[own, None]
        messages = exact.edges[(exact.starts[own, None] + columns) * is_real]
        no_slots = xp.full(extra * block.degree, PADDING, dtype=messages.dtype, device=place)
        edges += [xp.where(is_real, messages, PADDING).reshape(-1), no_slots]
        nodes += [exact.nodes[own], no_slots[:extra]]
        lengths += [exact.lengths[own], xp.ones_like(no_slots[:extra])]
        first += count
    widths = xp.astype(_widths(blocks, exact.edges), dtype)
    starts = xp.cumulative_sum(widths, dtype=dtype) - widths if len(widths) else widths
    return Layout(xp.concat(nodes), xp.concat(edges), starts, xp.concat(lengths))


def mailbox_layout(block: Block, lengths: Array | None, like: Array) -> Layout:
    """For a dense mailbox, flattened, in which every row is a node."""
    xp = array_namespace(like)
    place = {} if is_jax(like) else {"device": device(like)}  # A traced array has no device.
    nodes = xp.arange(block.nodes, **place)
    if lengths is None:
        lengths = xp.full_like(nodes, block.degree)
    elif tuple(lengths.shape) != (block.nodes,):
        raise ValueError(f"lengths must have shape ({block.nodes},), got {tuple(lengths.shape)}")
    else:
        readable = operations_for(lengths, "lengths").readable(lengths)
        if readable is not None and ((readable < 1) | (readable > block.degree)).any():
            raise ValueError(f"lengths must be from 1 to the mailbox's {block.degree} slots")
        lengths = lengths.clip(0, block.degree)  # On a device, checking would mean waiting.
    nodes, starts = xp.where(lengths > 0, nodes, PADDING), nodes * block.degree
    return Layout(nodes, xp.arange(block.slots, **place), starts, lengths)
