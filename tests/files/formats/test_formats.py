"""Matrix Market, Parquet, Arrow, `.npy` and `.npz`."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from bucketing import read_graph

from ...reference import edges_of

EDGES = [(0, 1), (0, 3), (2, 1)]
TABLE = pa.table({"weight": [1.0, 2.0, 3.0], "dst": [1, 3, 1], "src": [0, 0, 2]})
MATRIX = scipy.sparse.csr_array(([1, 1, 1], tuple(zip(*EDGES, strict=True))), (3, 5))
BANNER = "%%MatrixMarket matrix coordinate pattern"


def write_arrow(open_writer):
    def write(file):
        with open_writer(file, TABLE.schema) as writer:
            writer.write_table(TABLE)

    return write


WRITERS = {
    "Matrix Market": lambda file: file.write(
        f"{BANNER} general\n% c\n3 5 3\n1 2\n1 4\n3 2\n".encode()
    ),
    "Parquet": lambda file: pq.write_table(TABLE, file),
    "pandas Parquet": lambda file: pd.DataFrame(EDGES, [5, 1, 9], ["a", "b"]).to_parquet(file),
    "Arrow file": write_arrow(pa.ipc.new_file),
    "Arrow stream": write_arrow(pa.ipc.new_stream),
    "rows": lambda file: np.save(file, np.array(EDGES, np.uint64)),
    "columns": lambda file: np.save(file, np.array(EDGES, ">i2").T),
    "floats": lambda file: np.save(file, np.array(EDGES, float)),
    "sparse": lambda file: scipy.sparse.save_npz(file, MATRIX),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "no-telling-suffix.gz"


def save(path, write):
    with path.open("wb") as file:
        write(file)
    return path


@pytest.mark.parametrize("name", WRITERS)
def test_formats_are_known_by_content(name, path):
    data = save(path, WRITERS[name]).read_bytes()
    assert edges_of(read_graph(path)) == EDGES
    path.write_bytes(gzip.compress(data))
    assert edges_of(read_graph(path)) == EDGES
    path.write_bytes(data[: len(data) - 20 if name == "Arrow stream" else -5])
    with pytest.raises(ValueError, match=r"no-telling-suffix.gz: .*truncated"):
        read_graph(path)


@pytest.mark.parametrize("name", ["Matrix Market", "sparse"])
def test_a_rectangular_matrix_is_two_mode(name, path):
    graph = read_graph(save(path, WRITERS[name]))
    assert (graph.src_nodes.tolist(), graph.nodes.tolist()) == ([0, 1, 2], [0, 1, 2, 3, 4])


def test_a_symmetric_matrix_is_expanded_once(path):
    path.write_text(f"{BANNER} symmetric\n3 3 2\n2 1\n3 3\n")
    for undirected in (False, True):
        assert sorted(edges_of(read_graph(path, undirected=undirected))) == [(0, 1), (1, 0), (2, 2)]


def test_text_columns_stay_text(path):
    pq.write_table(pa.table({"from": ["7", "x"], "to": ["x", "7"]}), path)
    assert edges_of(read_graph(path)) == [("7", "x"), ("x", "7")]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: np.save(file, np.array([[Trap()] * 2] * 3)), "pickled"),
        (
            lambda file: np.savez(file, format=np.array(Trap())),
            "no sparse matrix and no array of edges",
        ),
        (lambda file: np.save(file, [[0, 1], [2, 3]]), "each row or in each column"),
        (lambda file: np.save(file, np.ones((4, 3), int)), "`source` and `target`"),
        (lambda file: np.save(file, np.arange(4)), r"got int64 in \(4,\)"),
        (lambda file: np.save(file, np.float32([[2**24, 1]])), "float32 holds exactly"),
        (lambda file: np.save(file, np.uint64([[2**63, 1]])), "beyond int64"),
        (lambda file: file.write(f"{BANNER} general\n2 2 1\n3 1\n".encode()), "Line 3"),
        (
            lambda file: np.savez(
                file, format="csr", shape=(2, 2), data=[1], indices=[0], indptr=[0, 10**9, 1]
            ),
            "damaged",
        ),
    ],
)
def test_faults_are_named(write, message, path):
    with pytest.raises(ValueError, match=message):
        read_graph(save(path, write))
