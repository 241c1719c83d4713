"""Making a schedule's `Structure` from an index, from offsets, or from buckets."""

import operator
from typing import Any

import numpy as np

from ..arrays.ids import IdArray, flat_ids, ids_in_own_library
from ..arrays.imported import imported
from ..arrays.libraries import HOST, is_jax, on_device_of, restore, to_host
from ..arrays.protocols import Array
from ..backends import Backend, check_backend, run_on_target
from ..engine import DegreeBuckets
from .blocks import Capacity
from .kernel_calls import (
    LAY_OUT,
    LAY_OUT_BY_SOURCE,
    LAY_OUT_OFFSETS,
    SOURCES,
    IndexArrays,
    out_of_range,
)
from .mailboxes import check_fits, padded_mailboxes
from .moving import array_on, to_device_of
from .operations import operations_for
from .structure import Parts, Shape, Structure


def from_index(
    given: IdArray, num_nodes: int | None, max_messages: int | None, backend: Backend
) -> Structure:
    index = ids_in_own_library("index", given)
    binding = operations_for(index, "index").binding()
    num_nodes = _count("num_nodes", num_nodes, index, binding.is_tracing(index))
    if backend == "auto":
        layout = binding.call(LAY_OUT, [binding.guard(index, num_nodes, "index")[0]], num_nodes)
    else:
        check_backend(backend)
        flat, place = flat_ids("index", index)
        if place == HOST and len(flat) and not 0 <= flat.min() <= flat.max() < num_nodes:
            raise out_of_range("index", flat, num_nodes, "num_nodes")
        layout = restore(run_on_target(LAY_OUT.run, [flat], [num_nodes], backend), index)
    # A JAX array cannot change, and a traced one has to be looked at again.
    kept = index if is_jax(index) else None
    return _structure(IndexArrays(*layout), kept, index, num_nodes, max_messages)


def from_offsets(given: IdArray, num_edges: int | None, max_messages: int | None) -> Structure:
    ptr = ids_in_own_library("ptr", given)
    if ptr.shape[0] == 0:
        raise ValueError("ptr is empty, but needs one entry more than there are nodes")
    binding = operations_for(ptr, "ptr").binding()
    if num_edges is None and binding.is_tracing(ptr):
        raise TypeError("ptr is traced, so its last entry cannot be read: give num_edges")
    num_edges = max(int(ptr[-1]), 0) if num_edges is None else num_edges  # Synchronizes.
    layout = binding.call(LAY_OUT_OFFSETS, [ptr], _count("num_edges", num_edges, ptr, False))
    return _structure(IndexArrays(*layout), None, ptr, ptr.shape[0] - 1, max_messages)


def _structure(
    index_arrays: IndexArrays,
    index: Array | None,
    ids: Array,
    num_nodes: int,
    max_messages: int | None,
) -> Structure:
    if max_messages is not None and operator.index(max_messages) < 1:
        raise ValueError(f"max_messages must be at least 1, got {max_messages}")
    operations = operations_for(ids, "index")
    num_edges = index_arrays.edges.shape[0]
    is_wide = ids.dtype.itemsize == 8 or index_arrays.edges.dtype.itemsize == 8
    shape = Shape(num_nodes, num_edges, max_messages, "int64" if is_wide else "int32")
    is_traced = operations.binding().is_tracing(ids)
    return Structure(Parts(index_arrays, index), shape, num_edges, is_traced=is_traced)


def _count(name: str, given: Any, ids: Any, is_traced: bool) -> int:
    """The given number, or else one more than the largest id."""
    if given is None:
        if is_traced:
            raise TypeError(f"the ids are traced, so their largest cannot be read: give {name}")
        with on_device_of(ids):
            return max(int(ids.max()) + 1, 0) if ids.shape[0] else 0  # Synchronizes.
    # A compiler's symbolic size would become a constant.
    is_size = isinstance(given, int) or type(given).__name__ == "SymInt"
    count: int = given if is_size else operator.index(given)
    if count < 0:
        raise ValueError(f"{name} cannot be negative, got {count}")
    return count


