"""`Target.evaluate` on the CPU's threads."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...formulas.plan import Plan, numpy_dtype
from ...jit.threads import run_tasks, task_count
from ...llvm.compiling import compiled, has_float16
from ...llvm.loops import CHUNK
from ...ordering import Ids, Numbers, contiguous
from ..contract import Call, Messages, Saved, order_statistics, sources_of
from ..numpy_formulas import host_plan
from ..numpy_target import NumpyTarget
from . import sharing
from .laying_out import rows_in_slot_order
from .order_statistics import select
from .sharing import new_result, node_degrees, row_at

MIN_FEATURES = 8  # Fewer take as long.


def evaluate(call: Call[Numbers]) -> list[Numbers]:
    plan = host_plan(call)
    if plan.has_float16 and not has_float16():
        return NumpyTarget().evaluate(call)
    results = _new_results(call, plan)
    if not plan.is_empty and len(call.others):
        if plan.written:
            _walk(call, plan, [results[at] for at in plan.written])
        if call.program.has_order_statistics:
            _select(call, results)
    return results


def _new_results(call: Call[Numbers], plan: Plan) -> list[Numbers]:
    """Complete but for what the edges give."""
    nodes, starts, edges = call.layout
    has_idle_rows = len(nodes) < call.rows or (len(nodes) > 0 and starts[-2] == len(edges))
    degrees = idle = None
    if call.program.degrees_at or (has_idle_rows and call.program.has_folds):
        degrees = node_degrees(call.layout, call.rows)
        idle = (degrees == 0).nonzero()[0] if has_idle_rows else None
    results: list[Numbers] = []
    for output, (is_by_edge, shape, name) in zip(call.program.outputs, plan.results, strict=True):
        if is_by_edge:
            results.append(new_result((len(edges), *shape), numpy_dtype(name)))
            if plan.is_empty:  # A sum of nothing.
                results[-1].fill(0)
        elif output.how == "degree" and degrees is not None:
            results.append(degrees)
        else:
            fill = 0 if output.dtype == "index" else call.fill
            results.append(new_result((call.rows, *shape), numpy_dtype(name), idle, fill))
    return results


def _walk(call: Call[Numbers], plan: Plan, outputs: Sequence[Numbers]) -> None:
    kernel, (nodes, starts, edges) = compiled(plan), call.layout
    slots = len(edges)
    rows_in_use = row_at(starts, slots)
    has_hubs = kernel.chunk_bytes and slots - starts[rows_in_use - 1] >= 2 * CHUNK
    scratch = np.empty(slots // CHUNK * kernel.chunk_bytes, np.uint8) if has_hubs else nodes
    job = plan.pack_job(
        *[address_of(ids) for ids in call.layout],
        len(nodes),
        slots,
        address_of(call.others),
        call.rows,
        address_of(scratch),
        call.fill,
        *[address_of(table) for table in (*call.operands, *outputs)],
        *call.numbers,
    )
    count = slots * max(plan.features, MIN_FEATURES) * kernel.weight // sharing.MIN_SHARE_VALUES
    if count < 2:
        kernel.walk.call(job, 0, 0, slots)
    else:
        count = min(count, task_count())
        cuts = [_first_chunk(starts, slots * part // count) for part in range(count)]
        shares = [(*cut, end) for cut, (_, end) in pairwise([*cuts, (0, slots)]) if cut[1] < end]
        run_tasks(lambda share: kernel.walk.call(job, *share), shares)
    if has_hubs:
        kernel.merge_hubs.call(job, rows_in_use - 1)


def address_of(array: Numbers) -> int:
    return array.ctypes.data


def _first_chunk(starts: Ids, slot: int) -> tuple[int, int]:
    """The row and the first slot of the first chunk that begins at `slot` or later."""
    row = row_at(starts, slot)
    start, stop = starts[row : row + 2].tolist()
    first = slot + (start - slot) % CHUNK
    return (row, first) if first == start or stop - first >= CHUNK else (row + 1, stop)


def _select(call: Call[Numbers], results: Sequence[Numbers]) -> None:
    def table(array: Numbers) -> Numbers:
        return array.reshape(len(array), -1)

    values, *given = (table(contiguous(operand)) for operand in call.operands)
    if values.dtype == np.float16:  # Numba has no such type.
        values = values.view(np.int16)
    weights = rows_in_slot_order(given[0], call.layout.edges) if given else None
    messages = Messages(call.layout, sources_of(call), values, weights)
    for statistic, result, saved in order_statistics(call, results):
        tables = Saved(*(None if array is None else table(array) for array in saved))
        select(statistic, messages, table(result), tables)
