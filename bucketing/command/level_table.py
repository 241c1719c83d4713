"""What `bucketing levels` prints."""

import json

from ..computation.orders import levels
from ..graph import Graph

MAX_LEVELS_SHOWN = 20
MAX_NODES_SHOWN = 5
MAX_NAME_SHOWN = 30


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
        names_shown = ids if graph.names is None else graph.names[ids]
        labels = [_printable(str(name)) for name in names_shown]
        if len(found[at]) > len(ids):
            labels.append("...")
        print(f"{at:7}{len(found[at]):11,}  {', '.join(labels)}")


def _printable(name: str) -> str:
    """Shortened, and with escapes for what would move a terminal's cursor."""
    return repr(name)[1:-1][:MAX_NAME_SHOWN]
