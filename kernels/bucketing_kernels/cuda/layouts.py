"""Layouts on a GPU. Nothing here waits, so torch can capture it all in a CUDA graph."""

from ..ordering import index_dtype
from ..reducers.contract import Layout
from .arguments import OrderJob, SlotJob
from .device import DeviceArray
from .programs import elements_program
from .stages import Stages, check_size, key_bytes
from .workspace import Workspace, id_dtype


def lay_out(space: Workspace, index: DeviceArray, num_nodes: int) -> Layout[DeviceArray]:
    layout, job = _empty_layout(space, index, num_nodes, len(index))
    stages, rows = Stages(space, job, len(index)), len(layout.nodes)
    if stages.fits_one_kernel:
        stages.order_in_grid(rows, 0)
    else:
        span = max(num_nodes - 1, 0)
        stages.find_bounds(**stages.item_sizes(key_bytes(span)), **stages.node_sizes(rows, 0))
        stages.find_degrees(span)
        stages.write(rows, len(index))
    return layout


def lay_out_offsets(space: Workspace, ptr: DeviceArray, num_edges: int) -> Layout[DeviceArray]:
    num_nodes = len(ptr) - 1
    check_size(num_nodes, "nodes in ptr")
    layout, job = _empty_layout(space, ptr, num_nodes, num_edges)
    Stages(space, job, num_nodes).lay_out_offsets()
    return layout


def receivers(space: Workspace, layout: Layout[DeviceArray]) -> DeviceArray:
    return _map_slots(space, "find_receivers", layout, None, 0)


def in_slot_order(
    space: Workspace, ids: DeviceArray, layout: Layout[DeviceArray], limit: int
) -> DeviceArray:
    return _map_slots(space, "put_in_slot_order", layout, ids, limit)


def _empty_layout(
    space: Workspace, keys: DeviceArray, num_nodes: int, num_edges: int
) -> tuple[Layout[DeviceArray], OrderJob]:
    """A layout's arrays, and the job that writes them."""
    check_size(num_edges, "edges")
    rows, dtype = min(num_nodes, num_edges), index_dtype(num_nodes)
    layout = Layout(*(space.allocate((length,), dtype) for length in (rows, rows + 1, num_edges)))
    job = OrderJob(keys=space.column(keys), edges=num_edges, num_nodes=num_nodes, rows=rows)
    job.nodes, job.starts, job.first_column = map(space.column, layout)
    return layout, job


def _map_slots(
    space: Workspace, kernel: str, layout: Layout[DeviceArray], ids: DeviceArray | None, limit: int
) -> DeviceArray:
    slots = len(layout.edges)
    check_size(slots, "edges")
    result = space.allocate((slots,), id_dtype(layout.edges))
    job = SlotJob(rows=len(layout.nodes), slots=slots, limit=limit)
    job.nodes, job.starts, job.edges = map(space.column, layout)
    job.ids, job.result = space.column(ids), space.column(result)
    space.launch_over(slots, elements_program(space.device.tuning), kernel, job)
    return result
