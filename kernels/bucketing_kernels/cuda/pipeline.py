"""The host side of the CUDA backend: sort the items by id, sort the nodes by degree, write.

The host waits for the device three times, to learn the range of the ids, the number of nodes and
the number of buckets. A small graph takes one launch and one wait.
"""

import ctypes
import math
from itertools import accumulate

from ..ordering import INT32, INT32_MAX, INT64, Array, Edges, Ordering
from .arguments import Column, Job, Sort
from .device import Device

MAX_ITEMS = INT32_MAX
LISTED = 2**32 - 1
SIGN = 2**63
REPORT_WORDS = 3
BOUNDS_WORDS = 3


def order_edges(edges: Edges, device: Device) -> Ordering:
    items = len(edges.keys) + (0 if edges.listed is None else len(edges.listed))
    if items > MAX_ITEMS:
        raise ValueError(
            f"the cuda backend takes up to {MAX_ITEMS:,} edges and recv_ids together, got "
            f"{items:,}: use backend='numba'"
        )
    call = _Call(edges, device, items)
    try:
        return call.run()
    except MemoryError as error:
        held, asked = call.allocated_bytes, call.requested_bytes
        call.arrays.clear()  # The traceback would keep them alive while the caller recovers.
        raise MemoryError(
            f"out of GPU memory: ordering {len(edges.keys):,} edges needs at least "
            f"{held + asked:,} bytes beyond the input and at most {call.most_bytes():,}, but only "
            f"{held:,} could be had; free some, or use backend='numba'"
        ) from error


