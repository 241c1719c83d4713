"""`Target.evaluate` on a GPU."""

from ..formulas.plan import numpy_dtype, plan_for
from ..ordering import INT64
from ..reducers.contract import Call
from .arguments import LayoutArrays
from .device import DeviceArray
from .generated.launches import WIDEST_LOAD, launches_for
from .selection.launches import select
from .stages import check_size
from .workspace import ALIGNMENT, Workspace


def evaluate(space: Workspace, call: Call[DeviceArray]) -> list[DeviceArray]:
    device, program, (nodes, starts, edges) = space.device, call.program, call.layout
    rows, slots, address = nodes.shape[0], edges.shape[0], device.address
    check_size(slots, "edges")
    operands = [(array.dtype, array.shape[1:], device.strides(array)) for array in call.operands]
    plan = plan_for(program, call.shape, edges.dtype, *operands)
    results = [
        device.allocate((slots if is_by_edge else call.rows, *shape), numpy_dtype(dtype))
        for is_by_edge, shape, dtype in plan.results
    ]
    if plan.is_empty:  # What has any size is a sum of nothing, or degrees that nothing reads.
        for result in results:
            if 0 not in result.shape:
                device.clear(address(result), result.nbytes)
        return results

    tables = [address(array) for array in call.operands]
    is_aligned = not any(tables[at] % WIDEST_LOAD for at in plan.dense_operands)
    launches = launches_for(plan, is_aligned, device.tuning)
    degree_bytes = call.rows * edges.itemsize if program.has_folds else 0
    # The degrees share an allocation with the pieces, unless they are an output.
    first_piece = 0 if program.degrees_at else degree_bytes + -degree_bytes % ALIGNMENT
    size = first_piece + launches.scratch_bytes(slots)
    degrees = scratch = address(space.allocate((-(-size // 8),), INT64)) if size else 0
    if program.degrees_at:
        degrees = address(results[program.degrees_at])
    if degree_bytes:
        device.clear(degrees, degree_bytes)

    layout = (address(nodes), address(starts), address(edges), rows, slots)
    if plan.written:
        tables += [address(results[at]) for at in plan.written]
        header = (*layout, address(call.others), call.rows, degrees, call.fill)
        job = plan.pack_job(*header, *tables, *call.numbers)
        launches.launch(space, job, rows, slots, call.rows, scratch + first_piece)
    if program.has_order_statistics:
        select(space, call, LayoutArrays(*layout), results, degrees)
    return results
