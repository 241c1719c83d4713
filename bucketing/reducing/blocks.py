"""The shapes of a schedule's mailboxes. They live on the host, so running never asks the device."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

MIN_SHARE = 32
"""A power-of-two block holds at least this fraction of the edges, so rare degrees do not make
each minibatch's shapes its own."""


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


def power_of_two_blocks(blocks: Sequence[Block]) -> tuple[list[Block], list[int]]:
    """A block for each power of two up to the largest degree, and its number of real nodes."""
    groups = groupby(blocks, lambda block: next_power_of_two(block.degree))
    real = {degree: sum(block.nodes for block in group) for degree, group in groups}
    degrees = [1 << power for power in range(max(real).bit_length())]
    least_slots = next_power_of_two(sum(block.slots for block in blocks)) // MIN_SHARE
    counts = [real.get(degree, 0) for degree in degrees]
    padded = [
        Block(degree, next_power_of_two(max(count, least_slots // degree)))
        for degree, count in zip(degrees, counts, strict=True)
    ]
    return padded, counts
