"""Reading text: edge lists beside PyArrow and pandas, other layouts beside NetworkX and NumPy."""

import gzip
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import bucketing
from tests import dgl_oracle

from .measuring import equal_to, median_ms
from .workloads import Workload

BATCH = 1_000_000


class Form(NamedTuple):
    row: str = "{}\t{}\n"
    pandas: tuple = (("sep", "\t"),)
    """The options with which pandas' default engine reads it."""
    is_clean: bool = False
    has_names: bool = False
    between: bytes = b""
    """After every thousandth row."""
    suffix: str = ".txt"


COMMAS, BLANKS = (("sep", ","),), (("sep", r"\s+"),)
FORMS = {
    "tabs": Form(is_clean=True),
    "text ids": Form("user{}\tuser{}\n", is_clean=True, has_names=True),
    "one space": Form("{} {}\n", (("sep", " "),)),
    "comma and space, CRLF": Form("{}, {}\r\n", COMMAS),
    "runs of spaces": Form("  {}    {} \n", BLANKS),
    "comments and empty rows": Form(
        pandas=(("sep", "\t"), ("comment", "#")), between=b"# more\n\n"
    ),
    "KONECT, four columns": Form("{} {} 1 1082008561\n", (("sep", " "),)),
    "semicolons and dates": Form("{};{};2020-01-05\n", (("sep", ";"),)),
    "NetworkX attributes": Form("{} {} {{'weight': 2}}\n", (("sep", " "),)),
    "quoted integers": Form('"{}","{}"\n', COMMAS),
    "quoted names": Form('"Doe, {}","Doe, {}"\n', COMMAS, has_names=True),
    "whole floats": Form("{}.0,{}.0\n", COMMAS),
    "gzip": Form(suffix=".txt.gz"),
}

PEAK_MEMORY = """
import json, re, sys, bucketing, bucketing.files.text.reader
def status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
from bucketing_kernels.text.strings import StringTable, np
StringTable().add(np.frombuffer(np.arange(2).tobytes(), int), np.ones(1, np.uint8))  # Loads Numba.
before = status("VmRSS")
graph = bucketing.read_graph(sys.argv[1], **json.loads(sys.argv[2]))
print((status("VmHWM") - before) / (graph.src.nbytes + graph.dst.nbytes))
"""


def write(path, form, src, dst):
    before, middle, after = form.row.format("\0", "\0").split("\0")
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
        step = 1000 if form.between else BATCH
        for start in range(0, len(src), step):
            ends = [pa.array(ids[start : start + step]).cast(pa.string()) for ids in (src, dst)]
            rows = pc.binary_join_element_wise(before, ends[0], middle, ends[1], after, "")
            file.write(rows.buffers()[2][: pc.sum(pc.binary_length(rows)).as_py()])
            file.write(form.between)


def bare_arrow(path, has_names):
    names = pyarrow.csv.ReadOptions(column_names=["src", "dst"])
    table = pyarrow.csv.read_csv(path, names, pyarrow.csv.ParseOptions(delimiter="\t"))
    if has_names:
        return pc.dictionary_encode(pa.chunked_array(table["src"].chunks + table["dst"].chunks))
    return table


def with_pandas(path, form):
    return pd.read_csv(path, header=None, usecols=[0, 1], **dict(form.pandas))


def with_pandas_numbered(path, form):
    frame = with_pandas(path, form)
    return pd.factorize(pd.concat([frame[0], frame[1]]))


def file_to_schedule(path):
    graph = bucketing.read_graph(path)
    return bucketing.degree_bucketing(None, graph.dst, graph.nodes)


def pandas_and_dgl(path, form):
    dst = with_pandas(path, form)[1].to_numpy()
    return dgl_oracle.degree_bucketing(np.arange(len(dst)), dst, np.arange(dst.max() + 1))()


def compare(label, form, path, src, dst):
    write(path, form, src, dst)
    expected = (src, dst)
    if form.has_names:
        expected = pd.factorize(np.column_stack(expected).ravel())[0].reshape(-1, 2).T
    check = equal_to(expected, lambda graph: (graph.src, graph.dst))
    bucketing.read_graph(path)  # Compiles.
    ours = median_ms(partial(bucketing.read_graph, path), check, seconds=1)
    arrow = (
        median_ms(partial(bare_arrow, path, form.has_names), seconds=1) if form.is_clean else None
    )
    pandas = median_ms(partial(with_pandas, path, form))
    # pandas leaves names as text, while we number them.
    numbered = partial(with_pandas_numbered, path, form)
    speedup = None
    if label == "tabs" and len(src) <= 10**7:
        file_to_schedule(path)
        speedup = median_ms(partial(pandas_and_dgl, path, form))
        speedup /= median_ms(partial(file_to_schedule, path))
    return {
        "form": label,
        "edges": len(src),
        "ours": ours,
        "PyArrow": arrow,
        "pandas": pandas,
        "pandas + factorize": median_ms(numbered) if form.has_names else None,
        "ours / PyArrow": arrow and ours / arrow,
        "pandas / ours": pandas / ours,
        "to schedule: (pandas + DGL) / ours": speedup,
        "peak / id arrays": peak_over_ids(path),
    }


