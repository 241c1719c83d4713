"""The shapes of a schedule's mailboxes. They live on the host, so running never asks the device."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

MIN_FRACTION = 32
"""A power-of-two block holds at least this fraction of the edges, so rare degrees do not make
each minibatch's shapes its own."""
ROOM = 1.25
"""A capacity is this many times the most that its samples needed."""


class Block(NamedTuple):
    """The mailboxes of `nodes` consecutive nodes, each with room for `degree` messages."""

    degree: int
    nodes: int

    @property
    def slots(self) -> int:
        return self.degree * self.nodes


class Batch(NamedTuple):
    """Consecutive blocks, and the ranges that they cover in the schedule's arrays."""

    blocks: list[Block]
    nodes: slice
    slots: slice


def cut_blocks(blocks: Sequence[Block], budget: int) -> Iterator[Block]:
    """Blocks of at most `budget` slots, or of one node."""
    for block in blocks:
        step = max(budget // block.degree, 1)
        if block.nodes <= step:
            yield block
        else:
            for first in range(0, block.nodes, step):
                yield Block(block.degree, min(step, block.nodes - first))


def batch_blocks(blocks: Iterator[Block], budget: float) -> Iterator[Batch]:
    members: list[Block] = []
    first_node = first_slot = node = slot = 0
    for block in blocks:
        if members and slot + block.slots - first_slot > budget:
            yield Batch(members, slice(first_node, node), slice(first_slot, slot))
            members, first_node, first_slot = [], node, slot
        members.append(block)
        node, slot = node + block.nodes, slot + block.slots
    yield Batch(members, slice(first_node, node), slice(first_slot, slot))


def merge_blocks(blocks: Sequence[Block], max_waste: float) -> list[Block]:
    """The fewest blocks in each of which the padding is at most `max_waste` of the messages."""
    nodes = np.cumsum([0, *(block.nodes for block in blocks)])
    messages = np.cumsum([0, *(block.slots for block in blocks)])
    fewest, starts = np.zeros(len(nodes), np.int64), [0]
    for stop, block in enumerate(blocks, 1):
        # Taking in lower degrees only adds waste, so the starts that fit are consecutive.
        slots = (nodes[stop] - nodes[:stop]) * block.degree
        lowest = int((slots <= (1 + max_waste) * (messages[stop] - messages[:stop])).argmax())
        starts.append(lowest + int(fewest[lowest:stop].argmin()))
        fewest[stop] = fewest[starts[-1]] + 1
    merged, stop = [], len(blocks)
    while stop:
        merged.append(Block(blocks[stop - 1].degree, int(nodes[stop] - nodes[starts[stop]])))
        stop = starts[stop]
    return merged[::-1]


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def nodes_in_each(blocks: Sequence[Block], degrees: Sequence[int]) -> list[int]:
    """How many nodes have each of the ascending `degrees` as the first that holds their messages.
    One more count follows, of those that none holds."""
    counts = [0] * (len(degrees) + 1)
    for block in blocks:
        counts[bisect_left(degrees, block.degree)] += block.nodes
    return counts


def _powers_of_two(largest: int) -> list[int]:
    return [1 << power for power in range(next_power_of_two(largest).bit_length())]


def power_of_two_blocks(blocks: Sequence[Block]) -> list[Block]:
    """A block for each power of two up to the largest degree, with a power of two of nodes."""
    degrees = _powers_of_two(blocks[-1].degree)
    least_slots = next_power_of_two(sum(block.slots for block in blocks)) // MIN_FRACTION
    return [
        Block(degree, next_power_of_two(max(count, least_slots // degree)))
        for degree, count in zip(degrees, nodes_in_each(blocks, degrees), strict=False)
    ]


class Capacity(NamedTuple):
    """Fixed shapes for padded schedules, from `Schedule.capacity_of`."""

    num_nodes: int
    num_edges: int
    blocks: tuple[Block, ...]


def capacity_for(samples: Iterable[tuple[int, Sequence[Block]]]) -> Capacity:
    """From each sample's number of nodes and its exact blocks."""
    samples = list(samples)
    if not samples:
        raise ValueError("capacity_of needs at least one schedule")
    node_counts = {num_nodes for num_nodes, _ in samples}
    edges = max(sum(block.slots for block in blocks) for _, blocks in samples)
    degrees = _powers_of_two(_with_room(max(blocks[-1].degree for _, blocks in samples)))
    counts = np.max([nodes_in_each(blocks, degrees) for _, blocks in samples], axis=0).tolist()
    return Capacity(
        node_counts.pop() if len(node_counts) == 1 else _with_room(max(node_counts)),
        _with_room(edges),
        tuple(map(Block, degrees, map(_with_room, counts))),
    )


def _with_room(count: int) -> int:
    """A small count varies more, relative to itself, than a large one."""
    return math.ceil(ROOM * count + 2 * math.sqrt(count)) + 1
