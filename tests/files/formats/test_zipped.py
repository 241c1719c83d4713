"""A zip archive of one file is read as that file."""

import gzip
import io
import zipfile

import pytest

from bucketing import Graph, write_graph
from bucketing.files.formats import graph_languages

from ...reference import edges_of

TEXT, EDGES = b"source,target\n1,2\n3,2\n", [(1, 2), (3, 2)]


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def test_the_member_decides_the_format(read, tmp_path):
    write_graph(Graph([1, 3], [2, 2]), tmp_path / "a.parquet")
    for members in (
        {"a.csv": TEXT},
        {"a.csv.gz": gzip.compress(TEXT)},
        {"a.adjlist": b"1 2\n2\n3 2\n"},
        {"a.parquet": (tmp_path / "a.parquet").read_bytes()},
        {"a/": b"", "a/a.csv": TEXT, "a/readme.html": b"<p>", "__MACOSX/a/._a.csv": b"\0"},
    ):
        assert edges_of(read(zipped(members), "a.zip")) == EDGES


def test_several_files_are_refused(read):
    with pytest.raises(ValueError, match="several files: unpack it"):
        read(zipped({"a.csv": TEXT, "b.csv": TEXT}))


def test_any_damage_is_noticed(read):
    whole = zipped({"a.csv": TEXT})
    for at in range(4, len(whole)):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 65]) + whole[at + 1 :]):
            try:
                graph = read(content, "a.zip")
            except ValueError:
                continue
            assert edges_of(graph) == EDGES


def test_limits_count_the_unpacked_size(read, monkeypatch):
    monkeypatch.setattr(graph_languages, "MAX_BYTES", 10_000)
    content = b"<gexf>" + b" " * 10_000
    for packed in (zipped({"a": content}), gzip.compress(content)):
        with pytest.raises(ValueError, match="over the limit of 10,000 bytes"):
            read(packed)
