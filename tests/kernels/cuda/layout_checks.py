"""`CudaTarget`'s layouts against NumPy's stable sorts."""

import numpy as np

from bucketing_kernels.cuda.target import CudaTarget
from bucketing_kernels.reducers.contract import UNUSED


def fetch(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def assert_is_layout(layout, index, num_nodes):
    nodes, inverse, degrees = np.unique(index, return_inverse=True, return_counts=True)
    order, unused = np.argsort(degrees, kind="stable"), min(num_nodes, len(index)) - len(nodes)
    assert fetch(layout.nodes).tolist() == nodes[order].tolist() + [UNUSED] * unused
    assert np.diff(fetch(layout.starts), prepend=0).tolist() == [0, *degrees[order], *[0] * unused]
    assert np.array_equal(fetch(layout.edges), np.lexsort((index, degrees[inverse])))
    assert {array.itemsize for array in layout} == {4 if num_nodes < 2**31 else 8}


def check_index(device, index, num_nodes):
    target, ids = CudaTarget(device), np.arange(len(index), dtype=index.dtype)[::-1]
    layout = target.lay_out(device.adopt(index), num_nodes)
    assert_is_layout(layout, index, num_nodes)
    assert np.array_equal(fetch(target.receivers(layout)), index)
    in_order = target.in_slot_order(device.adopt(ids), layout, len(ids))
    assert np.array_equal(fetch(in_order), ids[fetch(layout.edges)])


def check_offsets(device, index, num_nodes):
    ptr = np.searchsorted(np.sort(index), np.arange(num_nodes + 1)).astype(index.dtype)
    layout = CudaTarget(device).lay_out_offsets(device.adopt(ptr), len(index))
    assert_is_layout(layout, np.sort(index), num_nodes)
