"""The contract, with one body for all backends."""

import numpy as np
import pytest

from bucketing import degree_bucketing, group_edge_by_node_degree

from . import cases, dgl_oracle
from .processes import run_code
from .reference import as_lists


def test_worked_examples(backend):
    keys, ids = [3, 1, 3, 7, 3], [10, 11, 12, 13, 14]
    buckets = degree_bucketing(ids, keys, [0, 1, 3, 0, 9], backend=backend)
    assert dict(zip(buckets._fields, as_lists(buckets), strict=True)) == {
        "degrees": [1, 3, 0],
        "nids": [1, 7, 3, 0, 9],
        "nid_section": [2, 1, 2],
        "mids": [11, 13, 10, 12, 14],
        "mid_section": [2, 3],
    }
    groups = group_edge_by_node_degree(keys, [20, 21, 22, 23, 24], ids, backend=backend)
    assert dict(zip(groups._fields, as_lists(groups), strict=True)) == {
        "degrees": [1, 3],
        "new_uids": [1, 7, 3, 3, 3],
        "new_vids": [21, 23, 20, 22, 24],
        "new_eids": [11, 13, 10, 12, 14],
        "sections": [2, 3],
    }


def test_a_mailbox_is_in_edge_order(backend):
    buckets = degree_bucketing(None, [1, 1, 0, 0, 1, 2, 2, 0, 3, 3], backend=backend)
    assert buckets.nids.tolist() == [2, 3, 0, 1]
    assert buckets.mids.tolist() == [5, 6, 8, 9, 2, 3, 7, 0, 1, 4]


def test_control_flow_graph(backend):
    buckets = degree_bucketing(None, [1, 2, 3, 4, 6, 6, 7, 7, 8], range(9), backend=backend)
    assert as_lists(buckets)[:3] == [[1, 2, 0], [1, 2, 3, 4, 8, 6, 7, 0, 5], [5, 2, 2]]


def test_empty_input(backend):
    assert as_lists(degree_bucketing([], [], [], backend=backend)) == [[]] * 5
    assert as_lists(group_edge_by_node_degree([], [], backend=backend)) == [[]] * 5
    only_listed = degree_bucketing(None, [], [4, 2, 4], backend=backend)
    assert as_lists(only_listed) == [[0], [2, 4], [2], [], []]


def test_no_zero_bucket_when_every_listed_node_has_messages(backend):
    assert degree_bucketing(None, [5, 6, 5], [5, 5], backend=backend).degrees.tolist() == [1, 2]


@pytest.mark.parametrize("shape", cases.SHAPES)
def test_agrees_with_plain_python(backend, shape, random):
    for edges in (0, 1, 2, *random.integers(3, 200, 2), *random.integers(200, 1500, 2)):
        cases.check_both_functions(backend, cases.SHAPES[shape](random, int(edges)), random)


@pytest.mark.parametrize("step", [1, 2**40])
def test_many_listed_nodes_and_few_messages(backend, step, random):
    listed = random.permutation(2000) * step
    cases.check(backend, "degree_bucketing", None, listed[[5, 9, 5]], listed)


def test_mixed_widths_give_int64(backend, random):
    keys = cases.SHAPES["int32"](random, 500) - 40
    cases.check(backend, "degree_bucketing", np.arange(500) << 35, keys, None)
    cases.check(backend, "degree_bucketing", -keys, keys, np.array([2**40, -3, 1]))
    cases.check(backend, "group_edge_by_node_degree", keys.astype(np.int64), keys, None)


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("shape", ["power law", "int32", "one hub", "scattered", "negative"])
def test_agrees_with_dgl(backend, shape, random):
    keys = cases.SHAPES[shape](random, 1200)
    ids, listed = random.permutation(len(keys)).astype(keys.dtype), cases.listed_nodes(random, keys)
    theirs = dgl_oracle.sorted_buckets(dgl_oracle.degree_bucketing(ids, keys, listed)())
    assert as_lists(degree_bucketing(ids, keys, listed, backend=backend)) == as_lists(theirs)
    others = keys[::-1].copy()
    theirs = dgl_oracle.sorted_groups(dgl_oracle.group_edge_by_node_degree(keys, others, ids)())
    ours = group_edge_by_node_degree(keys, others, ids, backend=backend)
    assert as_lists(ours) == as_lists(theirs)


def test_both_functions_inside_torch_compile():
    pytest.importorskip("torch")
    code = """
        import torch, bucketing
        def both(keys):
            groups = bucketing.group_edge_by_node_degree(keys + 1, keys)
            return bucketing.degree_bucketing(None, keys + 1).mids + 10 * groups.new_uids
        print(torch.compile(both, backend="eager")(torch.tensor([4, 2, 4])).tolist())
    """
    assert run_code(code) == "[31, 50, 52]"
