"""Finding, in every lane at once, the message of a given rank.

Messages become *keys*: integers in the same order, with NaN above all. A table of keys has a row
for each message and a column for each lane. A short table is sorted by a network of comparisons
that depends only on its length, so one network serves a whole bucket. A long one is narrowed down
first, between two neighbours in a sorted sample.
"""

import numpy as np

from ...jit.compiling import i64, inlined, kernel, trailing_zeros, u64
from ...jit.lanes import Lanes
from ...jit.vectors import (
    as_type,
    bits,
    item_bytes,
    largest,
    load,
    pick,
    reinterpret,
    store,
    where,
    width_of,
)
from ...ordering import Ids

NETWORK_LIMIT = 96
MOST_COMPARISONS = 1024  # In a network for up to NETWORK_LIMIT keys.
SAMPLE = 31


@inlined
def nan_key(keys: Ids, like: Lanes) -> Lanes:
    return as_type(~(-1 << 8 * item_bytes(keys) - 1), like)


@inlined
def to_key(message: Lanes, nan: Lanes) -> Lanes:
    word = reinterpret(message + as_type(0, message), nan)  # Makes a negative zero positive.
    return where(message == message, where(word < as_type(0, nan), word ^ nan, word), nan)


@inlined
def from_key(key: Lanes, nan: Lanes, like: Lanes) -> Lanes:
    return reinterpret(where(key < as_type(0, nan), key ^ nan, key), like)


@inlined
def counted(count: Lanes, mask: Lanes) -> Lanes:
    """One more in the lanes of the mask. Subtracting a true mask, which is -1, takes one step."""
    return count - where(mask, as_type(-1, count), as_type(0, count))


@kernel
def build_network(length: int, first: int, last: int, width: int, network: Ids) -> int:
    """Batcher's merge exchange, as pairs of offsets into a table, without the comparisons that the
    ranks `first` and `last` do not depend on. It fills `network` from the returned place on."""
    top, count = 1, 0
    while 2 * top < length:
        top *= 2
    stride = top
    while stride:
        merged, distance, wanted = top, stride, 0
        while distance:
            for row in range(length - distance):
                if row & stride == wanted:
                    network[count, 0], network[count, 1] = row, row + distance
                    count += 1
            merged, distance, wanted = merged // 2, merged - stride, stride
        stride //= 2

    matters = np.zeros(length, np.bool_)
    matters[first : last + 1] = True
    start = len(network)
    for place in range(count - 1, -1, -1):
        low, high = network[place, 0], network[place, 1]
        if matters[low] or matters[high]:
            matters[low] = matters[high] = True
            start -= 1
            network[start, 0], network[start, 1] = low * width, high * width
    return start


@inlined
def run_network(table: Ids, network: Ids, start: int, like: Lanes) -> None:
    for place in range(u64(start), u64(len(network))):
        low, high = network[place, 0], network[place, 1]
        one, other = load(table, low, like), load(table, high, like)
        store(table, low, min(one, other))
        store(table, high, max(one, other))


@inlined
def count_up_to(table: Ids, length: int, limit: Lanes) -> Lanes:
    above = as_type(0, limit)
    for row in range(length):
        above = counted(above, load(table, row * width_of(limit), limit) > limit)
    return as_type(length, limit) - above


@inlined
def select_among_many(
    keys: Ids, length: int, rank: int, work: Ids, sample: Ids, network: Ids, nan: Lanes
) -> Lanes:
    """The key of this rank. `keys` stays as it is, and `network` sorts a whole `sample`."""
    table, ranks, width = keys, as_type(rank, nan), width_of(nan)
    state = u64(1)
    while length > SAMPLE:
        for row in range(SAMPLE):  # From scattered places, so that no pattern makes it quadratic.
            state = state * u64(6364136223846793005) + u64(1442695040888963407)
            drawn = (row * length + (i64(state >> u64(32)) * length >> 32)) // SAMPLE
            store(sample, row * width, load(table, drawn * width, nan))
        run_network(sample, network, 0, nan)
        low, high, below = _bracket(table, length, ranks, sample, nan)
        length = _keep_between(table, length, low, high, work, sample)
        table, ranks = work, min(ranks - below, as_type(length - 1, nan))
    for row in range(SAMPLE):
        store(sample, row * width, load(table, row * width, nan) if row < length else nan)
    run_network(sample, network, 0, nan)
    return pick(sample, ranks)


@inlined
def _bracket(
    table: Ids, length: int, ranks: Lanes, sample: Ids, nan: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """Neighbours in the sample with `low < wanted <= high`, and the number of keys up to `low`."""
    low, high, below, passed = ~nan, nan, as_type(0, nan), as_type(0, nan)
    step = (SAMPLE + 1) // 2
    while step:
        pivot = pick(sample, passed + as_type(step - 1, nan))
        count = count_up_to(table, length, pivot)
        is_below = count <= ranks
        low, high = where(is_below, pivot, low), where(is_below, high, pivot)
        below = where(is_below, count, below)
        passed = where(is_below, passed + as_type(step, nan), passed)
        step //= 2
    return low, high, below


@inlined
def _keep_between(table: Ids, length: int, low: Lanes, high: Lanes, work: Ids, counts: Ids) -> int:
    """Move each lane's keys strictly between the two to the top of `work`, which may be `table`,
    and fill up with at least one row of `high`. Returns the new length."""
    width = width_of(low)
    store(counts, 0, as_type(0, low))
    for row in range(length):
        keys = load(table, row * width, low)
        inside = bits((keys > low) & (keys < high))
        while inside:
            lane = i64(trailing_zeros(inside))
            inside &= inside - u64(1)
            work[u64(counts[u64(lane)] * width + lane)] = table[u64(row * width + lane)]
            counts[u64(lane)] += 1
    kept = load(counts, 0, low)
    for row in range(largest(kept) + 1):
        is_kept = as_type(row, low) < kept
        store(work, row * width, where(is_kept, load(work, row * width, low), high))
    return largest(kept) + 1
