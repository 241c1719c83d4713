"""The `Target` on a GPU."""

from ..reducers.contract import Layout
from . import layouts
from .device import Device, DeviceArray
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
