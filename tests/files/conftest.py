import pytest

from bucketing import read_graph
from bucketing.files.text import chunks


@pytest.fixture(params=["one chunk", "tiny chunks"])
def read(request, tmp_path, monkeypatch):
    """Write a file, and read it as a graph."""
    if request.param == "tiny chunks":
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 16)

    def read(content, name="edges.txt", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(path, **options)

    return read