class _Call:
    """The memory and the launches of one call."""

    def __init__(self, edges: Edges, device: Device, items: int) -> None:
        self.edges, self.device, self.items = edges, device, items
        self.radix = 1 << device.tuning.digit_bits
        self.arrays: dict[str, Array] = {}
        self.allocated_bytes = self.requested_bytes = 0
        self.column_names = ["new_keys"] * edges.with_keys
        self.column_names += ["first_column", "second_column"][: len(edges.payloads)]
        self.job = Job(*map(self.describe, (edges.keys, edges.listed, *edges.payloads)))
        self.job.edges = len(edges.keys)
        self.job.carries_payload = len(edges.payloads) == 1 and edges.payloads[0] is not None

    def run(self) -> Ordering:
        buckets = with_edges = nodes = 0
        if self.items == 0:
            self.allocate_results(0)
        else:
            small = self.items <= self.device.tuning.single_block_limit
            (self.launch_single_block if small else self.launch_stages)()
            report = self.device.read(self.job.report, REPORT_WORDS)  # Synchronizes.
            buckets, with_edges, nodes = report.tolist()
        return Ordering(
            self.arrays["degrees"][:buckets],
            self.arrays["nodes"][:nodes],
            self.arrays["node_counts"][:buckets],
            self.arrays["edge_counts"][:with_edges],
            tuple(self.arrays[name] for name in self.column_names),
        )

    def launch_single_block(self) -> None:
        job, count = self.job, self.items + 1
        self.allocate_results(self.items)
        # One allocation, cut up by hand: each costs about as much as a pass of the kernel.
        words = [REPORT_WORDS, self.radix, count, count, *[count // 2 + 1] * 6]
        start = self.scratch("all", sum(words), 8)
        job.report, digits, keys, spare_keys, job.bucket_starts, *narrow, _ = accumulate(
            (8 * length for length in words), initial=start
        )
        items = Sort(keys, narrow[0], spare_keys, narrow[1], digits, self.items, 1)
        nodes = Sort(0, *narrow[2:], digits, 0, 1)
        self.device.launch("order_in_block", 1, job, items, nodes)

    def launch_stages(self) -> None:
        job, launch, blocks = self.job, self.device.launch, self.blocks(self.items)
        job.report = self.scratch("report", REPORT_WORDS + BOUNDS_WORDS * blocks, 8)
        job.partials = job.report + 8 * REPORT_WORDS
        job.block_nodes = self.scratch("block_nodes", blocks, 4)
        items = Sort(count=self.items, blocks=blocks)
        items.digit_counts = self.scratch("digit_counts", self.radix * blocks, 4)

        launch("find_bounds", blocks, job, items)
        bounds = self.device.read(job.partials, BOUNDS_WORDS * blocks)  # Synchronizes.
        low, high = int(bounds[0::3].min()), int(bounds[1::3].max())
        job.low = low ^ SIGN
        job.carries_payload &= int(bounds[2::3].max()) < LISTED
        key_bytes = 4 if high - low < 2**32 else 8
        key = f"u{8 * key_bytes}"

        items.keys = self.scratch("keys", self.items, key_bytes)
        items.spare_keys = self.scratch("spare_keys", self.items, key_bytes)
        items.values = self.scratch("values", self.items + 1, 4)
        items.spare_values = self.scratch("spare_values", self.items + 1, 4)
        self.sort_pass(f"input_{key}", items, job)
        self.finish_sort(items, key, high - low)

        launch(f"count_nodes_{key}", blocks, job, items)
        launch(f"find_nodes_{key}", blocks, job, items)
        launch("find_degrees", blocks, job, items)
        found = self.device.read(job.partials - 8, 1 + blocks)  # Synchronizes.
        count, largest_degree = int(found[0]), int(found[1:].max())

        buffers = (self.scratch(f"nodes_{index}", count, 4) for index in range(3))
        nodes = Sort(items.spare_keys, *buffers, items.digit_counts, count, self.blocks(count))
        self.finish_sort(nodes, "u32", largest_degree)
        self.allocate_results(count)
        job.bucket_starts = self.scratch("bucket_starts", self.most_buckets(count) + 1, 4)
        launch("find_buckets", blocks, job, nodes)
        launch(f"place_nodes_{key}", blocks, job, items, nodes)
        launch(f"write_results_{key}", blocks, job, items)

    def finish_sort(self, sort: Sort, key: str, largest_key: int) -> None:
        while sort.shift == 0 or largest_key >> sort.shift:
            self.sort_pass(f"digits_{key}", sort)

    def sort_pass(self, variant: str, sort: Sort, *job: ctypes.Structure) -> None:
        self.device.launch(f"count_{variant}", sort.blocks, *job, sort)
        if sort.blocks > 1:
            self.device.launch("scan_digits", self.radix, sort)
        self.device.launch(f"scatter_{variant}", sort.blocks, *job, sort)
        sort.keys, sort.spare_keys = sort.spare_keys, sort.keys
        sort.values, sort.spare_values = sort.spare_values, sort.values
        sort.shift += self.device.tuning.digit_bits

    def blocks(self, count: int) -> int:
        tuning = self.device.tuning
        most = self.device.multiprocessors * tuning.blocks_per_multiprocessor
        return min(-(-count // tuning.tile), most)

    def most_buckets(self, nodes: int) -> int:
        """Distinct degrees 1 to b take b(b + 1)/2 edges. The zero bucket comes on top."""
        return min(nodes, math.isqrt(2 * len(self.edges.keys)) + 1)

    def allocate_results(self, nodes: int) -> None:
        lengths = dict.fromkeys(("degrees", "node_counts", "edge_counts"), self.most_buckets(nodes))
        lengths |= {"nodes": nodes} | dict.fromkeys(self.column_names, len(self.edges.keys))
        width = self.edges.dtype.itemsize
        for name, length in lengths.items():
            setattr(self.job, name, (self.scratch(name, length, width), width))

    def scratch(self, name: str, count: int, width: int) -> int:
        """Allocate an array that lives as long as this call, and return its address."""
        self.requested_bytes = count * width
        array = self.arrays[name] = self.device.allocate(count, INT64 if width == 8 else INT32)
        self.allocated_bytes += self.requested_bytes
        return self.device.address(array)

    def describe(self, array: Array | None) -> Column:
        return Column() if array is None else Column(self.device.address(array), array.itemsize)

    def most_bytes(self) -> int:
        """With 64-bit keys, and every item a node of its own."""
        width = self.edges.dtype.itemsize
        per_item = 2 * (8 + 4) + 3 * 4 + width * (1 + len(self.column_names))
        per_block = 4 * self.radix + 8 * BOUNDS_WORDS + 4
        small_arrays = (3 * width + 4) * (self.most_buckets(self.items) + 1) + 8 * self.radix
        return (
            (per_item + 4) * (self.items + 8) + per_block * self.blocks(self.items) + small_arrays
        )
