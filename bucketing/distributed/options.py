"""What a distributed run can be told."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypeAlias

from ..files.read_options import ReadKeywords, ReadOptions
from ..tables.columns import ColumnChoice
from .splits import NEEDS_INTEGERS

if TYPE_CHECKING:
    from distributed import Client
    from distributed.deploy import Cluster

Report: TypeAlias = Callable[[str, int, int], object]
SchedulerChoice: TypeAlias = "str | Cluster | Client | None"


class RunKeywords(ReadKeywords, total=False):
    """The fields of `Options`, as keyword arguments."""

    by: Literal["dst", "src"]
    edge_ids: ColumnChoice
    memory: int | str | None
    scheduler: SchedulerChoice
    dashboard: bool
    partition_edges: int | None
    report: Report | None


@dataclasses.dataclass(frozen=True)
class Options(ReadOptions):
    """The options of a distributed run: those of `read_graph`, and the following."""

    by: Literal["dst", "src"] = "dst"
    """The end whose degree counts."""
    edge_ids: ColumnChoice = None
    """The column of edge ids. By default they are row numbers."""
    memory: int | str | None = None
    """For all processes together. Without `scheduler`, a local cluster is started."""
    scheduler: SchedulerChoice = None
    """An address, a cluster or a `Client`. With neither this nor `memory`, the current client."""
    dashboard: bool = False
    """Whether a local cluster serves Dask's dashboard, on loopback."""
    partition_edges: int | None = None
    """Overrides what follows from the memory."""
    report: Report | None = None
    """Called with a stage's name, its finished tasks and their total."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by not in ("dst", "src"):
            raise ValueError(f"by must be 'dst' or 'src', got {self.by!r}")
        if self.text_ids:
            raise ValueError(NEEDS_INTEGERS)
        if self.deduplicate or self.feature_columns:
            raise ValueError(
                "`deduplicate` and `features` work only in memory: leave them out, and remove "
                "repeated edges beforehand"
            )
        rows = self.partition_edges
        if rows is not None and not (hasattr(rows, "__index__") and rows > 0):
            raise ValueError(f"partition_edges must be an integer above 0, got {rows!r}")

    def for_reading(self) -> ReadOptions:
        """Workers get these, and a client cannot be sent to them."""
        fields = dataclasses.fields(ReadOptions)
        return ReadOptions(**{field.name: getattr(self, field.name) for field in fields})
