import numpy as np
import pytest

import bucketing
from bucketing import load_names, load_schedule, save_schedule

from ..reference import as_lists


@pytest.mark.parametrize("function", ["degree_bucketing", "group_edge_by_node_degree"])
def test_schedules_open_here_and_in_plain_numpy(function, tmp_path):
    result, path = getattr(bucketing, function)([4, 5, 4], [2, 2**40, 2]), tmp_path / "exact-name"
    save_schedule(result, path)
    with np.load(path) as stored:
        plain = {name: stored[name].tolist() for name in stored}
    assert plain == {
        "format_version": 1,
        **dict(zip(result._fields, as_lists(result), strict=True)),
    }
    loaded = load_schedule(path)
    assert (type(loaded), as_lists(loaded), load_names(path)) == (
        type(result),
        as_lists(result),
        None,
    )


@pytest.mark.parametrize(
    "names", [["a", "Zoë"], ["a", "a\0", ""], ["é" * 100_000, *map(str, range(1000))]]
)
def test_schedules_keep_names(names, tmp_path):
    save_schedule(bucketing.degree_bucketing(None, [1]), tmp_path / "s.npz", names)
    assert load_names(tmp_path / "s.npz").tolist() == names
    assert (tmp_path / "s.npz").stat().st_size < 10**6


def test_bad_schedule_files(tmp_path):
    path = tmp_path / "s.npz"
    np.savez(path, format_version=2)
    with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
        load_schedule(path)
    np.savez(path, format_version=1, mids=[1])
    for data in (path.read_bytes(), path.read_bytes()[:-9], b""):
        path.write_bytes(data)
        with pytest.raises(ValueError, match="damaged, or is not a saved schedule"):
            load_schedule(path)
