"""The `Target` on a GPU."""

from collections.abc import Sequence

from ..reducers.contract import (
    Gradients,
    Kept,
    Layout,
    Loop,
    Messages,
    Reduced,
    Returns,
    Statistic,
)
from . import layouts
from .device import Device, DeviceArray
from .shipped.gradient_launches import reduce_backward
from .shipped.reduce_launches import reduce
from .shipped.softmax_launches import softmax
from .workspace import Workspace


class CudaTarget:
    """Use it inside `device.current()`, on arrays that the device has adopted."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def lay_out(self, index: DeviceArray, num_nodes: int) -> Layout[DeviceArray]:
        return layouts.lay_out(Workspace(self.device), index, num_nodes)

    def lay_out_offsets(self, ptr: DeviceArray, num_edges: int) -> Layout[DeviceArray]:
        return layouts.lay_out_offsets(Workspace(self.device), ptr, num_edges)

    def receivers(self, layout: Layout[DeviceArray]) -> DeviceArray:
        return layouts.receivers(Workspace(self.device), layout)

    def in_slot_order(
        self, ids: DeviceArray, layout: Layout[DeviceArray], limit: int
    ) -> DeviceArray:
        return layouts.in_slot_order(Workspace(self.device), ids, layout, limit)

    def reduce(
        self,
        statistics: Sequence[Statistic],
        messages: Messages[DeviceArray],
        num_nodes: int,
        fill: float,
        keeps: bool,
    ) -> Reduced[DeviceArray]:
        return reduce(Workspace(self.device), statistics, messages, num_nodes, fill, keeps)

    def reduce_backward(
        self,
        statistics: Sequence[Statistic],
        upstreams: Sequence[DeviceArray],
        kept: Sequence[Kept[DeviceArray]],
        degrees: DeviceArray,
        returns: Returns[DeviceArray],
        values: DeviceArray,
        weights: DeviceArray | None,
        for_values: bool,
        for_weights: bool,
    ) -> Gradients[DeviceArray]:
        return reduce_backward(
            Workspace(self.device),
            statistics,
            upstreams,
            kept,
            degrees,
            returns,
            values,
            weights,
            for_values,
            for_weights,
        )

    def softmax(self, layout: Layout[DeviceArray], scores: DeviceArray) -> DeviceArray:
        return softmax(Workspace(self.device), layout, scores, None)

    def softmax_backward(
        self, layout: Layout[DeviceArray], shares: DeviceArray, upstream: DeviceArray
    ) -> DeviceArray:
        return softmax(Workspace(self.device), layout, shares, upstream)

    def run_loop(
        self, loop: Loop, messages: Messages[DeviceArray], num_nodes: int, fill: float
    ) -> DeviceArray:
        from .loops.loop_launches import run_loop

        return run_loop(Workspace(self.device), loop, messages, num_nodes, fill, None)

    def run_loop_gradient(
        self, loop: Loop, messages: Messages[DeviceArray], upstream: DeviceArray
    ) -> DeviceArray:
        from .loops.loop_launches import run_loop

        return run_loop(Workspace(self.device), loop, messages, len(upstream), 0, upstream)
