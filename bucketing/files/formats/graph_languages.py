"""GraphML, GEXF and GML, through NetworkX."""

import io
import re
from collections.abc import Hashable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

import pyarrow as pa

from ...graph import Graph
from ...graph.edge_list import Rows
from ...tables.features import feature_rows
from ..input_file import InputFile
from ..numpy_files import damage_as
from ..questions import EXPORT
from ..read_options import TEXT_IDS_NOTE, UNDIRECTED_NOTE, Reading, ReadOptions

if TYPE_CHECKING:
    from networkx import MultiGraph

MAX_BYTES = 1 << 30  # NetworkX takes tens of times as much memory.
PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
GML_START = re.compile(r"^\s*graph\s*\[", re.MULTILINE)
GRAPHML_ROOT = b'<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
GEXF_NAMESPACE = re.compile(rb"<gexf\b([^>]*?)(\sxmlns=[\"'][^\"']*.|(?=>))")
GEXF_ROOT = rb'<gexf\1 xmlns="http://www.gexf.net/1.2draft"'
REMEDY = f"correct it, or {EXPORT}"


def import_networkx(language: str) -> ModuleType:
    try:
        import networkx
    except ImportError as error:
        raise ImportError(f"reading {language} needs NetworkX: pip install networkx") from error
    module: ModuleType = networkx
    return module


def read_bytes(file: InputFile) -> bytes:
    return file.read_all(MAX_BYTES, EXPORT)


def read_characters(file: InputFile, options: ReadOptions) -> str:
    encoding = options.encoding or "utf-8"
    try:
        return read_bytes(file).decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"it is not {encoding} ({error}): name its encoding with `encoding`"
        ) from None


def read_graphml(file: InputFile, options: ReadOptions) -> Reading:
    networkx, content = import_networkx("GraphML"), read_bytes(file)
    content = content.replace(b"<graphml>", GRAPHML_ROOT, 1)  # Files written by hand leave it out.
    with damage_as("it cannot be read as GraphML", REMEDY):
        graphs = list(networkx.GraphMLReader(force_multigraph=True)(string=content))
        if len(graphs) != 1:
            raise ValueError(f"it holds {len(graphs)} graphs in GraphML's namespace")
    return networkx_reading(graphs[0], list(graphs[0]), options)


def read_gexf(file: InputFile, options: ReadOptions) -> Reading:
    networkx = import_networkx("GEXF")
    # Each version has its own namespace, in several spellings, but the same nodes and edges.
    content = GEXF_NAMESPACE.sub(GEXF_ROOT, read_bytes(file), count=1)
    with damage_as("it cannot be read as GEXF", REMEDY):
        parsed = networkx.read_gexf(io.BytesIO(content))
    for node, data in parsed.nodes(data=True):
        if data.get("label") in (None, node):
            data.pop("label", None)
    for *_, data in parsed.edges(data=True):
        data.pop("id", None)
    if "weight" in options.feature_columns:  # Gephi leaves out a weight of 1.
        parsed.graph["edge_default"].setdefault("weight", 1.0)
    return networkx_reading(parsed, list(parsed), options)


def read_gml(file: InputFile, options: ReadOptions) -> Reading:
    networkx, text = import_networkx("GML"), read_characters(file, options)
    if not re.search(r"\bmultigraph\s+1", text):  # Or NetworkX refuses an edge that repeats.
        text = GML_START.sub(r"\g<0> multigraph 1 ", text, count=1)
    with damage_as("it cannot be read as GML", REMEDY):
        parsed = networkx.parse_gml(text, label=None)
        labels = [data.get("label") for _, data in parsed.nodes(data=True)]
        are_labelled = None not in labels and len(set(map(str, labels))) == len(labels)
    if are_labelled:
        for _, data in parsed.nodes(data=True):
            del data["label"]
    return networkx_reading(parsed, labels if are_labelled else list(parsed), options)


def networkx_reading(
    parsed: "MultiGraph", labels: Sequence[Hashable], options: ReadOptions
) -> Reading:
    """`labels` has one for each node. They are the ids if all are integers, and otherwise names."""
    texts = list(map(str, labels))
    are_integers = all(map(PLAIN_INTEGER.fullmatch, texts))
    renamed = dict(zip(parsed, map(int, texts) if are_integers else texts, strict=True))
    if any(old != new for old, new in renamed.items()):
        parsed = import_networkx("it").relabel_nodes(parsed, renamed)
    defaults = parsed.graph.get("edge_default", {})  # NetworkX does not apply GraphML's.
    attributes = [defaults | data for *_, data in parsed.edges(data=True)]
    graph = Graph.from_networkx(parsed, _features(attributes, options))
    notes: tuple[str, ...] = () if are_integers else (TEXT_IDS_NOTE,)
    if not parsed.is_directed():
        notes += (UNDIRECTED_NOTE,)
    has_values = any(attributes) or any(data for _, data in parsed.nodes(data=True))
    return Reading(graph, notes, has_values, is_symmetric=not parsed.is_directed())


def _features(attributes: list[dict[str, object]], options: ReadOptions) -> Rows | None:
    columns = []
    for name in map(str, options.feature_columns):
        if attributes and not any(name in data for data in attributes):
            known = sorted({key for data in attributes for key in data})
            raise ValueError(
                f"`features={name!r}` names no attribute of the edges: they have {known}"
            )
        columns.append(
            pa.array([str(data.get(name, "")) for data in attributes], pa.large_string())
        )
    return feature_rows(columns) if columns else None
