"""What `bucketing levels` and `bucketing dot` put out."""

import json
from pathlib import Path
from typing import Any

from ..computation.orders import levels
from ..files.atomic import replacing
from ..graph import Graph

MAX_LEVELS_SHOWN = 20
MAX_NODES_SHOWN = 5
SOURCE_SUFFIXES = (".dot", ".gv")
PICTURE_SUFFIXES = (".svg", ".png", ".pdf")


def print_levels(graph: Graph, title: str, as_json: bool) -> None:
    found = levels(graph)
    if as_json:
        counts = {"edges": len(graph.src), "nodes": len(graph.nodes)}
        names = {} if graph.names is None else {"names": graph.names.tolist()}
        print(json.dumps(counts | {"levels": [level.tolist() for level in found]} | names))
        return
    print(f"{title}: {len(graph.src):,} edges, {len(graph.nodes):,} nodes, {len(found):,} levels\n")
    print(f"{'level':>7}{'nodes':>11}")
    half = MAX_LEVELS_SHOWN // 2
    shown = sorted({*range(len(found))[:half], *range(len(found))[-half:]})
    for before, at in zip([-1, *shown], shown, strict=False):
        if at > before + 1:
            print(f"{'...':>7}")
        ids = found[at][:MAX_NODES_SHOWN]
        labels = [
            repr(str(label))[1:-1][:30]
            for label in (ids if graph.names is None else graph.names[ids])
        ]
        labels += ["..."] * (len(found[at]) > len(ids))
        print(f"{at:7}{len(found[at]):11,}  {', '.join(labels)}")


def write_dot(dot: Any, out: Path | None) -> None:
    if out is None:
        print(dot.source, end="")
        return
    suffix = out.suffix.lower()
    if suffix not in SOURCE_SUFFIXES + PICTURE_SUFFIXES:
        raise ValueError(
            f"{out}: use one of the suffixes {', '.join(SOURCE_SUFFIXES + PICTURE_SUFFIXES)}"
        )
    # A missing `dot` program raises a RuntimeError that says what to install.
    content = dot.source.encode() if suffix in SOURCE_SUFFIXES else dot.pipe(format=suffix[1:])
    with replacing(out) as file:
        file.write(content)
