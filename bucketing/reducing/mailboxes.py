"""A schedule as Python functions need it: dense blocks, whose shapes are known on the host."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace, device

from bucketing_kernels.reducers.contract import Layout

from ..arrays.ids import flat_ids
from ..arrays.libraries import restore, to_host
from ..arrays.protocols import Array
from .blocks import Block, nodes_in_each

PADDING = -1


class Mailboxes(NamedTuple):
    nodes: Array
    """Block after block, with `PADDING` for a row that is no node."""
    edges: Array
    """Mailbox after mailbox, with `PADDING` for a slot that holds no message."""
    lengths: Array | None = None
    """Each row's number of messages, if there is padding."""


def read_blocks(layout: Layout[Array]) -> tuple[Block, ...]:
    """The buckets. Without edges there is one of no nodes, so that a function is still called."""
    degrees = np.diff(to_host(layout.starts))  # Synchronizes.
    firsts = np.flatnonzero(np.diff(degrees, prepend=0, append=0))
    blocks = tuple(map(Block, degrees[firsts[:-1]].tolist(), np.diff(firsts).tolist()))
    return blocks or (Block(1, 0),)


def exact_mailboxes(layout: Layout[Array], blocks: Sequence[Block]) -> Mailboxes:
    return Mailboxes(layout.nodes[: sum(block.nodes for block in blocks)], layout.edges)


def padded_mailboxes(
    layout: Layout[Array], exact: Sequence[Block], blocks: Sequence[Block], id_type: str
) -> Mailboxes:
    """Each node goes to the first block that holds its messages. A block's further rows get one
    message of zeros, so that no function meets degree zero. Raises `ValueError` if nodes are left.
    """
    check_fits("messages for one node", exact[-1].degree, blocks[-1].degree)
    counts = nodes_in_each(exact, [block.degree for block in blocks])[:-1]
    all_nodes, starts, all_edges = (flat_ids("the schedule", ids)[0] for ids in layout)
    xp, place = array_namespace(starts), device(starts)
    nodes, edges, lengths, first = [], [], [], 0
    for block, count in zip(blocks, counts, strict=True):
        check_fits(f"nodes in the bucket of degree {block.degree:,}", count, block.nodes)
        bounds, spare = starts[first : first + count + 1], block.nodes - count
        degrees = bounds[1:] - bounds[:-1]
        columns = xp.arange(block.degree, dtype=starts.dtype, device=place)
        is_real = columns < degrees[:, None]
        messages = all_edges[(bounds[:-1, None] + columns) * is_real]
        no_slots = xp.full(spare * block.degree, PADDING, dtype=starts.dtype, device=place)
        edges += [xp.where(is_real, messages, PADDING).reshape(-1), no_slots]
        nodes += [all_nodes[first : first + count], no_slots[:spare]]
        lengths += [degrees, xp.ones_like(no_slots[:spare])]
        first += count
    arrays: list[Any] = [xp.concat(nodes), xp.concat(edges)]
    arrays.append(xp.astype(xp.concat(lengths), getattr(xp, id_type)))
    return Mailboxes(*restore(arrays, layout.nodes))


def check_fits(things: str, count: int, room: int) -> None:
    if count > room:
        raise ValueError(
            f"the graph has {count:,} {things}, but the capacity has room for {room:,}: "
            "add this schedule to the samples of capacity_of"
        )
