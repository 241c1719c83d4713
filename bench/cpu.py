"""Both functions on the CPU, beside DGL, the library recipes and a copy."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import torch

import bucketing
from bucketing_kernels.ordering import is_dense
from tests import dgl_oracle

from . import recipes
from .measuring import FUNCTIONS, equal_to, in_turns, median_ms, peak_bytes
from .workloads import SHAPES, Workload, node_count

REAL_GRAPHS = (
    "soc-Slashdot0902.txt.gz",
    "ogbl_ddi.edge.csv.gz",
    "out.opsahl-ucsocial.gz",
    "ca-GrQc.txt",
    "twitter-256497288.edges",
)


def workloads():
    for edges in (100, 10_000, 100_000, 10**6, 10**7, 10**8):
        is_varied = edges in (10_000, 10**6, 10**7)
        yield from (Workload(shape, edges) for shape in (SHAPES if is_varied else ["power law"]))
        base = Workload("power law", edges)
        yield base._replace(job="group")
        if is_varied or edges == 100:
            yield base._replace(dtype="int32")
            yield base._replace(library="torch")
            yield base._replace(listed=node_count(edges))
        if is_varied:
            yield base._replace(shuffled_ids=True)
            yield base._replace(job="group", dtype="int32", library="torch")
    yield Workload("power law", 10_000, listed=10**7)


def run(options):
    for workload in workloads():
        if options.wants(workload.label, workload.edges):
            yield compare(workload.label, workload.job, workload.arguments(), workload.library)
    for name in REAL_GRAPHS if os.environ.get("BUCKETING_DATA") else ():
        graph = bucketing.read_graph(Path(os.environ["BUCKETING_DATA"], "edges", name))
        if options.wants(name, len(graph.dst)):
            ids = torch.arange(len(graph.dst)).numpy()
            yield compare(name, "schedule", (ids, graph.dst.copy(), None), "numpy")


def compare(label, job, arguments, library):
    function = FUNCTIONS[job]
    keys, columns, listed = recipes.split_arguments(job, arguments)
    tensors = [None if array is None else torch.from_numpy(array) for array in arguments]
    ours = partial(function, *(tensors if library == "torch" else arguments), backend="numba")
    expected = function(*arguments, backend="numpy")
    ours()  # Compiles.
    ours_ms = median_ms(ours, equal_to(expected), seconds=1)
    fallback_ms = median_ms(partial(function, *arguments, backend="numpy"))

    if job == "group":
        dgl, in_our_order = (
            dgl_oracle.group_edge_by_node_degree(*arguments),
            dgl_oracle.sorted_groups,
        )
    else:
        dgl = dgl_oracle.degree_bucketing(*columns, keys, keys[:0] if listed is None else listed)
        in_our_order = dgl_oracle.sorted_buckets
    dgl_ms = median_ms(dgl, equal_to(expected, in_our_order))
    # DGL's call returns a handle, and getting the five arrays from it matters on small graphs.
    fetching_ms = median_ms(lambda: list(map(dgl(), range(5)))) if len(keys) <= 100 else None
    dgl = None

    low = int(keys.min())
    dense = is_dense(int(keys.max()) - low + 1, len(keys))
    is_offset = dense and low > len(keys)

    def recipe_ms(recipe, keys, *rest):
        check = equal_to(recipes.ordered_columns(job, expected))
        return median_ms(lambda: recipe(keys - low if is_offset else keys, *rest, dense), check)

    recipes_ms = {
        "NumPy": recipe_ms(recipes.sort_recipe, keys, columns, listed),
        "SciPy": recipe_ms(recipes.scipy_recipe, keys, columns, listed),
        "torch": recipe_ms(recipes.torch_recipe, *recipes.split_arguments(job, tensors)),
    }
    copy_ms = median_ms(lambda: [array.copy() for array in arguments if array is not None])
    return {
        "workload": label,
        "edges": len(keys),
        "ours": ours_ms,
        "DGL": dgl_ms,
        "DGL, arrays fetched": fetching_ms,
        **recipes_ms,
        "copy": copy_ms,
        "ours / copy": ours_ms / copy_ms,
        "DGL / ours": dgl_ms / ours_ms,
        "best recipe / ours": min(recipes_ms.values()) / ours_ms,
        "fallback / NumPy": fallback_ms / recipes_ms["NumPy"],
        "bytes an edge": peak_bytes(ours) / len(keys),
    }


def building(options):
    """`Schedule` beside the function that it stands on."""
    for edges in (10_000, 100_000, 10**6, 10**7):
        index, nodes = Workload("power law", edges).arguments()[1], node_count(edges)
        ptr = np.concatenate([[0], np.bincount(index, minlength=nodes).cumsum()])
        for library, convert in (("NumPy", np.asarray), ("torch", torch.from_numpy)):
            if options.wants(library, edges):
                calls = {
                    "degree_bucketing": partial(bucketing.degree_bucketing, None, convert(index)),
                    "Schedule": partial(bucketing.Schedule, convert(index), nodes),
                    "from_ptr": partial(bucketing.Schedule.from_ptr, convert(ptr)),
                }
                times = in_turns(calls)
                ratio = {
                    "Schedule / degree_bucketing": times["Schedule"] / times["degree_bucketing"]
                }
                yield {"library": library, "edges": edges} | times | ratio
