"""`TensorGraph`: message passing without DGL."""

import contextlib
from collections.abc import Iterator

import torch

from . import sending


class TensorGraph:
    """As much of a DGL graph as message passing needs, on plain tensors.

    `num_nodes=(sources, destinations)` makes a block, with separate `srcdata` and `dstdata`. By
    default there is one more node than the largest id. Ends of two shapes raise `ValueError`.
    """

    __module__ = "bucketing.dgl"  # Pickles hold the public name.

    def __init__(
        self, src: torch.Tensor, dst: torch.Tensor, num_nodes: int | tuple[int, int] | None = None
    ) -> None:
        src, dst = torch.as_tensor(src), torch.as_tensor(dst)
        num_nodes = (num_nodes[0], num_nodes[1]) if isinstance(num_nodes, list) else num_nodes
        if src.shape != dst.shape:
            raise ValueError(f"src has shape {tuple(src.shape)} but dst has {tuple(dst.shape)}")
        if num_nodes is None:
            num_nodes = int(max(src.max(), dst.max())) + 1 if len(src) else 0
        self._ends = (src, dst)
        self._counts = num_nodes if isinstance(num_nodes, tuple) else (num_nodes, num_nodes)
        self.edata: dict[str, torch.Tensor] = {}
        self.srcdata: dict[str, torch.Tensor] = {}
        self.dstdata = {} if isinstance(num_nodes, tuple) else self.srcdata
        if self.dstdata is self.srcdata:
            self.ndata = self.srcdata

    def edges(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self._ends

    def num_nodes(self) -> int:
        return self._counts[0] if self.dstdata is self.srcdata else sum(self._counts)

    def num_edges(self) -> int:
        return len(self._ends[0])

    def num_src_nodes(self) -> int:
        return self._counts[0]

    def num_dst_nodes(self) -> int:
        return self._counts[1]

    @contextlib.contextmanager
    def local_scope(self) -> Iterator[None]:
        """Features that are set inside are gone afterwards."""
        saved = [(data, dict(data)) for data in (self.srcdata, self.dstdata, self.edata)]
        try:
            yield
        finally:
            for data, before in saved:
                data.clear()
                data.update(before)

    update_all = sending.update_all
    multi_update_all = sending.multi_update_all
    pull = sending.pull
    send_and_recv = sending.send_and_recv
