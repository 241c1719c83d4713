"""Write delimited text."""

from typing import IO

import pyarrow.compute as pc
import pyarrow.csv

from ...graph import Graph
from ..declarations import COMMENT_START
from ..edge_table import edge_table, name_texts
from ..write_options import WriteOptions

# A spreadsheet would run such a name as a formula, quoted or not.
FORMULA = r"^=|^[-+@].*[(|!]"


def write_text(graph: Graph, file: IO[bytes], options: WriteOptions) -> None:
    delimiter = "," if options.suffix == ".csv" else "\t"
    if graph.edge_features is not None and graph.edge_features.size:
        raise ValueError(
            "text cannot hold edge features: write Parquet, or leave them out with "
            "`drop='features'`"
        )
    table, declared = edge_table(graph, "text")
    if declared.text_ids:
        names = name_texts(graph)
        faults = {FORMULA: "would run as a formula in a spreadsheet: write Parquet"}
        if delimiter == "\t":
            faults[r'^[#%]|[\t"]'] = "needs quotes, which only commas allow: write .csv or Parquet"
        for pattern, fault in faults.items():
            if unsafe := names.filter(pc.match_substring_regex(names, pattern))[:1].to_pylist():
                raise ValueError(f"the name {unsafe[0]!r} {fault}, or use `drop='names'`")
    if text := declared.to_json():
        file.write(f"{COMMENT_START}{text}\n".encode())
    file.write(f"source{delimiter}target\n".encode())
    quoting = "needed" if delimiter == "," else "none"
    csv_options = pyarrow.csv.WriteOptions(
        include_header=False, batch_size=1 << 16, delimiter=delimiter, quoting_style=quoting
    )
    pyarrow.csv.write_csv(table, file, csv_options)
