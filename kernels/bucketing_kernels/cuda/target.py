"""The `Target` on a GPU."""

from ..reducers.contract import Call, Layout, Loop, Messages
from . import layouts
from .device import Device, DeviceArray
from .evaluation import evaluate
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

    def evaluate(self, call: Call[DeviceArray]) -> list[DeviceArray]:
        return evaluate(Workspace(self.device), call)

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
