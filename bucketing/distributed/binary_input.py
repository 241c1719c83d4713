"""Files in the binary graph format as splits, each a range of edges."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..files.declarations import Declarations
from ..files.file_systems import FileSystem
from ..files.formats.binary import Sections, find_sections
from .parts import Part
from .splits import IdColumns, Input, Split, Wanted, read_bytes

CHUNK_BYTES = 1 << 23


def plan_binary(part: Part, wanted: Wanted) -> Input:
    system, name, options = part.system, part.name, wanted.options
    if wanted.edge_ids is not None or part.compression:
        raise ValueError("a binary graph must be unpacked, and has no column for `edge_ids`")
    sections = find_sections(part.head, part.size, options.edge_width, options.node_width)
    edges = range(sections.edges)
    splits = [
        Split(
            name, partial(_read_edges, system, name, sections, edges[start : start + wanted.rows])
        )
        for start in edges[:: wanted.rows]
    ]
    return Input(splits, Declarations(range(sections.nodes) if sections.nodes else None))


def _read_edges(
    system: FileSystem, name: str, sections: Sections, edges: range
) -> Iterator[IdColumns]:
    step = max(CHUNK_BYTES // sections.edge_record.itemsize, 1)
    for start in edges[::step]:
        stop = min(start + step, edges.stop)
        data = read_bytes(system, name, sections.edge_offset(start), sections.edge_offset(stop))
        records = np.frombuffer(data, sections.edge_record, stop - start)
        yield records["first"].copy(), records["second"].copy()