def peak_over_ids(path, **options):
    """The memory that reading takes in a process of its own, over that of the two id arrays."""
    command = [sys.executable, "-c", PEAK_MEMORY, path, json.dumps(options)]
    return float(subprocess.check_output(command))


def run(options):
    dgl_oracle.import_dgl()
    with tempfile.TemporaryDirectory() as folder:
        for edges, labels in ((10**7, FORMS), (10**8, ["tabs"])):
            if labels := [label for label in labels if options.wants(label, edges)]:
                dst, src, _ = Workload("power law", edges, job="group").arguments()
            for label in labels:
                form = FORMS[label]
                yield compare(label, form, Path(folder, "edges" + form.suffix), src, dst)


def write_rows(path, rows, delimiter=" ", first_line=""):
    with path.open("w") as file:
        file.write(first_line)
        for row in rows:
            file.write(delimiter.join(map(str, row)) + "\n")


def neighbour_lists(src, dst, nodes):
    """`src` ascends."""
    starts, ids = np.searchsorted(src, np.arange(nodes + 1)).tolist(), dst.tolist()
    return (ids[starts[node] : starts[node + 1]] for node in range(nodes))


def power_law_by_source(edges):
    dst, src, _ = Workload("power law", edges, job="group").arguments()
    order = src.argsort(kind="stable")
    return src[order], dst[order]


def adjacency_list(path, edges):
    src, dst = power_law_by_source(edges)
    lists = neighbour_lists(src, dst, src[-1] + 1)
    write_rows(path, ([node, *others] for node, others in enumerate(lists)))
    read = partial(nx.read_adjlist, path, create_using=nx.DiGraph, nodetype=int)
    return {"format": "adjacency"}, (src, dst), "networkx.read_adjlist", read


def dense_matrix(path, edges, density, values):
    side, random = round((edges / density) ** 0.5), np.random.default_rng(0)
    is_edge = random.random((side, side), np.float32) < density
    cells = np.array(["0", *values], object)
    rows = (cells[row * random.integers(1, len(cells), side)] for row in is_edge)
    write_rows(path, rows, ",")
    # Integers are its fastest, and it does not have to find the edges.
    dtype = np.int8 if values == ["1"] else np.float64
    read = partial(np.loadtxt, path, dtype, delimiter=",")
    return {"format": "matrix"}, np.nonzero(is_edge), "numpy.loadtxt", read


def edge_index(path, edges):
    ends = power_law_by_source(edges)
    write_rows(path, (ids.tolist() for ids in ends))
    return {"format": "edge-index"}, ends, "numpy.loadtxt", partial(np.loadtxt, path, np.int64)


def metis(path, edges):
    src, dst = power_law_by_source(edges // 2)
    both = bucketing.Graph(src[src != dst], dst[src != dst]).undirected()
    order, nodes = both.src.argsort(kind="stable"), int(both.src.max()) + 1
    src, dst = both.src[order], both.dst[order] + 1
    write_rows(path, neighbour_lists(src, dst, nodes), first_line=f"{nodes} {len(src) // 2}\n")
    return {"format": "metis"}, (src + 1, dst), None, None


def dimacs(path, edges):
    src, dst = (ids + 1 for ids in power_law_by_source(edges))
    rows = (("a", u, v, u % 999) for u, v in zip(src.tolist(), dst.tolist(), strict=True))
    write_rows(path, rows, first_line=f"p sp {max(src.max(), dst.max())} {edges}\n")
    options = pyarrow.csv.ReadOptions(skip_rows=1, autogenerate_column_names=True)
    columns = pyarrow.csv.ConvertOptions(include_columns=["f1", "f2"])
    read = partial(
        pyarrow.csv.read_csv, path, options, pyarrow.csv.ParseOptions(delimiter=" "), columns
    )
    return {}, (src, dst), "pyarrow.csv.read_csv", read


WEIGHTS = [f"{value / 1000:.3f}" for value in range(1, 1000)]
LAYOUTS = {
    "adjacency list": adjacency_list,
    "0/1 matrix, 10% full": partial(dense_matrix, density=0.1, values=["1"]),
    "0/1 matrix, 50% full": partial(dense_matrix, density=0.5, values=["1"]),
    "weighted matrix, 10% full": partial(dense_matrix, density=0.1, values=WEIGHTS),
    "weighted matrix, full": partial(dense_matrix, density=1, values=WEIGHTS),
    "edge index": edge_index,
    "METIS": metis,
    "DIMACS": dimacs,
}


def layouts(options, edges=10**7):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.txt")
        for label, make in LAYOUTS.items():
            if options.wants(label, edges):
                keywords, expected, peer, read_with_peer = make(path, edges)
                check = equal_to(expected, lambda graph: (graph.src, graph.dst))
                ours = median_ms(partial(bucketing.read_graph, path, **keywords), check, seconds=1)
                theirs = read_with_peer and median_ms(read_with_peer)
                yield {
                    "layout": label,
                    "edges": len(expected[0]),
                    "MB": path.stat().st_size / 1e6,
                    "ours": ours,
                    "peer": peer,
                    "peer's time": theirs,
                    "peer / ours": theirs and theirs / ours,
                    "peak / id arrays": peak_over_ids(path, **keywords),
                }
