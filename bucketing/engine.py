"""The two bucketing functions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, overload

from bucketing_kernels.ordering import INT32, INT32_MAX, INT64, Edges, Ids

from .arrays.ids import IdArray, flat_ids
from .arrays.libraries import HOST, restore
from .arrays.protocols import ArrayT
from .arrays.untraced import outside_torch_compile
from .backends import Backend, on_threads_of, run_backend

if TYPE_CHECKING:
    import typing_extensions

    Field = typing_extensions.TypeVar("Field", default=Any)  # Python 3.11 has no defaults.
else:
    Field = TypeVar("Field")


class DegreeBuckets(NamedTuple, Generic[Field]):
    """Nodes and their messages by degree. Degrees ascend, and a bucket of degree 0 comes last."""

    degrees: Field
    """Each bucket's degree."""
    nids: Field
    """The nodes, bucket after bucket, ascending within each."""
    nid_section: Field
    """The number of nodes in each bucket."""
    mids: Field
    """The messages, node after node. A bucket's slice reshapes to `(nodes, degree)`."""
    mid_section: Field
    """The number of messages in each bucket, with no entry for degree 0."""


class EdgeGroups(NamedTuple, Generic[Field]):
    """Edges by the degree of their `uids` end, then by that node, then in input order."""

    degrees: Field
    """Each bucket's degree, ascending."""
    new_uids: Field
    new_vids: Field
    new_eids: Field
    sections: Field
    """The number of edges in each bucket."""


@overload
def degree_bucketing(
    msg_ids: IdArray | None, vids: ArrayT, recv_ids: IdArray | None = ..., *, backend: Backend = ...
) -> DegreeBuckets[ArrayT]: ...


@overload
def degree_bucketing(
    msg_ids: IdArray | None,
    vids: Sequence[int],
    recv_ids: IdArray | None = ...,
    *,
    backend: Backend = ...,
) -> DegreeBuckets[Ids]: ...


@overload
def degree_bucketing(
    msg_ids: IdArray | None,
    vids: IdArray,
    recv_ids: IdArray | None = ...,
    *,
    backend: Backend = ...,
) -> DegreeBuckets: ...


@outside_torch_compile
def degree_bucketing(
    msg_ids: IdArray | None,
    vids: IdArray,
    recv_ids: IdArray | None = None,
    *,
    backend: Backend = "auto",
) -> DegreeBuckets:
    """Bucket nodes by the number of messages that they get.

    Message `msg_ids[i]` goes to node `vids[i]`; `None` stands for 0, 1, 2, ... The nodes of
    `recv_ids` that get no message form the bucket of degree 0. The results are in the library and
    on the device of `vids`. Raises `TypeError` or `ValueError`, with the argument's name, for ids
    that are not one-dimensional integers of matching length on one device.

    >>> buckets = degree_bucketing([10, 11, 12, 13, 14], [3, 1, 3, 7, 3], [0, 1, 3, 0, 9])
    >>> [array.tolist() for array in buckets]
    [[1, 3, 0], [1, 7, 3, 0, 9], [2, 1, 2], [11, 13, 10, 12, 14], [2, 3]]
    """
    edges, device = _validate("vids", vids, {"msg_ids": msg_ids, "recv_ids": recv_ids}, False)
    ordering = on_threads_of(vids, run_backend, backend, edges, device)
    degrees, nodes, node_counts, edge_counts, columns = ordering
    return DegreeBuckets(*restore([degrees, nodes, node_counts, *columns, edge_counts], vids))


@overload
def group_edge_by_node_degree(
    uids: ArrayT, vids: IdArray, eids: IdArray | None = ..., *, backend: Backend = ...
) -> EdgeGroups[ArrayT]: ...


@overload
def group_edge_by_node_degree(
    uids: Sequence[int], vids: IdArray, eids: IdArray | None = ..., *, backend: Backend = ...
) -> EdgeGroups[Ids]: ...


@overload
def group_edge_by_node_degree(
    uids: IdArray, vids: IdArray, eids: IdArray | None = ..., *, backend: Backend = ...
) -> EdgeGroups: ...


@outside_torch_compile
def group_edge_by_node_degree(
    uids: IdArray, vids: IdArray, eids: IdArray | None = None, *, backend: Backend = "auto"
) -> EdgeGroups:
    """Reorder edges by the degree of their `uids` end.

    Edge `eids[i]` joins `uids[i]` and `vids[i]`; `None` stands for 0, 1, 2, ... The results are in
    the library and on the device of `uids`. Raises as `degree_bucketing` does.

    >>> groups = group_edge_by_node_degree([3, 1, 3, 7, 3], [20, 21, 22, 23, 24])
    >>> [array.tolist() for array in groups]
    [[1, 3], [1, 7, 3, 3, 3], [21, 23, 20, 22, 24], [1, 3, 0, 2, 4], [2, 3]]
    """
    if vids is None:
        raise TypeError("vids must be an array or a list of ids, got None")
    edges, device = _validate("uids", uids, {"vids": vids, "eids": eids}, True)
    degrees, _, _, edge_counts, columns = on_threads_of(uids, run_backend, backend, edges, device)
    return EdgeGroups(*restore([degrees, *columns, edge_counts], uids))


def _validate(
    keys_name: str, keys: IdArray, others: dict[str, IdArray | None], with_keys: bool
) -> tuple[Edges[Any], str]:
    """The job for a backend, and the device that its arrays are on."""
    keys, device = flat_ids(keys_name, keys)
    device_owner, count = keys_name, len(keys)
    is_wide = keys.itemsize == 8 or count > INT32_MAX
    payloads, listed = [], None
    for name, array in others.items():
        if array is not None:
            array, own_device = flat_ids(name, array)
            if device is None:
                device, device_owner = own_device, name
            elif own_device is not None and own_device != device:
                raise ValueError(
                    f"{name} is on {own_device} but {device_owner} is on {device}: "
                    "move them to one device"
                )
            is_wide = is_wide or array.itemsize == 8 or len(array) > INT32_MAX
        if name == "recv_ids":
            listed = array
        elif array is None or len(array) == count:
            payloads.append(array)
        else:
            raise ValueError(
                f"{name} has {len(array):,} entries but {keys_name} has {count:,}: "
                "they need one each for every edge"
            )
    dtype = INT64 if is_wide else INT32
    return Edges(keys, tuple(payloads), listed, dtype, with_keys), device or HOST
