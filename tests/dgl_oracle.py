"""DGL's own C++ scheduler, as an oracle and as a peer."""

import functools
import os
import sys
import types

import numpy as np


@functools.cache
def import_dgl():
    os.environ["DGLBACKEND"] = "pytorch"
    sys.modules["dgl.graphbolt"] = types.ModuleType("dgl.graphbolt")  # Built for another torch.
    import dgl

    return dgl


def _prepare(name, arrays):
    """A call without arguments, so that converting them is not timed."""
    import torch

    dgl = import_dgl()
    function = dgl._ffi.function.get_global_func(f"_deprecate.runtime.degree_bucketing.{name}")
    arguments = [dgl.backend.to_dgl_nd(torch.tensor(array)) for array in arrays]
    return lambda: function(*arguments)


def degree_bucketing(msg_ids, vids, recv_ids):
    return _prepare("_CAPI_DGLDegreeBucketing", (msg_ids, vids, recv_ids))


def group_edge_by_node_degree(uids, vids, eids):
    return _prepare("_CAPI_DGLGroupEdgeByNodeDegree", (uids, vids, eids))


def _order(degrees, nodes):
    """Stable, so the order of each node's messages stays DGL's."""
    return np.lexsort((nodes, degrees, degrees == 0))


def sorted_buckets(result):
    """DGL's result, with buckets and nodes in our order rather than a hash table's."""
    degrees, nids, nid_section, mids, mid_section = (result(i).asnumpy() for i in range(5))
    node_degrees = np.repeat(degrees, nid_section)
    nodes, buckets = _order(node_degrees, nids), _order(degrees, degrees)
    starts, lengths = np.cumsum(node_degrees) - node_degrees, node_degrees[nodes]
    messages = np.repeat(starts[nodes] - (np.cumsum(lengths) - lengths), lengths)
    messages += np.arange(len(mids))
    sections = mid_section[buckets[: len(mid_section)]]
    return degrees[buckets], nids[nodes], nid_section[buckets], mids[messages], sections


def sorted_groups(result):
    degrees, uids, vids, eids, sections = (result(i).asnumpy() for i in range(5))
    edges, buckets = _order(np.repeat(degrees, sections), uids), np.argsort(degrees)
    return degrees[buckets], uids[edges], vids[edges], eids[edges], sections[buckets]
