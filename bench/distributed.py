"""The whole command on Parquet under a memory budget, beside DuckDB doing the same job."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import bucketing

from .measuring import equal_to
from .workloads import node_count

BUDGET = "2GB"
BATCH = 1_000_000

# It orders the edge ids and finds no zero bucket, so it does a little less than we do.
DUCKDB = """
import sys, duckdb
source, out, scratch = sys.argv[1:]
config = {"memory_limit": "2GB", "temp_directory": scratch, "preserve_insertion_order": False}
db = duckdb.connect(config=config)
db.execute("set enable_progress_bar = false")
edges = db.read_parquet(source, file_row_number=True)
db.sql(
    "select file_row_number as edge from edges "
    "join (select dst, count(*) as degree from edges group by dst) using (dst) "
    "order by degree, dst, edge"
).write_parquet(out)
"""


def write_edges(path, edges):
    random, nodes = np.random.default_rng(0), node_count(edges)
    ids = random.permutation(nodes)
    with pq.ParquetWriter(path, pa.schema({"src": pa.int64(), "dst": pa.int64()})) as writer:
        for _ in range(edges // BATCH):
            dst = ids[(nodes * random.random(BATCH) ** 3).astype(int)]
            writer.write_table(pa.table({"src": random.integers(nodes, size=BATCH), "dst": dst}))


def measure(*arguments):
    """Seconds, and the peak of the resident memory of all processes together, in MB."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(
                peak, sum(each.memory_info().rss for each in [process, *process.children(True)])
            )
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{arguments[:2]} failed")
    return time.perf_counter() - started, peak // 10**6


def run(options):
    for edges in (20_000_000, 200_000_000):
        if not options.wants("parquet", edges):
            continue
        with tempfile.TemporaryDirectory() as folder:
            source, ours, theirs = (
                Path(folder, name) for name in ("edges.parquet", "ours", "theirs.parquet")
            )
            write_edges(source, edges)
            seconds, peak = measure(
                "-m", "bucketing", "schedule", source, "--out", ours, "--memory", BUDGET
            )
            their_seconds, their_peak = measure(
                "-c", DUCKDB, source, theirs, Path(folder, "scratch")
            )
            equal_to([pq.read_table(theirs)["edge"].to_numpy()])(
                [bucketing.load_schedule(ours).mids[:]]
            )
            yield {
                "edges": edges,
                "ours, s": seconds,
                "ns an edge": 1e9 * seconds / edges,
                "peak MB": peak,
                "DuckDB, s": their_seconds,
                "its peak MB": their_peak,
                "DuckDB / ours": their_seconds / seconds,
            }
