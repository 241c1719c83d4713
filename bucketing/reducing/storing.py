"""A schedule as a pickle and as a JAX pytree.

Both hold the index rather than the layout. Building the layout again takes as long as checking it
would, no kernel then reads an array that was out of our hands, and the layout is free to change.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..arrays.imported import imported
from ..arrays.libraries import is_jax, to_host
from ..arrays.protocols import Array
from . import building, old_pickles
from .blocks import Block, Capacity
from .moving import to_device_of
from .operations import operations_for
from .structure import Parts, Structure, extended
from .trees import map_arrays

PICKLE_VERSION = 1


def pickled_state(structure: Structure) -> dict[str, Any]:
    shape, index, gather = structure.shape, structure.index(), structure.parts.gather
    if structure.edge_count.edges is None:
        index = index[: int((index < shape.num_nodes).sum())]
    operations, blocks = operations_for(index, "the schedule"), shape.padded_blocks
    return {
        "version": PICKLE_VERSION,
        "index": operations.copy(operations.astype(index, shape.id_type)),
        "num_nodes": shape.num_nodes,
        "max_messages": shape.max_messages,
        "padded_blocks": blocks and [tuple(block) for block in blocks],
        "edge_capacity": shape.edge_capacity,
        "is_rounded": shape.is_rounded,
        "gather": None if gather is None else operations.copy(gather[: len(index)]),
        "num_sources": shape.num_sources,
    }


def unpickled(state: Any) -> Structure:
    if isinstance(state, tuple):
        state = old_pickles.schedule_state(*state)
    if state["version"] > PICKLE_VERSION:
        raise ValueError("a later release of bucketing pickled this schedule: upgrade")
    # On the host, where a damaged index is an error and not a device assertion.
    index, num_nodes = state["index"], state["num_nodes"]
    structure = building.from_index(to_host(index), num_nodes, state["max_messages"], "auto")
    if state["gather"] is not None:
        structure = building.with_gather(structure, to_host(state["gather"]), state["num_sources"])
    if state["padded_blocks"]:
        blocks = tuple(Block(*block) for block in state["padded_blocks"])
        capacity = Capacity(num_nodes, state["edge_capacity"], blocks)
        structure = building.padded(structure, capacity, state["is_rounded"])
    return to_device_of(structure, index)


def flatten(structure: Structure) -> tuple[tuple[Any, ...], Hashable]:
    """The leaves, which are copies unless they are JAX's own, and what is static."""
    shape, gather = structure.shape, structure.parts.gather
    if structure.parts.index_arrays is None:  # Its leaves may be anything by now.
        return structure.parts[1:], (shape, structure.exact_blocks)
    mailboxes = None if structure.is_traced else structure.mailboxes()
    gather = None if gather is None else extended(gather, shape.edge_capacity, 0)
    leaves = map_arrays(_own_copy, (structure.padded_index(), mailboxes, gather))
    return leaves, (shape, None if shape.padded_blocks else structure.exact_blocks)


def _own_copy(ids: Array) -> Array:
    return ids if is_jax(ids) else np.array(to_host(ids))


def unflatten(static: Any, leaves: Any) -> Structure:
    shape, exact_blocks = static
    parts, num_edges = Parts(None, *leaves), None if shape.is_rounded else shape.edge_capacity
    is_traced = isinstance(parts.kept_index, imported.jax.core.Tracer)
    return Structure(parts, shape, num_edges, exact_blocks, is_traced=is_traced)
