"""Moving a schedule's arrays to another library or device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bucketing_kernels.ordering import INT32_MAX

from ..arrays.imported import imported
from ..arrays.libraries import is_jax, is_torch, restore, to_host
from ..arrays.protocols import Array
from .operations import operations_for
from .structure import Structure
from .trees import map_arrays


def moved(structure: Structure, move: Callable[[Any], Array], **shape: Any) -> Structure:
    like = structure.any_array
    if not structure.is_traced and operations_for(like, "the schedule").is_on_host(like):
        structure.blocks()  # Free here, and a wait later.
    return structure.changed(map_arrays(move, structure.parts), **shape)


def to_device_of(structure: Structure, like: Any, non_blocking: bool = False) -> Structure:
    """In the library and on the device of `like`."""
    if is_torch(like) and is_torch(structure.any_array):
        if like.device == structure.any_array.device:  # type: ignore[attr-defined]
            return structure
        # Nothing tells a kernel on the host when a copy from the device has arrived.
        non_blocking = non_blocking and not like.is_cpu
        return moved(structure, lambda ids: ids.to(like.device, non_blocking=non_blocking))

    shape = structure.shape
    narrows = is_jax(like) and max(shape.num_nodes, shape.edge_capacity) <= INT32_MAX

    def move(ids: Array) -> Array:
        on_host = np.array(to_host(ids)) if is_jax(ids) else to_host(ids)
        moved_ids: Array = restore([on_host.astype(np.int32) if narrows else on_host], like)[0]
        return moved_ids

    return moved(structure, move, id_type="int32" if narrows else shape.id_type)


def array_on(target: Any) -> Array:
    """Any array on a torch or JAX device."""
    if hasattr(target, "platform"):
        on_jax: Array = imported.jax.device_put(0, target)
        return on_jax
    import torch

    tensor: Array = torch.empty(0).to(target)
    return tensor
