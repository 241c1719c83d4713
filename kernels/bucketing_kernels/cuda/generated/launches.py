"""The launches of a plan's folds and maps. They depend on the numbers of nodes and edges alone."""

import functools
import math
import struct

from ...formulas.plan import ITEM_BYTES, Plan
from ...formulas.program import PROGRAMS_KEPT
from ..programs import Tuning, exponent
from ..workspace import Workspace
from .leaves import RUN, formula_program, state_bytes

WIDEST_LOAD = 16
UNALIGNED = {"dense": "strided", "strided": "strided", "none": "none"}
pack_fold_pass, pack_map_pass = struct.Struct("5Q").pack, struct.Struct("3Q").pack


class Launches:
    """`is_aligned` says whether every operand begins at a multiple of `WIDEST_LOAD`."""

    def __init__(self, plan: Plan, is_aligned: bool, tuning: Tuning) -> None:
        kernel, width = plan.kernel, _column_width(plan)
        if not is_aligned:  # The width stays, since it decides the order of a sum over features.
            operands = [each._replace(spacing=UNALIGNED[each.spacing]) for each in kernel.operands]
            kernel = kernel._replace(operands=tuple(operands))
        self.program = formula_program(kernel, width, tuning)
        sizes = [*plan.sizes[:-1], plan.sizes[-1] // width]
        strides = [each for table in plan.strides for each in (*table[:-1], table[-1] * width)]
        self.shapes = struct.pack(f"{len(sizes) + len(strides)}q", *sizes, *strides)
        """The end of a job."""
        self.columns, self.has_folds = math.prod(sizes), bool(kernel.folds)
        self.window_bytes = self.columns * state_bytes(kernel, width) if kernel.folds else 0
        self.chunk_bits, self.fan_in_bits = map(exponent, (tuning.fold_chunk, tuning.fold_fan_in))
        self.maps = []
        for number, table in enumerate(kernel.maps):
            summed = math.prod(sizes[axis] for axis in table.summed_axes)
            lanes = min(1 << (summed - 1).bit_length(), 32) if table.spacing == "none" else 1
            kept = self.columns // summed
            self.maps.append((f"map_{number}", kept * lanes, pack_map_pass(kept, summed, lanes)))

    def scratch_bytes(self, slots: int) -> int:
        """For the pieces of all passes, which make a geometric series."""
        windows = slots >> self.chunk_bits
        return (windows + (windows >> self.fan_in_bits - 1)) * self.window_bytes * (windows > 1)

    def launch(
        self, space: Workspace, job: bytes, rows: int, slots: int, result_rows: int, scratch: int
    ) -> None:
        """`rows` and `slots` are those of the layout."""
        job += self.shapes
        for kernel, threads, arguments in self.maps:
            space.launch_over(-(-slots // RUN) * threads, self.program, kernel, job, arguments)
        if not self.has_folds:
            return
        # Passes follow each other until no row can be left that has two chunks: see folding.cuh.
        kernel, wholes, piece_bits, pieces, bits = "fold", rows, 0, 0, self.chunk_bits
        while True:
            windows = slots >> bits
            is_last = windows < 2 and kernel != "fold"
            items = max(windows + wholes, result_rows if is_last else 0) * self.columns
            arguments = pack_fold_pass(self.columns, piece_bits, bits, pieces, scratch)
            space.launch_over(items, self.program, kernel, job, arguments)
            if is_last:
                return
            kernel, wholes, piece_bits, pieces = "merge_hubs", windows >> 1, bits, scratch
            bits, scratch = bits + self.fan_in_bits, scratch + windows * self.window_bytes


launches_for = functools.lru_cache(PROGRAMS_KEPT)(Launches)


def _column_width(plan: Plan) -> int:
    """As many features as one load takes, if every row and every head is aligned to that."""
    tables = (*plan.kernel.operands, *plan.kernel.maps, *plan.kernel.folds)
    width = WIDEST_LOAD // (8 if any(table.dtype == "float64" for table in tables) else 4)
    is_aligned = all(
        stride % min(width * ITEM_BYTES[table.dtype], WIDEST_LOAD) == 0
        for table, strides in zip(tables, plan.strides, strict=True)
        for stride in strides[:-1] * (table.spacing == "dense")
    )
    return width if is_aligned and plan.sizes[-1] % width == 0 else 1
