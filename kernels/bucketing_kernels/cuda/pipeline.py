"""`order_edges` on a GPU.

The shapes of its results depend on the data, so the host must wait for the device: once for a job
that fits one kernel, and else three times, to learn the range of the ids, the number of nodes and
the number of buckets.
"""

import math

import numpy as np

from ..ordering import Edges, Ordering
from .arguments import OrderJob
from .device import Device, DeviceArray
from .stages import BOUNDS_WORDS, REPORT_WORDS, Stages, check_size, key_bytes
from .workspace import ALIGNMENT, Workspace

LISTED = 2**32 - 1
SIGN = 2**63
UINT64 = np.dtype(np.uint64)


def order_edges(edges: Edges[DeviceArray], device: Device) -> Ordering[DeviceArray]:
    """Raises `ValueError` for too many edges, and `MemoryError` with the bytes that they need."""
    items = len(edges.keys) + (0 if edges.listed is None else len(edges.listed))
    check_size(items, "edges and recv_ids together")
    space = Workspace(device)
    call = _OrderCall(edges, space, items)
    try:
        return call.run()
    except MemoryError as error:
        space.arrays.clear()  # The traceback would keep them alive while the caller recovers.
        call.results.clear()
        raise MemoryError(
            f"out of GPU memory: ordering {len(edges.keys):,} edges needs at least "
            f"{space.wanted_bytes:,} bytes beyond the input and at most {call.most_bytes():,}, but "
            f"only {space.held_bytes:,} could be had; free some, or use backend='numba'"
        ) from error


class _OrderCall:
    def __init__(self, edges: Edges[DeviceArray], space: Workspace, items: int) -> None:
        self.edges, self.space, self.items = edges, space, items
        self.results: dict[str, DeviceArray] = {}
        self.job = job = OrderJob(edges=len(edges.keys))
        job.keys, job.listed = space.column(edges.keys), space.column(edges.listed)
        job.first_payload = space.column(edges.payloads[0])
        self.column_names = ["new_keys", "first_column"] if edges.with_keys else ["first_column"]
        if len(edges.payloads) == 2:
            job.second_payload = space.column(edges.payloads[1])
            self.column_names.append("second_column")
        else:
            job.carries_payload = edges.payloads[0] is not None
        self.stages = Stages(space, job, items)

    def run(self) -> Ordering[DeviceArray]:
        if self.stages.fits_one_kernel:
            self.allocate_results(self.items)
            if self.items:
                self.stages.order_in_grid(self.items, self.most_buckets(self.items))
        else:
            self.launch_stages()
        buckets, with_edges, nodes, _ = self.read_report() if self.items else (0, 0, 0, 0)
        return Ordering(
            self.results["degrees"][:buckets],
            self.results["nodes"][:nodes],
            self.results["node_counts"][:buckets],
            self.results["edge_counts"][:with_edges],
            tuple(self.results[name] for name in self.column_names),
        )

    def launch_stages(self) -> None:
        job, stages = self.job, self.stages
        stages.find_bounds()
        words = BOUNDS_WORDS * stages.items.blocks
        bounds = self.space.device.read(job.partials, words, UINT64)  # Synchronizes.
        lows, highs, largest_payloads = bounds.reshape(-1, BOUNDS_WORDS).T
        low, high = int(lows.min()), int(highs.max())
        job.low = low ^ SIGN
        job.carries_payload &= int(largest_payloads.max()) < LISTED

        stages.attach(**stages.item_sizes(key_bytes(high - low)))
        stages.find_degrees(high - low)
        _, _, nodes, largest_degree = self.read_report()

        stages.attach(**stages.node_sizes(nodes, self.most_buckets(nodes)))
        self.allocate_results(nodes)
        stages.write(nodes, largest_degree)

    def read_report(self) -> list[int]:
        report = self.space.device.read(self.job.report, REPORT_WORDS, UINT64)  # Synchronizes.
        return [int(word) for word in report]

    def most_buckets(self, nodes: int) -> int:
        """Distinct degrees 1 to b take b(b + 1)/2 edges. The zero bucket comes on top."""
        return min(nodes, math.isqrt(2 * len(self.edges.keys)) + 1)

    def result_lengths(self, nodes: int) -> dict[str, int]:
        lengths = dict.fromkeys(("degrees", "node_counts", "edge_counts"), self.most_buckets(nodes))
        return lengths | {"nodes": nodes} | dict.fromkeys(self.column_names, len(self.edges.keys))

    def allocate_results(self, nodes: int) -> None:
        for name, length in self.result_lengths(nodes).items():
            self.results[name] = self.space.allocate((length,), self.edges.dtype)
            setattr(self.job, name, self.space.column(self.results[name]))

    def most_bytes(self) -> int:
        """With 64-bit keys, and every item a node of its own."""
        stages = self.stages
        stages.items.blocks = max(stages.stage_blocks(self.items), stages.grid_blocks(self.items))
        node_sizes = stages.node_sizes(self.items, self.most_buckets(self.items))
        sizes = stages.block_sizes() | stages.item_sizes(8) | node_sizes
        results = sum(self.result_lengths(self.items).values()) * self.edges.dtype.itemsize
        return results + sum(size + ALIGNMENT for size in sizes.values())
