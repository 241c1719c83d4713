"""SciPy's parser crashes the process on some damage, so a crash of these tests is a failure."""

import pytest

from bucketing import read_graph

from ...reference import edges_of

# The banner, the sizes, and the entries. Every cut of a last number is either valid or not one.
FILES = {
    "real": ("coordinate real general", "12 12 3", ["1 2 0.5", "3 11 -2e-3", "2 12 -1.25e+10"]),
    "pattern": ("coordinate pattern general", "12 12 2", ["1 2", "11 12"]),
    "integer": ("coordinate integer symmetric", "12 12 2", ["2 1 4", "12 11 -17"]),
    "complex": ("coordinate complex general", "3 3 2", ["1 2 1 1", "3 1 -1.5 -2.5e1"]),
    "dense": ("array real general", "2 2", ["1", "0", "3", "-4.5e1"]),
    "triangle": ("array real symmetric", "3 3", ["1", "2", "0", "4", "5", "-6.5"]),
    "skew": ("array integer skew-symmetric", "3 3", ["1", "0", "-35"]),
}


def expected_edges(banner, sizes, entries):
    """What the format's definition makes of these entries, or None if they are not valid."""
    storage, field, symmetry = banner.split()
    numbers = {"pattern": 0, "complex": 2}.get(field, 1) + (2 if storage == "coordinate" else 0)
    try:
        rows = [[float(word) for word in entry.split()] for entry in entries]
    except ValueError:
        return None
    if any(len(row) != numbers for row in rows):
        return None
    if storage == "coordinate":
        edges = [(int(row[0]) - 1, int(row[1]) - 1) for row in rows]
    else:
        side = int(sizes.split()[0])
        lowest = {"general": -side, "symmetric": 0, "skew-symmetric": 1}[symmetry]
        cells = [(i, j) for j in range(side) for i in range(side) if i - j >= lowest]
        edges = [cell for cell, (value,) in zip(cells, rows, strict=True) if value]
    if symmetry != "general":
        edges += [(j, i) for i, j in edges if i != j]
    return sorted(edges)


def outcome(path, content):
    path.write_bytes(content)
    try:
        return sorted(edges_of(read_graph(path)))
    except ValueError as error:
        message = str(error)
    assert message.startswith(str(path))
    return None


def as_bytes(name, end):
    banner, sizes, entries = FILES[name]
    return end.join(
        [f"%%MatrixMarket matrix {banner}", "% a comment", sizes, *entries, ""]
    ).encode()


@pytest.mark.parametrize("end", ["\n", "\r\n", " \n"])
@pytest.mark.parametrize("name", FILES)
def test_every_truncation_is_an_error_or_a_valid_file(name, end, tmp_path):
    banner, sizes, entries = FILES[name]
    content = as_bytes(name, end)
    last_line = len(content) - len(entries[-1] + end)
    assert expected_edges(*FILES[name])
    for size in range(len(content) + 1):
        expected = None
        if size > last_line:
            rest = content[last_line:size].decode()
            expected = expected_edges(banner, sizes, [*entries[:-1], rest])
        assert outcome(tmp_path / "a.mtx", content[:size]) == expected, content[:size]


@pytest.mark.parametrize("name", FILES)
def test_a_nul_anywhere_is_an_error(name, tmp_path):
    content = as_bytes(name, "\n")
    for at in range(len(content)):
        for rest in (content[at + 1 :], bytes(len(content) - at)):  # A download that stopped.
            assert outcome(tmp_path / "a.mtx", content[:at] + b"\0" + rest) is None


def test_damage_far_into_a_large_file(tmp_path):
    content = b"%%MatrixMarket matrix coordinate pattern general\n9 9 900001\n" + b"1 2\n" * 900_000
    (path := tmp_path / "a.mtx").write_bytes(content + b"3 4 ")
    assert edges_of(read_graph(path))[-2:] == [(0, 1), (2, 3)]
    path.write_bytes(content + b"3 4\0\n")
    with pytest.raises(ValueError, match=f"byte {len(content) + 3:,} is a NUL"):
        read_graph(path)


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("coordinate real general\n3 3 0", []),
        ("array real general\n0 3\n", []),
        ("array real general\n0 0\n1\n", None),
        ("array real symmetric\n2 3\n1\n2\n3\n", None),
        ("array real skew-symmetric\n2 2\n1\n2\n3\n", None),
        ("coordinate real symmetric\n2 3 1\n1 3 1\n", None),
    ],
)
def test_odd_shapes(rest, expected, tmp_path):
    assert outcome(tmp_path / "a.mtx", f"%%MatrixMarket matrix {rest}".encode()) == expected
