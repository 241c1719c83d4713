"""Reading text files, beside a bare PyArrow read and pandas."""

import gzip
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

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
import re, sys, bucketing, bucketing.files.text.reader
def status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
from bucketing_kernels.text.strings import StringTable, np
StringTable().add(np.frombuffer(np.arange(2).tobytes(), int), np.ones(1, np.uint8))  # Loads Numba.
before = status("VmRSS")
graph = bucketing.read_graph(sys.argv[1])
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
        "peak / id arrays": float(
            subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, path])
        ),
    }


def run(options):
    dgl_oracle.import_dgl()
    with tempfile.TemporaryDirectory() as folder:
        for edges, labels in ((10**7, FORMS), (10**8, ["tabs"])):
            if labels := [label for label in labels if options.wants(label, edges)]:
                dst, src, _ = Workload("power law", edges, job="group").arguments()
            for label in labels:
                form = FORMS[label]
                yield compare(label, form, Path(folder, "edges" + form.suffix), src, dst)
