"""The launches of a fold, which folding.cuh describes. They depend on the number of edges alone."""

from ..programs import Program
from ..workspace import Workspace
from .structs import BackwardJob, FoldPass, ReduceJob, SoftmaxJob
from .variants import exponent


class FoldPasses:
    """Passes follow each other until no row can be left that has two chunks."""

    def __init__(self, space: Workspace, slots: int, columns: int, state_bytes: int) -> None:
        self.space, self.slots, self.columns = space, slots, columns
        tuning = space.device.tuning
        self.chunk_bits = [exponent(tuning.fold_chunk)]
        while slots >> self.chunk_bits[-1] >= 2:
            self.chunk_bits.append(self.chunk_bits[-1] + exponent(tuning.fold_fan_in))
        self.sizes = {
            f"pieces_{bits}": (slots >> bits) * columns * state_bytes
            for bits in self.chunk_bits[:-1]
        }
        """The scratch memory that `launch` needs."""

    @property
    def may_have_hubs(self) -> bool:
        return len(self.chunk_bits) > 1

    def launch(
        self,
        program: Program,
        first_kernel: str,
        merging_kernel: str,
        job: ReduceJob | BackwardJob | SoftmaxJob,
        scratch: dict[str, int],
        last_items: int = 0,
    ) -> None:
        """The last merge gets threads for at least `last_items`."""
        kernel, wholes, piece_bits, pieces = first_kernel, job.layout.rows, 0, 0
        for bits in self.chunk_bits:
            chunks = scratch.get(f"pieces_{bits}", 0)
            own = FoldPass(self.columns, piece_bits, bits, pieces, chunks)
            items = ((self.slots >> bits) + wholes) * max(self.columns, 1)
            if self.may_have_hubs and bits == self.chunk_bits[-1]:
                items = max(items, last_items)
            self.space.launch_over(items, program, kernel, job, own)
            kernel, wholes = merging_kernel, self.slots >> (bits + 1)
            piece_bits, pieces = bits, chunks
