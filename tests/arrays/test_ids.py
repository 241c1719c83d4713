"""Every kind of IdArray on the host, and every kind of bad one."""

import array

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from bucketing import degree_bucketing, group_edge_by_node_degree
from bucketing.arrays.ids import flat_ids

from .. import reference

KEYS = [3, 1, 3, 7, 3]
EXPECTED = reference.degree_bucketing(KEYS[::-1], KEYS, [0, 1])


class OnlyDLPack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


def read_only(values):
    return np.frombuffer(np.array(values).tobytes(), np.int64)


KINDS = {
    "list": (list, np.ndarray, "int32"),
    "tuple": (tuple, np.ndarray, "int32"),
    "list of scalars": (lambda ids: list(torch.tensor(ids)), np.ndarray, "int32"),
    "int8": (lambda ids: np.array(ids, np.int8), np.ndarray, "int32"),
    "uint16": (lambda ids: np.array(ids, np.uint16), np.ndarray, "int32"),
    "uint32": (lambda ids: np.array(ids, np.uint32), np.ndarray, "int64"),
    "uint64": (lambda ids: np.array(ids, np.uint64), np.ndarray, "int64"),
    "big-endian": (lambda ids: np.array(ids, ">u8"), np.ndarray, "int64"),
    "strided": (lambda ids: np.repeat(ids[::-1], 2)[::-2], np.ndarray, "int64"),
    "read-only": (read_only, np.ndarray, "int64"),
    "array.array": (lambda ids: array.array("q", ids), np.ndarray, "int64"),
    "DLPack": (lambda ids: OnlyDLPack(np.array(ids)), np.ndarray, "int64"),
    "pandas": (lambda ids: pd.Series(ids, index=range(9, 9 + len(ids))), np.ndarray, "int64"),
    "Arrow": (pa.array, np.ndarray, "int64"),
    "torch": (torch.tensor, torch.Tensor, "int64"),
    "torch uint8": (lambda ids: torch.tensor(ids, dtype=torch.uint8), torch.Tensor, "int32"),
    "torch column": (
        lambda ids: torch.tensor([ids, ids]).T.contiguous()[:, 1],
        torch.Tensor,
        "int64",
    ),
    "JAX": (lambda ids: jax.device_put(np.int32(ids), jax.devices("cpu")[0]), jax.Array, "int32"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_results_come_back_in_the_callers_library(backend, kind):
    make, library, dtype = KINDS[kind]
    result = degree_bucketing(make(KEYS[::-1]), make(KEYS), make([0, 1]), backend=backend)
    assert reference.as_lists(result) == EXPECTED
    assert all(isinstance(field, library) and str(field.dtype).endswith(dtype) for field in result)


def test_the_keys_decide_the_library():
    groups = group_edge_by_node_degree(torch.tensor(KEYS), np.arange(5), jnp.arange(5).tolist())
    assert torch.equal(groups.new_vids, torch.tensor([1, 3, 0, 2, 4]))
    assert isinstance(degree_bucketing(torch.arange(5), KEYS).mids, np.ndarray)


def test_a_list_widens_the_result_only_if_its_values_need_it():
    keys = np.int32(KEYS)
    assert degree_bucketing(None, keys, [2**31 - 1]).nids.dtype == np.int32
    assert degree_bucketing(None, keys, [2**31]).nids.tolist() == [1, 7, 3, 2**31]


def test_a_memory_map_is_read_and_never_written(backend, tmp_path):
    np.save(tmp_path / "keys.npy", KEYS)
    mapped = np.load(tmp_path / "keys.npy", mmap_mode="r+")
    result = group_edge_by_node_degree(mapped, mapped, mapped, backend=backend)
    assert result.new_eids.tolist() == [1, 7, 3, 3, 3]
    assert mapped.tolist() == KEYS
    assert not any(np.shares_memory(field, mapped) for field in result)


def test_flat_arrays_are_not_copied():
    for ids in (np.array(KEYS), np.int32(KEYS), np.uint64(KEYS), torch.tensor(KEYS)):
        assert np.shares_memory(flat_ids("ids", ids)[0], np.asarray(ids))


def test_jax_never_truncates():
    keys = jax.device_put(np.int32(KEYS), jax.devices("cpu")[0])
    with pytest.raises(ValueError, match="jax_enable_x64"):
        degree_bucketing(None, keys, [2**40])
    jax.config.update("jax_enable_x64", True)
    try:
        assert degree_bucketing(None, keys, [2**40]).nids.tolist() == [1, 7, 3, 2**40]
    finally:
        jax.config.update("jax_enable_x64", False)
    with pytest.raises(TypeError, match=r"vids is traced.*outside jit"):
        jax.jit(lambda ids: degree_bucketing(None, ids))(keys)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (np.ones(2), TypeError, "must hold integers, got float64"),
        ([1.0, 2.5], TypeError, "must hold integers"),
        (["a", "b"], TypeError, "must hold integers"),
        ([1, None], TypeError, "must hold integers"),
        ([True, 2], TypeError, "got bool"),
        (np.ones(2, bool), TypeError, "got bool"),
        (torch.ones(2, dtype=torch.bool), TypeError, "got torch.bool"),
        (torch.ones(2, dtype=torch.bfloat16, requires_grad=True), TypeError, "must hold integers"),
        (torch.ones(2, dtype=torch.float32), TypeError, "must hold integers"),
        (pa.array([1, None]), TypeError, "none is missing"),
        (np.ones((2, 1), int), ValueError, r"must be one-dimensional, got shape \(2, 1\)"),
        ([[1], [2, 3]], ValueError, "must be one-dimensional"),
        (np.uint64([1, 2**63]), ValueError, "beyond int64"),
        (torch.tensor([1, 2**63], dtype=torch.uint64), ValueError, "beyond int64"),
        ([-1, 2**63], ValueError, "beyond int64"),
        ([np.uint64(2**63), 1], ValueError, "beyond int64"),
        (np.ma.array([1, 2], mask=[0, 1]), ValueError, "masked"),
        ({1, 2}, TypeError, "got set"),
        (7, TypeError, "got int"),
    ],
)
def test_bad_ids_are_named(bad, error, message):
    for name in ("msg_ids", "vids", "recv_ids"):
        with pytest.raises(error, match=f"^{name} .*{message}"):
            degree_bucketing(**{"msg_ids": None, "vids": [1, 2], name: bad})


def test_other_bad_arguments():
    with pytest.raises(ValueError, match="msg_ids has 1 entries but vids has 2"):
        degree_bucketing([1], [1, 2])
    with pytest.raises(ValueError, match="eids has 3 entries but uids has 2"):
        group_edge_by_node_degree([1, 2], [1, 2], [1, 2, 3])
    with pytest.raises(TypeError, match="vids must be an array"):
        group_edge_by_node_degree([1], None)
    with pytest.raises(ValueError, match="one of auto, cuda, numba, numpy, got 'gpu'"):
        degree_bucketing(None, [1], backend="gpu")
