"""The whole command on a small file, beside a script that reads it with pandas."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from .measuring import median_ms
from .workloads import Workload

SCRIPT = "import sys, pandas; pandas.read_csv(sys.argv[1], header=None)"


def python_ms(*arguments, seconds=2):
    call = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
    call()  # Compiles.
    return median_ms(call, seconds=seconds)


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edges.csv")
        for label, field in (("integer ids", "%d"), ("text ids", "user%d")):
            for edges in (1_000, 100_000):
                ends = Workload("power law", edges, job="group").arguments()[:2]
                np.savetxt(path, np.column_stack(ends), field, ",")
                ours, pandas = (
                    python_ms("-m", "bucketing", "schedule", path),
                    python_ms("-c", SCRIPT, path),
                )
                yield {
                    "file": label,
                    "edges": edges,
                    "bucketing schedule": ours,
                    "pandas script": pandas,
                    "pandas / ours": pandas / ours,
                }
