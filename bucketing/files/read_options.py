"""What a format's reader is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, TypedDict, get_args

from ..computation.operators import OpGraph
from ..graph import Graph
from ..tables.columns import ColumnChoice

DEFAULT_WIDTH = 100
MAX_NUM_NODES = 2**36
FREE_DECLARED_NODES = 20_000_000
DECLARED_NODES_PER_EDGE = 100

LayoutName: TypeAlias = Literal["edges", "adjacency", "matrix", "edge-index", "metis", "dimacs"]
FeatureChoice: TypeAlias = str | int | Sequence[str | int] | None
"""One column or several, each by its name or its position from 0."""


class ReadKeywords(TypedDict, total=False):
    """The keyword arguments of `read_graph`, which describes each."""

    format: LayoutName | None
    source: ColumnChoice
    target: ColumnChoice
    features: FeatureChoice
    array: str | None
    two_mode: bool | None
    undirected: bool
    deduplicate: bool
    num_nodes: int | None
    text_ids: bool
    header: bool | None
    delimiter: str | None
    comments: str | None
    encoding: str | None
    edge_width: int
    node_width: int
    identifiers: bool
    progress: Callable[[int, int], None] | None


@dataclass(frozen=True)
class ReadOptions:
    """`ReadKeywords` with their defaults."""

    format: LayoutName | None = None
    source: ColumnChoice = None
    target: ColumnChoice = None
    features: FeatureChoice = None
    array: str | None = None
    two_mode: bool | None = None
    undirected: bool = False
    deduplicate: bool = False
    num_nodes: int | None = None
    text_ids: bool = False
    header: bool | None = None
    delimiter: str | None = None
    comments: str | None = None
    encoding: str | None = None
    edge_width: int = DEFAULT_WIDTH
    node_width: int = DEFAULT_WIDTH
    identifiers: bool = False
    progress: Callable[[int, int], None] | None = None

    def __post_init__(self) -> None:
        if self.num_nodes is not None and not 0 <= self.num_nodes <= MAX_NUM_NODES:
            raise ValueError(f"`num_nodes` must be from 0 to {MAX_NUM_NODES:,}")
        if self.format not in (None, *get_args(LayoutName)):
            known = ", ".join(get_args(LayoutName))
            raise ValueError(f"`format` must be one of {known}, got {self.format!r}")
        if isinstance(self.features, bool):
            raise ValueError("`features` takes columns, or 'values' for a matrix: name them")

    @property
    def feature_columns(self) -> tuple[str | int, ...]:
        if isinstance(self.features, str | int):
            return (self.features,)
        return tuple(self.features or ())

    @property
    def has_both_ends(self) -> bool:
        return self.source is not None and self.target is not None

    def wants_values(self) -> bool:
        """For a format that has one value for each edge, and no columns to choose among."""
        if self.feature_columns not in ((), ("values",)):
            raise ValueError("it has one value for each edge, so give `features='values'`")
        return bool(self.feature_columns)


class Reading(NamedTuple):
    graph: Graph
    notes: tuple[str, ...] = ()
    """What the reader decided, for a person to check."""
    has_unread_values: bool = False
    """Whether the file has further columns, matrix values or NetworkX's attributes."""
    is_symmetric: bool = False
    """Whether the file is undirected, and so each edge's reverse is there already."""
    operators: OpGraph | None = None
    """For a model, the graph that the dependencies come from."""


DECLARES_TWO_SIDES = "it declares two sides, so `two_mode=False` cannot apply: leave it out"
TEXT_IDS_NOTE = "ids are text, and are numbered by first appearance"
UNDIRECTED_NOTE = "the file is undirected, so each edge's reverse was added"


def check_declared_nodes(nodes: int, edges: int, options: ReadOptions) -> None:
    """Every declared node costs memory, so a few bytes must not be able to ask for billions."""
    limit = FREE_DECLARED_NODES + DECLARED_NODES_PER_EDGE * edges
    if nodes > max(limit, options.num_nodes or 0):
        raise ValueError(
            f"it declares {nodes:,} nodes, but the limit for its {edges:,} edges is {limit:,}: "
            "correct the header, or confirm the count with `num_nodes`"
        )
