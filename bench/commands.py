"""Every command as a whole process, on each kind of input, at three sizes."""

import contextlib
import gzip
import shutil
import tempfile
from pathlib import Path

import numpy as np

import bucketing

from .startup import python_ms
from .workloads import Workload

SIZES = (1_000, 1_000_000, 10_000_000)
WIDTHS = {"edge_width": 0, "node_width": 0}
COMMANDS = {
    "schedule a.tsv": SIZES,
    "schedule a.tsv --out b.npz --json": SIZES,
    "schedule a.tsv --plot b.png": SIZES,
    "schedule a.tsv.gz": SIZES,
    "schedule names.csv": SIZES,
    "schedule a.parquet": SIZES,
    "schedule a.npy": SIZES,
    "schedule a.graph --edge-width 0 --node-width 0": SIZES,
    "schedule a.tsv --memory 2GB --out b": SIZES,
    "schedule a.py": SIZES[:2],
    "group a.tsv": SIZES,
    "convert a.tsv b.parquet": SIZES,
    "convert a.parquet b.csv": SIZES,
    "levels a.tsv": SIZES,
    "dot a.tsv": SIZES[:2],
    "demo --edges {}": SIZES,
    "--help": SIZES[:1],
}


def write_inputs(edges):
    ends = Workload("uniform", edges, "group").arguments()[:2]
    acyclic = bucketing.Graph(np.minimum(*ends), np.maximum(*ends) + 1)
    for name in ("a.tsv", "a.parquet", "a.graph"):
        bucketing.write_graph(acyclic, name, **WIDTHS)
    with open("a.tsv", "rb") as plain, gzip.open("a.tsv.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    names = [f"user{node}" for node in range(acyclic.nodes[-1] + 1)]
    bucketing.write_graph(acyclic.replace(names=names), "names.csv", drop="nodes")
    np.save("a.npy", [acyclic.src, acyclic.dst])
    Path("a.py").write_text("y = f(x) + 1\n" * (edges // 11))


def run(options):
    rows = {
        command: {"bucketing": command.format("N")} | {f"{edges:,} edges": None for edges in SIZES}
        for command in COMMANDS
        if options.wants(command, 0)
    }
    for edges in SIZES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_inputs(edges)
            for command, row in rows.items():
                if edges in COMMANDS[command]:
                    arguments = command.format(edges).split()
                    row[f"{edges:,} edges"] = python_ms("-m", "bucketing", *arguments, seconds=0)
    return rows.values()
