"""What a file says about its graph besides the edges, in comments or in metadata."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from ..graph import Graph
from ..graph.edge_list import Rows
from ..graph.frozen import freeze
from ..graph.nodes import own_names
from ..tables.columns import names_two_sides
from .read_options import TEXT_IDS_NOTE, UNDIRECTED_NOTE, Reading, ReadOptions, check_declared_nodes

MARK = "bucketing"
COMMENT_START = f"# {MARK} "
FORMAT_VERSION = 1
KONECT_KIND = re.compile(r"%\s*(sym|asym|bip)(?:\s+\w+)?[\s,;]*", re.IGNORECASE)
KONECT_COUNTS = re.compile(r"%\s*(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})[\s,;]*")
SNAP_COUNTS = re.compile(r"#\s*Nodes: \d+\s+Edges: (\d{1,18})[\s,;]*")


@dataclass
class Declarations:
    nodes: range | None = None
    src_nodes: range | None = None
    two_mode: bool = False
    undirected: bool = False
    text_ids: bool = False
    edges: int = 0
    """The file has at least this many rows."""
    features: int = 0
    """So many of the last columns of text are edge features."""
    is_konect: bool = field(default=False, compare=False)
    """Then columns 0 and 1 are the ends."""

    @classmethod
    def from_comments(cls, comments: Sequence[str]) -> "Declarations":
        found = cls()
        for comment in comments:
            if comment.startswith(COMMENT_START + "{"):
                return cls.from_json(comment[comment.index("{") :].rstrip(",;\t "))
            if counts := SNAP_COUNTS.fullmatch(comment):
                found.edges = int(counts[1])
        if comments and (kind := KONECT_KIND.fullmatch(comments[0])):
            found.is_konect = True
            found.two_mode = kind[1].lower() == "bip"
            found.undirected = kind[1].lower() == "sym"
            if len(comments) > 1 and (counts := KONECT_COUNTS.fullmatch(comments[1])):
                found.edges, sources, destinations = map(int, counts.groups())
                if found.two_mode:
                    found.src_nodes = range(1, sources + 1)
                    found.nodes = range(1, destinations + 1)
                else:
                    found.nodes = range(1, max(sources, destinations) + 1)
        return found

    @classmethod
    def from_json(cls, text: str | bytes) -> "Declarations":
        try:
            stored = json.loads(text)
            if stored["version"] > FORMAT_VERSION:
                raise ValueError("a later release wrote it")
            nodes, src_nodes = (_side(stored.get(side)) for side in ("nodes", "src_nodes"))
            features = int(stored.get("features", 0))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"its '{MARK}' line cannot be read ({error}): upgrade bucketing, or remove the line"
            ) from None
        two_mode, text_ids = (bool(stored.get(flag)) for flag in ("two_mode", "text_ids"))
        return cls(nodes, src_nodes, two_mode, text_ids=text_ids, features=features)

    def for_columns(self, ends: Sequence[int]) -> "Declarations":
        """The sides belong to columns 0 and 1, which a user may have chosen in reverse."""
        if self.two_mode and list(ends) == [1, 0]:
            return replace(self, nodes=self.src_nodes, src_nodes=self.nodes)
        return self

    def with_sides(
        self,
        options: ReadOptions,
        header: Sequence[str] | None = None,
        ends: tuple[int, int] = (0, 1),
    ) -> "Declarations":
        """Two-mode too if `two_mode` says so or, without it, if the header names two types."""
        is_implied = options.two_mode is None and names_two_sides(header, ends)
        if self.two_mode or not (is_implied or options.two_mode):
            return self
        if is_implied and (options.undirected or options.num_nodes is not None):
            raise ValueError(
                "its header makes it two-mode, so `undirected` and `num_nodes` do not apply: leave "
                "them out or, if the two sides share no id, give `two_mode=False`"
            )
        if self.undirected:
            raise ValueError("it declares that it is undirected: leave `two_mode` out")
        return replace(self, two_mode=True, src_nodes=self.nodes)

    def to_json(self) -> str | None:
        """None if there is nothing to declare."""
        sides = {"nodes": self.nodes, "src_nodes": self.src_nodes}
        stored: dict[str, object] = {
            name: [side.start, side.stop] for name, side in sides.items() if side is not None
        }
        stored |= {flag: True for flag in ("two_mode", "text_ids") if getattr(self, flag)}
        if self.features:
            stored["features"] = self.features
        return json.dumps({"version": FORMAT_VERSION} | stored) if stored else None

    def check_edge_count(self, rows: int) -> None:
        if rows < self.edges:
            raise ValueError(
                f"its header declares {self.edges:,} edges, but it has {rows:,}, so it looks "
                "truncated: download it again or, if that is meant, remove the line with the counts"
            )

    def reading(
        self,
        src: Ids,
        dst: Ids,
        names: NDArray[np.object_] | None,
        options: ReadOptions,
        edge_features: Rows | None = None,
    ) -> Reading:
        """The graph of what a reader found. It takes the arrays over."""
        self.check_edge_count(len(src))
        src, dst = freeze(src), freeze(dst)
        if names is None:
            for side in (self.nodes, self.src_nodes):
                check_declared_nodes(side.stop - side.start if side else 0, len(src), options)
            graph = Graph(src, dst, self.nodes, src_nodes=self.src_nodes, two_mode=self.two_mode)
        elif self.two_mode:
            (src, src_names), (dst, dst_names) = own_names(src, names), own_names(dst, names)
            graph = Graph(src, dst, names=dst_names, src_names=src_names)
        else:
            graph = Graph(src, dst, names=freeze(names))
        if edge_features is not None:
            graph = graph.replace(edge_features=freeze(edge_features))
        notes: tuple[str, ...] = () if names is None else (TEXT_IDS_NOTE,)
        if self.undirected:
            notes += (UNDIRECTED_NOTE,)
            return Reading(graph.undirected(), notes, is_symmetric=True)
        return Reading(graph, notes)


def _side(bounds: Sequence[int] | None) -> range | None:
    if bounds is None:
        return None
    first, stop = bounds
    return range(first, stop)
