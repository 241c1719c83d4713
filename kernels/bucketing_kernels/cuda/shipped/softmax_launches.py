"""`Target.softmax` and its gradient on a GPU."""

from ...reducers.contract import Layout
from ..device import DeviceArray
from ..workspace import Workspace, float_dtype
from .fold_passes import FoldPasses
from .structs import SoftmaxJob, layout_arrays
from .variants import Variant, reducer_program


def softmax(
    space: Workspace, layout: Layout[DeviceArray], inputs: DeviceArray, upstream: DeviceArray | None
) -> DeviceArray:
    """The shares from scores or, with `upstream`, the gradient of the scores from shares."""
    slots, heads = inputs.shape
    results = space.allocate((slots, heads), float_dtype(inputs))
    if slots * heads == 0:
        return results
    job = SoftmaxJob(layout_arrays(space, layout), heads=heads)
    job.inputs, job.upstream, job.results = map(space.address, (inputs, upstream, results))
    variant = Variant(inputs.itemsize, 1, layout.edges.itemsize, layout.edges.itemsize)
    program = reducer_program("softmax", variant, space.device.tuning)

    state_bytes = 2 * inputs.itemsize
    passes = FoldPasses(space, slots, heads, state_bytes)
    job.chunk_bits = passes.chunk_bits[0]
    chunks = (slots >> job.chunk_bits) * heads if passes.may_have_hubs else 0
    scratch = space.carve(**passes.sizes, totals=chunks * state_bytes)
    job.totals = scratch["totals"]
    rule = "shares" if upstream is None else "score_gradients"
    passes.launch(program, f"fold_{rule}", f"merge_{rule}", job, scratch)
    space.launch_over(chunks, program, f"spread_{rule}", job)
    return results
