"""`Target.evaluate` on the CPU's threads."""

from array import array
from collections.abc import Sequence

import numpy as np

from ...formulas.plan import Plan, numpy_dtype
from ...jit.threads import run_native
from ...llvm.compiling import compiled, has_float16
from ...llvm.loops import CHUNK
from ...ordering import Numbers, contiguous
from ..contract import Call, Messages, Saved, order_statistics, sources_of
from ..numpy_formulas import host_plan
from ..numpy_target import NumpyTarget
from .laying_out import rows_in_slot_order
from .order_statistics import select
from .sharing import BYTE, new_result, node_degrees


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
    program, rows, (nodes, starts, edges) = call.program, call.rows, call.layout
    has_idle_rows = len(nodes) < rows or (len(nodes) > 0 and starts.item(-2) == len(edges))
    degrees = None
    if program.degrees_at or (has_idle_rows and program.filled):
        degrees = node_degrees(call.layout, rows)
    results: list[Numbers] = []
    for at, (is_by_edge, shape, name) in enumerate(plan.results):
        if is_by_edge:
            results.append(new_result((len(edges), *shape), numpy_dtype(name)))
            if plan.is_empty:  # A sum of nothing.
                results[-1].fill(0)
        elif at == program.degrees_at and degrees is not None:
            results.append(degrees)
        else:
            idle = degrees if at in program.filled else None
            results.append(new_result((rows, *shape), numpy_dtype(name), idle, call.fill))
    return results


def _walk(call: Call[Numbers], plan: Plan, outputs: Sequence[Numbers]) -> None:
    kernel, (nodes, starts, edges) = compiled(plan), call.layout
    slots = len(edges)
    scratch = np.empty(slots // CHUNK * kernel.chunk_bytes, BYTE)  # Only hubs touch it.
    header = (id(nodes), id(starts), id(edges), len(nodes), slots, id(call.others), call.rows)
    tables = map(id, (*call.operands, *outputs))
    job = array("Q", plan.pack_job(*header, id(scratch), call.fill, *tables, *call.numbers))
    job.extend((0, 0))
    address = job.buffer_info()[0]
    run_native(kernel.walk, address, slots * kernel.slot_work)
    if job[-1]:
        kernel.merge_hubs.call(address)


def _select(call: Call[Numbers], results: Sequence[Numbers]) -> None:
    def table(rows: Numbers) -> Numbers:
        return rows.reshape(len(rows), -1)

    values, *given = (table(contiguous(operand)) for operand in call.operands)
    if values.dtype == np.float16:  # Numba has no such type.
        values = values.view(np.int16)
    weights = rows_in_slot_order(given[0], call.layout.edges) if given else None
    messages = Messages(call.layout, sources_of(call), values, weights)
    for statistic, result, saved in order_statistics(call, results):
        tables = Saved(*(None if each is None else table(each) for each in saved))
        select(statistic, messages, table(result), tables)
