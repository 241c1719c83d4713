"""A damaged result loads with its own contents, or raises a `ValueError` that names the file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from bucketing import degree_bucketing, load_names, load_schedule, read_graph, save_schedule

from ..reference import as_lists, edges_of

STORED = Path(__file__).parents[1] / "stored"

pytestmark = pytest.mark.filterwarnings("ignore:.*created on Python 2")  # A digit became an L.


def damaged(content, random):
    data = bytearray(content)
    at = random.integers(len(data))
    kind = random.integers(8)
    if kind == 0:
        return data[:at]
    if kind == 1:
        return data[:at] + data[at + 1 :]
    data[at] ^= 1 << random.integers(8) if kind < 6 else random.integers(1, 256)
    return data


def results_under_damage(paths, load, random, times, is_named):
    """What `load` returned, whenever it raised no error."""
    results = []
    for _ in range(times):
        path = paths[random.integers(len(paths))]
        content = path.read_bytes()
        path.write_bytes(damaged(content, random))
        message = None
        try:
            results.append(load())
        except ValueError as error:
            message = str(error)
        assert message is None or is_named(path, message), message
        path.write_bytes(content)
    assert len(results) < times / 1.5
    return results


def has_its_name(path, message):
    return path.name in message


def files_of(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("name", ["sharded", "sharded_groups"])
def test_a_folder_with_checksums(name, tmp_path, random):
    folder = shutil.copytree(STORED / "version_2" / name, tmp_path / "out")

    def load():
        return as_lists(load_schedule(folder))

    for result in results_under_damage(files_of(folder), load, random, 750, has_its_name):
        assert result == load()


@pytest.mark.needs_dev_tools
def test_a_folder_of_version_1_keeps_its_buckets(tmp_path, random):
    """It has no checksums, so a changed id goes unnoticed. All else is held against the rest."""
    folder = shutil.copytree(STORED / "version_1" / "sharded", tmp_path / "out")

    def load():
        degrees, nids, nodes, mids, edges = as_lists(load_schedule(folder))
        return degrees, len(nids), nodes, len(mids), edges

    def names_the_folder(path, message):
        return str(folder) in message

    for result in results_under_damage(files_of(folder), load, random, 500, names_the_folder):
        assert result == load()


@pytest.mark.needs_dev_tools
def test_checksums_cannot_be_lost_with_the_version(tmp_path):
    folder = shutil.copytree(STORED / "version_2" / "sharded", tmp_path / "out")
    manifest = json.loads((folder / "manifest.json").read_text())
    for version, message in ((1, "no valid manifest"), (3, "format version 3: upgrade")):
        (folder / "manifest.json").write_text(json.dumps(manifest | {"format_version": version}))
        with pytest.raises(ValueError, match=message):
            load_schedule(folder)


def test_a_saved_schedule(tmp_path, random):
    path = tmp_path / "saved.npz"
    save_schedule(degree_bucketing(None, [3, 1, 3]), path, ["a", "b", "c", "d"])

    def load():
        return as_lists([*load_schedule(path), load_names(path)])

    for result in results_under_damage([path], load, random, 1500, has_its_name):
        assert result == load()


def test_a_header_that_hides_the_end_of_a_long_array(tmp_path):
    path = tmp_path / "saved.npz"
    save_schedule(degree_bucketing(None, np.zeros(90_000, int)), path)
    path.write_bytes(path.read_bytes().replace(b"(90000,)", b"(10000,)"))
    with pytest.raises(ValueError, match=r"saved\.npz is damaged.*mids"):
        load_schedule(path)


@pytest.mark.parametrize("compressed", [False, True])
def test_a_sparse_matrix(compressed, tmp_path, random):
    path = tmp_path / "matrix.npz"
    scipy.sparse.save_npz(path, scipy.sparse.csr_array([[0, 1], [1, 1]]), compressed)

    def load():
        return edges_of(read_graph(path))

    for result in results_under_damage([path], load, random, 500, has_its_name):
        assert result == [(0, 1), (1, 0), (1, 1)]


def test_an_array_with_a_damaged_header(tmp_path):
    path = tmp_path / "edges.npy"
    np.save(path, np.arange(60).reshape(2, 30))
    content = path.read_bytes()
    for old, new in ((b"30)", b"20)"), (b"<i8", b"<i4"), (b"'shape'", b"b'hape'"), (b"}", b"(")):
        path.write_bytes(content.replace(old, new, 1))
        with pytest.raises(ValueError, match=r"edges\.npy: the array is truncated, damaged"):
            read_graph(path)
