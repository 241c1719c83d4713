"""The scheduler's launches: sort the items by id, sort the nodes by degree, write."""

import ctypes

from ..ordering import INT32_MAX
from .arguments import OrderJob, Sort
from .programs import scheduler_program
from .workspace import Workspace

MAX_ITEMS = INT32_MAX
REPORT_WORDS = 4
BOUNDS_WORDS = 3


def check_size(count: int, what: str) -> None:
    """Raises `ValueError` for more items than the kernels count."""
    if count > MAX_ITEMS:
        raise ValueError(
            f"the cuda backend takes up to {MAX_ITEMS:,} {what}, got {count:,}: use backend='numba'"
        )


class Stages:
    """One job's scratch memory and launches. None of them waits for the device."""

    def __init__(self, space: Workspace, job: OrderJob, count: int) -> None:
        self.space, self.job, self.count = space, job, count
        self.device, self.tuning = space.device, space.device.tuning
        self.program = scheduler_program(self.tuning)
        self.radix = 1 << self.tuning.digit_bits
        self.items, self.nodes = Sort(count=count), Sort()
        self.key = "u64"

    @property
    def fits_one_kernel(self) -> bool:
        return self.count <= self.tuning.single_kernel_limit

    def order_in_grid(self, most_nodes: int, most_buckets: int) -> None:
        """All stages at once."""
        self.items.blocks = self.nodes.blocks = self.grid_blocks(self.count)
        self.attach(
            **self.block_sizes(), **self.item_sizes(8), **self.node_sizes(most_nodes, most_buckets)
        )
        self.launch_grid("order_in_grid", self.items, self.nodes)

    def lay_out_offsets(self) -> None:
        """The whole job, where the items are the nodes of CSR offsets."""
        self.items.blocks = self.nodes.blocks = self.grid_blocks(max(self.count, self.job.edges))
        self.nodes.count = self.count
        self.attach(**self.block_sizes(), **self.node_sizes(self.count, 0), degrees=4 * self.count)
        self.launch_grid("lay_out_offsets", self.nodes)

    def find_bounds(self, **more_sizes: int) -> None:
        """The first stage. It writes three words for each block to `job.partials`."""
        self.items.blocks = self.stage_blocks(self.count)
        self.attach(**self.block_sizes(), **more_sizes)
        self.launch("find_bounds", self.job, self.items)

    def find_degrees(self, span: int) -> None:
        """Sort the items, whose keys go up to `span`, and report on the nodes."""
        self.key = f"u{8 * key_bytes(span)}"
        self.sort_pass(f"input_{self.key}", self.items, self.job)
        self.finish_sort(f"digits_{self.key}", self.items, span)
        self.launch(f"count_nodes_{self.key}", self.job, self.items)
        self.launch(f"find_nodes_{self.key}", self.job, self.items)
        self.launch("find_degrees", self.job, self.items)

    def write(self, most_nodes: int, largest_degree: int) -> None:
        """Sort the nodes, and write the results. Both numbers may be too large."""
        self.nodes.keys, self.nodes.blocks = self.items.spare_keys, self.stage_blocks(most_nodes)
        self.finish_sort("degree_digits", self.nodes, largest_degree)
        self.launch("find_buckets", self.job, self.nodes)
        self.launch(f"place_nodes_{self.key}", self.job, self.items, self.nodes)
        self.launch(f"write_results_{self.key}", self.job, self.items)

    def block_sizes(self) -> dict[str, int]:
        blocks = self.items.blocks
        return {
            "report": 8 * REPORT_WORDS,
            "arrivals": 4,
            "partials": 8 * BOUNDS_WORDS * blocks,
            "block_nodes": 4 * blocks,
            "digit_counts": 4 * self.radix * blocks,
        }

    def item_sizes(self, key_width: int) -> dict[str, int]:
        keys, values = key_width * self.count, 4 * (self.count + 1)
        return {"keys": keys, "spare_keys": keys, "values": values, "spare_values": values}

    def node_sizes(self, nodes: int, buckets: int) -> dict[str, int]:
        sizes = dict.fromkeys(("spare_degrees", "node_values", "spare_node_values"), 4 * nodes)
        return sizes | {"bucket_starts": 4 * (buckets + 1)}

    def attach(self, **sizes: int) -> None:
        """Allocate parts of the scratch memory, and tell the kernels' arguments where they are."""
        job, items, nodes = self.job, self.items, self.nodes
        parts = self.space.carve(**sizes)
        if "report" in parts:
            job.report = nodes.counted = parts["report"]
            job.arrivals, job.partials = parts["arrivals"], parts["partials"]
            job.block_nodes = parts["block_nodes"]
            items.digit_counts = nodes.digit_counts = parts["digit_counts"]
        if "keys" in parts:
            items.keys, items.spare_keys = parts["keys"], parts["spare_keys"]
            items.values, items.spare_values = parts["values"], parts["spare_values"]
        if "node_values" in parts:
            nodes.keys, nodes.spare_keys = parts.get("degrees", 0), parts["spare_degrees"]
            nodes.values, nodes.spare_values = parts["node_values"], parts["spare_node_values"]
            job.bucket_starts = parts["bucket_starts"]

    def finish_sort(self, variant: str, sort: Sort, largest_key: int) -> None:
        while sort.shift == 0 or largest_key >> sort.shift:
            self.sort_pass(variant, sort)

    def sort_pass(self, variant: str, sort: Sort, *job: OrderJob) -> None:
        self.device.launch(self.program, f"count_{variant}", sort.blocks, *job, sort)
        if sort.blocks > 1:
            self.device.launch(self.program, "scan_digits", self.radix, sort)
        self.device.launch(self.program, f"scatter_{variant}", sort.blocks, *job, sort)
        sort.keys, sort.spare_keys = sort.spare_keys, sort.keys
        sort.values, sort.spare_values = sort.spare_values, sort.values
        sort.shift += self.tuning.digit_bits

    def launch(self, kernel: str, *arguments: ctypes.Structure) -> None:
        self.device.launch(self.program, kernel, self.items.blocks, *arguments)

    def launch_grid(self, kernel: str, *sorts: Sort) -> None:
        blocks, arrivals = self.items.blocks, self.job.arrivals
        self.space.launch_together(blocks, arrivals, self.program, kernel, self.job, *sorts)

    def grid_blocks(self, count: int) -> int:
        return 1 if count <= self.tuning.single_block_limit else self.device.multiprocessors

    def stage_blocks(self, count: int) -> int:
        most = self.device.multiprocessors * self.tuning.blocks_per_multiprocessor
        return max(min(-(-count // self.tuning.tile), most), 1)


def key_bytes(span: int) -> int:
    """The width of keys from 0 to `span`."""
    return 4 if span < 2**32 else 8
