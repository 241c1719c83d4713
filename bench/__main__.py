import argparse
import importlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from . import tables
from .measuring import machine, print_table

SUITES = {
    "cpu": "cpu.run",
    "building": "cpu.building",
    "reading": "reading.run",
    "layouts": "reading.layouts",
    "startup": "startup.run",
    "commands": "commands.run",
    "reducing": "reducing.run",
    "aggregating": "aggregating.run",
    "shapes": "aggregating.shapes",
    "messages": "messages.run",
    "first-calls": "first_calls.run",
    "interfaces": "interfaces.run",
    "layers": "layers.run",
    "compiled-layers": "layers.run_compiled",
    "models": "models.run",
    "break-even": "break_even.run",
    "computation": "computation.run",
    "distributed": "distributed.run",
    "scaling": "scaling.run",
    "lstm-memory": "reducing.lstm_memory",
    "threads": "thread_scaling.run",
    "cuda-kernels": "cuda_counts.kernels",
    "cuda-counts": "cuda_counts.reducers",
    "cuda-host": "cuda_host.run",
    "gpu": "gpu.run",
    "gpu-reducing": "reducing.run_on_gpu",
    "gpu-aggregating": "aggregating.run_on_gpu",
    "gpu-shapes": "aggregating.shapes_on_gpu",
    "gpu-messages": "messages.run_on_gpu",
    "gpu-layers": "layers.run_on_gpu",
    "gpu-break-even": "break_even.run_on_gpu",
    "gpu-sweep": "gpu.sweep",
}


@dataclass
class Options:
    only: str
    min_edges: float
    max_edges: float

    def wants(self, label, edges):
        return self.min_edges <= edges <= self.max_edges and re.search(self.only, label)


def saved(rows, about, path):
    """Each row is in the file before the next is measured, so a timeout loses none."""
    report = {"machine": about, "rows": []}
    for row in rows:
        report["rows"].append(row)
        path.write_text(json.dumps(report, indent=1))
        yield row


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description="Times are in ms.")
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--only", default="", help="a regular expression for the workloads")
    parser.add_argument("--min-edges", type=float, default=0)
    parser.add_argument("--max-edges", type=float, default=1e9)
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for the JSON files")
    parser.add_argument("--chart", type=Path, help="draw the layers suite in this file")
    parser.add_argument("--tables", type=Path, help="write all results in --out to this page")
    arguments = parser.parse_args()
    options = Options(arguments.only, arguments.min_edges, arguments.max_edges)
    arguments.out.mkdir(parents=True, exist_ok=True)
    print(about := machine())
    for suite in arguments.suites:
        module, function = SUITES[suite].split(".")
        measure = getattr(importlib.import_module(f"bench.{module}"), function)
        rows = print_table(saved(measure(options), about, arguments.out / f"{suite}.json"))
        if suite == "layers" and arguments.chart:
            from .chart import draw

            draw(rows, about, arguments.chart)
    if arguments.tables:
        tables.write(arguments.out, arguments.tables)


if __name__ == "__main__":
    main()
