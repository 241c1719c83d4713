"""Pajek's `.net`, through NetworkX.

Its parser takes all that follows the first `*Arcs` or `*Edges` for more of the same, merges nodes
whose labels are equal, and passes over short lines. So it gets one section at a time, and what it
returns is counted.
"""

import re
from typing import NamedTuple

from ..input_file import InputFile
from ..numpy_files import damage_as
from ..read_options import Reading, ReadOptions, check_declared_nodes
from .graph_languages import REMEDY, import_networkx, networkx_reading, read_characters

VERTICES = re.compile(r"\*vertices\s+(\d{1,18})(\s+\d+)?")
MAX_UNLISTED_NODES = 5_000_000  # NetworkX needs hundreds of bytes for each.


class PajekSection(NamedTuple):
    heading: str
    """In lower case."""
    lines: list[str]


def read_pajek(file: InputFile, options: ReadOptions) -> Reading:
    networkx = import_networkx("Pajek")
    vertices, *links = _sections(read_characters(file, options)) or [PajekSection("", [])]
    if not (declared := VERTICES.fullmatch(vertices.heading)):
        raise ValueError(f"it does not begin with *Vertices and their number: {REMEDY}")
    count, links = int(declared[1]), [section for section in links if section.lines]
    check_declared_nodes(count, sum(len(section.lines) for section in links), options)
    if len(vertices.lines) != count and (vertices.lines or count > MAX_UNLISTED_NODES):
        raise ValueError(
            f"it declares {count:,} vertices, but lists {len(vertices.lines):,}: {REMEDY}"
        )
    listed = [
        f"*vertices {count}",
        *(vertices.lines or (f"{at} {at}" for at in range(1, count + 1))),
    ]

    parts = []
    for heading, lines in links or [PajekSection("*arcs", [])]:
        kind = heading.split()[0]
        if kind not in ("*arcs", "*edges"):
            raise ValueError(f"its section {kind!r} is not read: save it with *Arcs or *Edges")
        with damage_as("it cannot be read as Pajek", REMEDY):
            part = networkx.parse_pajek([*listed, kind, *lines])
            if len(part) != count:
                raise ValueError("two vertices have one label, or an edge's end is no vertex")
            if part.number_of_edges() != len(lines):
                raise ValueError("an edge lacks an end")
        parts.append(part)
    whole = parts[0]
    if len(parts) > 1:
        whole = networkx.MultiDiGraph(whole) if any(part.is_directed() for part in parts) else whole
        for part in parts[1:]:
            added = part.to_directed() if whole.is_directed() else part
            whole.add_edges_from(added.edges(data=True))
    for _, data in whole.nodes(data=True):
        del data["id"]
    return networkx_reading(whole, list(whole), options)


def _sections(text: str) -> list[PajekSection]:
    sections: list[PajekSection] = []
    for line in map(str.strip, re.split(r"[\r\n]+", text)):
        if line.startswith("*"):
            sections.append(PajekSection(line.lower(), []))
        elif line and not line.startswith("%") and sections:
            sections[-1].lines.append(line)
    return [section for section in sections if not section.heading.startswith("*network")]
