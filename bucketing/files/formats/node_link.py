"""Node-link JSON, as D3 and NetworkX write it, through NetworkX.

Its parser merges nodes and links that repeat, and makes a new node of an end that it does not know.
So it gets the nodes by position, and links that were checked.
"""

import json
from typing import Any

from ..input_file import InputFile
from ..numpy_files import damage_as
from ..read_options import Reading, ReadOptions
from .graph_languages import REMEDY, import_networkx, networkx_reading, read_characters

ENDS = ("source", "target")


def read_node_link(file: InputFile, options: ReadOptions) -> Reading:
    networkx, text = import_networkx("node-link JSON"), read_characters(file, options)
    with damage_as("it cannot be read as node-link JSON", REMEDY):
        stored = json.loads(text)
        nodes, links = stored.get("nodes"), stored.get("links", stored.get("edges"))
        if not isinstance(nodes, list) or not isinstance(links, list):
            raise ValueError('it has no list of "nodes" beside one of "links" or "edges"')
        labels = [str(node.pop("id", at)) for at, node in enumerate(nodes)]
        if len(set(labels)) < len(labels):
            raise ValueError("two nodes have one id")
        _number_ends(links, labels)
        checked = {"directed": stored.get("directed", False), "nodes": nodes, "edges": links}
        parsed = networkx.node_link_graph(checked, multigraph=True, edges="edges")
    return networkx_reading(parsed, labels, options)


def _number_ends(links: list[dict[str, Any]], labels: list[str]) -> None:
    """Older writers give positions even where the nodes have ids."""
    for at, link in enumerate(links):
        if not all(end in link for end in ENDS):
            raise ValueError(f'link {at} lacks its "source" or its "target"')
        link.pop("key", None)
    ends = [link[end] for link in links for end in ENDS]
    positions = {label: at for at, label in enumerate(labels)}
    if all(type(end) is int and str(end) not in positions for end in ends):
        positions = {str(at): at for at in range(len(labels))}
    for at, link in enumerate(links):
        for end in ENDS:
            if str(link[end]) not in positions:
                raise ValueError(
                    f"the {end} of link {at} is {link[end]!r:.60}, which is no node's id; ends "
                    "are taken for positions only if none is an id"
                )
            link[end] = positions[str(link[end])]
