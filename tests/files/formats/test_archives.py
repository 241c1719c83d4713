"""`.npz` and `.mat` archives, and the files that are named but not read."""

import io
import pickle
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

from bucketing import read_graph

from ...reference import edges_of
from .test_formats import Trap

EDGES = [(0, 1), (1, 3), (2, 1)]
PAIRS = np.array(EDGES)
MATRIX = scipy.sparse.csr_array(([0.5, 2, 3], tuple(PAIRS.T)), (5, 5))


def csr_parts(prefix, matrix):
    return {prefix + part: getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}


@pytest.fixture(params=["npz", "mat"])
def archive(request, tmp_path):
    def save(**arrays):
        path = tmp_path / f"a.{request.param}"
        if request.param == "mat":
            scipy.io.savemat(path, arrays, do_compression=True)
            return path
        for name in [name for name in arrays if scipy.sparse.issparse(arrays[name])]:
            arrays |= csr_parts(f"{name}_", arrays.pop(name))
        np.savez(path, **arrays)
        return path

    return save


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"edges": PAIRS, "node_labels": np.zeros(5, int)}, {}),
        ({"edge_index": PAIRS.T, "other": PAIRS[::-1]}, {}),
        ({"mine": PAIRS.astype(float), "features": np.ones((5, 2))}, {}),
        ({"adj": MATRIX, "attr": MATRIX[:, :2]}, {}),
        ({"network": MATRIX}, {}),
        ({"A": MATRIX.toarray()}, {"format": "matrix"}),
        ({"train": MATRIX, "test": MATRIX.T.tocsr()}, {"array": "train"}),
    ],
)
def test_the_graph_is_found_among_the_arrays(archive, arrays, options):
    assert sorted(edges_of(read_graph(archive(**arrays), **options))) == EDGES


def test_values_and_isolated_nodes(archive):
    graph = read_graph(archive(adj=MATRIX), features="values")
    values = dict(zip(edges_of(graph), graph.edge_features[:, 0], strict=True))
    assert (values, len(graph.nodes)) == ({(0, 1): 0.5, (1, 3): 2, (2, 1): 3}, 5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"train": PAIRS, "test": PAIRS}, "`array='train'`.*`array='test'`"),
        ({"A": MATRIX.toarray()}, "`format='matrix'`"),
    ],
)
def test_archives_with_several_readings(archive, arrays, message):
    with pytest.raises(ValueError, match=f"(?s){message}"):
        read_graph(archive(**arrays))


def test_ends_in_arrays_of_their_own_beside_a_pickle(tmp_path):
    arrays = {
        "dst": PAIRS[:, 1],
        "src": PAIRS[:, 0],
        "w": [7, 8, 9],
        "meta": np.array([Trap()] * 3),
    }
    np.savez(tmp_path / "a.npz", **arrays)
    graph = read_graph(tmp_path / "a.npz", features="w")
    assert (edges_of(graph), graph.edge_features.tolist()) == (EDGES, [[7], [8], [9]])


def test_a_suitesparse_problem(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"Problem": {"name": "x", "A": MATRIX}})
    assert sorted(edges_of(read_graph(tmp_path / "a.mat"))) == EDGES


def test_damage_that_crashes_scipy_is_an_error(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"edges": PAIRS.astype(float)})
    doubles = b"\x09\0\0\0\x30\0\0\0"  # The type and the size of the six ids.
    path.write_bytes(path.read_bytes().replace(doubles, b"\x00" + doubles[1:]))
    with pytest.raises(ValueError, match="MATLAB data is truncated or damaged"):
        read_graph(path)


def test_a_declared_size_is_checked(tmp_path):
    np.savez(tmp_path / "a.npz", **csr_parts("adj_", scipy.sparse.csr_array((1, 10**10))))
    with pytest.raises(ValueError, match="declares 10,000,000,000 nodes"):
        read_graph(tmp_path / "a.npz")


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, "1,2\n")
    return content.getvalue()


def torch_file(**options):
    content = io.BytesIO()
    torch.save({"edge_index": torch.tensor(PAIRS), "trap": Trap()}, content, **options)
    return content.getvalue()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: zipped("[Content_Types].xml", "xl/workbook.xml"),
            "workbook: save the sheet as CSV",
        ),
        (lambda: zipped("mimetype", "content.xml"), "workbook"),
        (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), "workbook"),
        (lambda: zipped("edges.csv", "nodes.csv"), "several files: unpack it"),
        (lambda: pickle.dumps(Trap()), "pickle.*numpy.save"),
        (lambda: pickle.dumps([Trap()], 0), "pickle.*numpy.save"),
        (torch_file, "PyTorch file.*numpy.save"),
        (lambda: torch_file(_use_new_zipfile_serialization=False), "PyTorch file"),
        (lambda: b"MATLAB 7.3 MAT-file" + bytes(600), "-v7"),
        (
            lambda: b"%MatrixMarket matrix coordinate pattern symmetric\n2 1\n3 1\n3 2\n",
            "size line is missing",
        ),
    ],
)
def test_other_files_are_named_for_what_they_are(make, message, tmp_path):
    (tmp_path / "data").write_bytes(make())
    with pytest.raises(ValueError, match=message):
        read_graph(tmp_path / "data")