def index_of_buckets(buckets: DegreeBuckets) -> tuple[Array, int]:
    """The index that gives these buckets, beside their arrays, and one more than their largest
    node. Raises `ValueError` if no index does."""
    if not isinstance(buckets, DegreeBuckets):
        raise TypeError(
            f"buckets must be a result of degree_bucketing, got {type(buckets).__name__}"
        )
    degrees, nids, nid_section, mids = (
        to_host(flat_ids(name, getattr(buckets, name))[0])
        for name in ("degrees", "nids", "nid_section", "mids")
    )
    if (
        len(degrees) != len(nid_section)
        or ((degrees < 0) | (nid_section < 0)).any()
        or sum(nid_section.tolist()) != len(nids)
        or sum(map(operator.mul, degrees.tolist(), nid_section.tolist())) != len(mids)
    ):
        raise ValueError("the buckets' degrees and sections do not match their nids and mids")
    if nids.min(initial=0) < 0:
        raise ValueError(
            f"the buckets have the node {nids.min()}, but a schedule's nodes are 0, 1, 2, ...: "
            "replace nids by their positions among the sorted ids"
        )
    index = index_of_slots(np.repeat(nids, np.repeat(degrees, nid_section)), mids)
    return restore([index], buckets.mids)[0], int(nids.max(initial=-1)) + 1


def index_of_slots(nodes: Any, edges: Any) -> Any:
    """From the node and the edge of every slot, on the host."""
    index = np.full(len(edges), -1, nodes.dtype)
    if len(edges) and edges.min() >= 0 and edges.max() < len(edges):
        index[edges] = nodes
    if index.min(initial=0) < 0:
        raise ValueError(
            f"the messages must be numbered 0 to {len(edges) - 1:,}, each once: bucket them with "
            "msg_ids=None, and without edge ids"
        )
    return index


def with_gather(structure: Structure, given: IdArray, num_sources: int | None) -> Structure:
    ids = ids_in_own_library("src", given)
    if is_jax(ids) and not is_jax(structure.any_array):  # It may be traced.
        structure = to_device_of(structure, array_on(imported.jax.devices()[0]))
    like, shape = structure.any_array, structure.shape
    operations = operations_for(like, "the schedule")
    structure.edge_count.check("src", ids)
    binding = operations.binding()
    ids = operations.copy(operations.indices("src", ids, like)[: structure.edge_count.edges])
    num_sources = _count("num_sources", num_sources, ids, binding.is_tracing(ids))
    index_arrays = structure.parts.index_arrays
    if index_arrays is not None:
        layout = index_arrays.layout
        (sources,) = binding.call(
            SOURCES, [binding.guard(ids, num_sources, "src")[0], *layout], num_sources
        )
        by_source = binding.call(
            LAY_OUT_BY_SOURCE, [*layout, sources], num_sources, shape.num_nodes
        )
        index_arrays = IndexArrays(*layout, sources, *by_source)
    return structure.changed(
        structure.parts._replace(index_arrays=index_arrays, gather=ids), num_sources=num_sources
    )


def padded(structure: Structure, capacity: Capacity, is_rounded: bool) -> Structure:
    num_nodes, num_edges, blocks = capacity
    check_fits("nodes", structure.shape.num_nodes, num_nodes)
    check_fits("edges", structure.shape.edge_capacity, num_edges)
    layout = structure.layout()
    with on_device_of(layout.nodes):
        mailboxes = padded_mailboxes(layout, structure.buckets(), blocks, structure.shape.id_type)
    return structure.changed(
        structure.parts._replace(mailboxes=mailboxes),
        num_nodes=num_nodes,
        edge_capacity=num_edges,
        padded_blocks=blocks,
        is_rounded=is_rounded,
    )
