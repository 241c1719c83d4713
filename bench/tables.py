"""docs/tables.md: every suite's latest rows, with what its columns mean."""

import json

from .measuring import table_lines

INTRODUCTION = """# All measurements

`make bench` writes this page. Times are in milliseconds unless a column says otherwise.
[Performance](performance.md) has the method and the headlines."""

NOTES = {
    "layers": """\
A whole layer, forward and backward, with 64 features in and out, from an unsorted `edge_index`.
A fused layer builds its schedule in every call. "PyG with CSR" is given a sparse matrix that
was built beforehand. The gain is over the faster of eager and compiled PyG, or over eager PyG on
the small graphs. Peak is the growth of a fresh process's resident memory in one step.""",
    "models": """\
A training step with Adam, on a real graph with edges in both directions and random features.
`bench/models.py` has the models: 128 hidden features, in two layers or, for DeeperGCN and GINE,
four. The minibatches are sampled beforehand, with 1,024 seeds and 15 and 10 neighbours.""",
    "compiled-layers": "The same layers under `torch.compile`, which never hands a call back.",
    "aggregating": """\
One reducer in torch, on a power-law graph, with the structure built beforehand on both sides.
"Both" is forward and backward. `embedding_bag` and `segment_reduce` always get sorted edges
with their weights in that order; we get those only where the row says so.""",
    "messages": """\
A sum with `message=` and `with_gather`, forward and backward, beside the same function on gathered
tensors and `index_add_`. The edge rows have a gradient where the message reads them.""",
    "first-calls": """\
The wait for compilers in a new process, at 200,000 edges: a training step's first time less its
second. The first row includes the scheduler. The next process finds the caches on disk filled.""",
    "shapes": "Forward and backward on awkward graphs and widths.",
    "interfaces": """\
R-MAT graphs with 48 features. Our time includes building the schedule, except on a DGL graph,
which keeps it.""",
    "cpu": """\
The two functions: the whole public call, with int64 ids and `msg_ids` given unless the row says
otherwise. `bench/workloads.py` has the graphs.

- **DGL** is its C++ scheduler, with arguments converted beforehand and results left in their
  handle.
- **NumPy**, **SciPy** and **torch** are the recipes of `bench/recipes.py`. They compute only
  the ordered columns, and are told whether the ids are dense.
- **copy** copies the inputs once. **fallback** is our NumPy backend.
- **bytes an edge** is the peak that `tracemalloc` sees, the result included.""",
    "building": "`Schedule(index, num_nodes)`, and `Schedule.from_ptr` on the same degrees.",
    "reducing": """\
Python functions on mailboxes, with 32 features. Our times include building the schedule.
`Schedule` uses `gather=`, while the two PyG columns first build the messages. For the LSTM,
`Schedule` and `BucketAggregation` use padded buckets, and `update_all` and DGL exact ones;
PyG's would not fit in memory beyond 10,000 edges.""",
    "lstm-memory": "At a million edges.",
    "reading": """\
`read_graph`, beside `pyarrow.csv.read_csv` and `pandas.read_csv` with the options that each
form needs. With names, PyArrow's time includes its dictionary encoding, while "pandas" leaves
them as text and "pandas + factorize" numbers them as we do. Peak is the growth of a fresh
process's resident memory, with libraries loaded. Numba is loaded here; in a process without it,
files below 100 MB go through Arrow, which takes up to six times as long but spares the 0.4 s of
loading.""",
    "layouts": """\
The other layouts of text, beside the library that users would read each with.""",
    "startup": "The whole process on a small file, beside a script that only reads it with pandas.",
    "commands": """\
The whole process on an acyclic graph with uniform ids, with kernels already cached. For `a.py`,
the edges are those of its syntax tree.""",
    "computation": "Levels start from the edge list on both sides.",
    "distributed": """\
The whole command `bucketing schedule --memory 2GB` on a power-law Parquet file, cluster start
included, once. DuckDB counts, joins, orders and writes Parquet under `memory_limit` 2GB. Peak
is the resident memory of all processes together. The files fit in the page cache.""",
    "scaling": """\
The other public functions at three sizes. Growth is from the second, which fits in the cache,
to the third, which does not; that alone gives up to about 30. Memory is what `tracemalloc`
sees, so it leaves Arrow and torch out.""",
}


def write(folder, path):
    sections = [INTRODUCTION]
    for suite, note in NOTES.items():
        if (results := folder / f"{suite}.json").exists():
            table = "\n".join(table_lines(json.loads(results.read_text())["rows"]))
            sections += [f"## {suite}", note, table]
    path.write_text("\n\n".join(sections) + "\n")
