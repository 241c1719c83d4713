"""Write delimited text."""

from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...graph import Graph
from ...graph.edge_list import Rows
from ...tables.arrow import from_numpy
from ..declarations import COMMENT_START
from ..edge_table import edge_table, name_texts
from ..write_options import WriteOptions

# A spreadsheet would run such a name as a formula, quoted or not.
FORMULA = r"^=|^[-+@].*[(|!]"


def write_text(graph: Graph, file: IO[bytes], options: WriteOptions) -> None:
    delimiter = "," if options.suffix == ".csv" else "\t"
    table, declared = edge_table(graph, "text")
    if graph.edge_features is not None and graph.edge_features.size:
        for at, column in enumerate(_feature_columns(graph.edge_features)):
            table = table.append_column(f"feature_{at}", from_numpy(column))
        declared.features = table.num_columns - 2
    if declared.text_ids:
        sides = (side for side in (graph.names, graph.src_names) if side is not None)
        names = pa.chunked_array(map(name_texts, sides))
        faults = {FORMULA: "would run as a formula in a spreadsheet: write Parquet"}
        if delimiter == "\t":
            faults[r'^[#%]|[\t"]'] = "needs quotes, which only commas allow: write .csv or Parquet"
        for pattern, fault in faults.items():
            if unsafe := names.filter(pc.match_substring_regex(names, pattern))[:1].to_pylist():
                raise ValueError(f"the name {unsafe[0]!r} {fault}, or use `drop='names'`")
    if text := declared.to_json():
        file.write(f"{COMMENT_START}{text}\n".encode())
    file.write(f"{delimiter.join(table.column_names)}\n".encode())
    quoting = "needed" if delimiter == "," else "none"
    csv_options = pyarrow.csv.WriteOptions(
        include_header=False, batch_size=1 << 16, delimiter=delimiter, quoting_style=quoting
    )
    pyarrow.csv.write_csv(table, file, csv_options)


def _feature_columns(features: Rows) -> Rows:
    """`(columns, edges)` in one of the two types that reading gives, so that no value changes."""
    dtype = np.float64 if features.dtype.kind == "f" else np.int64
    if features.ndim > 2 or not np.can_cast(features.dtype, dtype):
        raise ValueError(
            "text holds only columns of numbers as edge features: write Parquet, or leave them "
            "out with `drop='features'`"
        )
    return features.reshape(len(features), -1).T.astype(dtype)
