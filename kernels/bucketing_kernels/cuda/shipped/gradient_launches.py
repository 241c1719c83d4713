"""`Target.reduce_backward` on a GPU."""

from collections.abc import Sequence

from ...reducers.contract import Gradients, Kept, Kind, Returns, Statistic
from ..device import DeviceArray
from ..programs import Program
from ..stages import check_size
from ..workspace import Workspace, float_dtype
from .fold_passes import FoldPasses
from .structs import (
    KINDS,
    BackwardJob,
    LayoutArrays,
    layout_arrays,
    message_arrays,
    statistic_arrays,
    statistic_lists,
)
from .variants import RUN, Variant, column_width, reducer_program

# The kernels for a statistic that is the only one.
RETURN_KERNELS: dict[Kind | None, str] = {
    "sum": "return_sum",
    "mean": "return_mean",
    "min": "return_chosen",
    "max": "return_chosen",
    "median": "return_chosen",
    "lower": "return_chosen",
    "higher": "return_chosen",
}


def reduce_backward(
    space: Workspace,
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
    by_source, receivers = returns
    check_size(len(receivers), "edges")
    job = BackwardJob(receivers=space.address(receivers))
    job.messages = message_arrays(space, None, values, weights)
    job.messages.features = features = upstreams[0].shape[1]
    if by_source is None:
        job.layout, index_bytes = LayoutArrays(slots=len(receivers)), receivers.itemsize
    else:
        job.layout, index_bytes = layout_arrays(space, by_source), by_source.edges.itemsize
    arrays = [
        statistic_arrays(space, statistic, upstream, own)
        for statistic, upstream, own in zip(statistics, upstreams, kept, strict=True)
    ]
    width = column_width(job.messages, arrays, values.itemsize)
    variant = Variant(values.itemsize, width, index_bytes, receivers.itemsize)
    program = reducer_program("gradients", variant, space.device.tuning)

    floats, of_values, of_weights = float_dtype(values), None, None
    if for_values:
        of_values = space.allocate((len(values), features), floats)
        if by_source is not None:  # Some rows may have sent nothing.
            space.fill(space.address(of_values), len(values) * features, floats.type(0))
    if for_weights and weights is not None:
        of_weights = space.allocate(tuple(weights.shape), floats)
    for some_statistics in statistic_lists(space, arrays, degrees):
        job.statistics = some_statistics
        if of_values is not None:
            job.gradients = space.address(of_values)
            _return_to_values(space, program, job, variant)
        if of_weights is not None:
            job.gradients = space.address(of_weights)
            _return_to_weights(space, program, job, variant)
        job.adds = True
    return Gradients(of_values, of_weights)


def _only_kind(job: BackwardJob) -> Kind | None:
    kind: Kind = KINDS[job.statistics.each[0].kind]
    return kind if job.statistics.count == 1 else None


def _return_to_values(
    space: Workspace, program: Program, job: BackwardJob, variant: Variant
) -> None:
    slots, columns = job.layout.slots, job.messages.features // variant.width
    if not job.layout.starts:
        space.launch_over(slots * columns, program, "return_to_edges", job)
    elif columns:
        passes = FoldPasses(space, slots, columns, variant.width * variant.real_bytes)
        kernel = RETURN_KERNELS.get(_only_kind(job), "return_any")
        passes.launch(program, kernel, "merge_returns", job, space.carve(**passes.sizes))


def _return_to_weights(
    space: Workspace, program: Program, job: BackwardJob, variant: Variant
) -> None:
    heads = job.messages.heads
    columns = job.messages.features // max(heads, 1) // variant.width
    job.lanes = min(1 << max(columns - 1, 0).bit_length(), 32)
    kernel = "weigh_sum" if _only_kind(job) == "sum" else "weigh_any"
    space.launch_over(-(-job.layout.slots // RUN) * heads * job.lanes, program, kernel, job)
