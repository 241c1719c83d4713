"""A schedule that an adapter was given: check that it is this graph's, and pad it only once."""

import functools
import weakref

import torch

from ..arrays.libraries import to_host
from ..arrays.untraced import outside_torch_compile
from .autodiff.binding import PLAIN
from .autodiff.torch_binding import TORCH_BINDING
from .kernel_calls import RECEIVERS
from .schedule import Schedule

REMEDY = "build it from this graph's destinations, with any self-loops that the layer adds"

_indexes: weakref.WeakKeyDictionary[Schedule, torch.Tensor] = weakref.WeakKeyDictionary()
_padded: weakref.WeakKeyDictionary[Schedule, tuple[float, Schedule]] = weakref.WeakKeyDictionary()


def check_schedule(schedule: Schedule, index: torch.Tensor | None, num_nodes: int | None) -> None:
    """Raises `ValueError` for another graph's. On a GPU, and in a compiled or exported program, a
    difference in the edges is an assertion instead."""
    if num_nodes is not None and num_nodes != schedule.num_nodes:
        raise ValueError(
            f"the schedule has {schedule.num_nodes:,} nodes, but the graph {num_nodes:,}: {REMEDY}"
        )
    if index is None:
        return
    is_recorded = torch.compiler.is_compiling() or TORCH_BINDING.is_tracing(index)
    known = _own_index(schedule) if is_recorded else _remembered_index(schedule)
    if index.shape[0] != known.shape[0]:
        if index.shape[0] != schedule.edge_capacity:
            raise ValueError(
                f"the schedule has {len(known):,} edges, but the graph {len(index):,}: {REMEDY}"
            )
        index = index[: known.shape[0]]
    if known.shape[0] == 0:
        return
    if known.device != index.device:
        raise ValueError(
            f"the schedule is on {known.device}, but the graph on {index.device}: call schedule.to"
        )
    differs = known != index
    if torch.jit.is_tracing():
        _scripted_check()(differs)
    elif index.is_cuda or is_recorded:  # Reading the answer would mean waiting.
        torch._assert_async(~differs.any(), f"the schedule is another graph's: {REMEDY}")
    elif differs.any():
        edge = int(differs.byte().argmax())
        raise ValueError(
            f"edge {edge:,} goes to node {index[edge]}, but in the schedule to node {known[edge]}: "
            + REMEDY
        )


def _refuse_differences(differs: torch.Tensor) -> torch.Tensor:
    if bool(differs.any()):
        raise ValueError("the traced schedule is another graph's: trace again for this graph")
    return differs


@functools.cache
def _scripted_check() -> torch.jit.ScriptFunction:
    """`torch.jit.trace` drops an assertion as dead code, but keeps a scripted `raise`."""
    return torch.jit.script(_refuse_differences)


def _own_index(schedule: Schedule) -> torch.Tensor:
    structure = schedule._structure
    if not torch.jit.is_tracing():
        return torch.asarray(structure.index())
    (index,) = PLAIN.call(RECEIVERS, list(map(to_host, structure.layout())))  # As a constant.
    return torch.asarray(index, device=torch.asarray(structure.any_array).device)


def _remembered_index(schedule: Schedule) -> torch.Tensor:
    if schedule not in _indexes:
        _indexes[schedule] = torch.func.debug_unwrap(_own_index(schedule))
    return _indexes[schedule]


@outside_torch_compile
def padded_once(schedule: Schedule, max_waste: float) -> Schedule:
    if TORCH_BINDING.is_tracing(torch.empty(0)):
        return schedule.padded(max_waste)
    if _padded.get(schedule, (None,))[0] != max_waste:
        with torch.inference_mode(False):  # Training may follow.
            _padded[schedule] = max_waste, schedule.padded(max_waste)
    return _padded[schedule][1]
