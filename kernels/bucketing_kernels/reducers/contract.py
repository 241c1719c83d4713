"""What a `Target` does for a schedule: the NumPy fallback, the CPU's threads, or a GPU.

Arrays are contiguous and the target's own. Values are float32 or float64, and all floats of one
call have the same type. A target trusts its arguments, except where a method says that it checks.
Results do not depend on timing or on the number of threads.
"""

from collections.abc import Callable, Sequence
from typing import Generic, Literal, NamedTuple, Protocol, TypeAlias

from ..ordering import ArrayT

Kind: TypeAlias = Literal[
    "sum",
    "mean",
    "min",
    "max",
    "var",
    "std",
    "median",
    "quantile",
    "topk_sum",
    "trimmed_mean",
    "lower",
    "higher",
]

UNUSED = -1


class Layout(NamedTuple, Generic[ArrayT]):
    """The nodes that have edges, by ascending degree and then id, one in each *row*.

    There are `min(nodes, edges)` rows, so the shapes depend on those two numbers alone. The rows
    that are left over come last, and have no edges. All three arrays are int32, unless the number
    of nodes or of edges needs int64.
    """

    nodes: ArrayT
    """Each row's node, or `UNUSED`."""
    starts: ArrayT
    """Row `i` has the *slots* from `starts[i]` up to `starts[i + 1]`."""
    edges: ArrayT
    """The edge in each slot. Those of one node ascend."""


class Messages(NamedTuple, Generic[ArrayT]):
    """The message in slot `i` is `values[sources[i]] * weights[layout.edges[i]]`."""

    layout: Layout[ArrayT]
    sources: ArrayT
    """Of the layout's type. Where each edge has a row of `values`, this is `layout.edges`."""
    values: ArrayT
    """Shape `(rows, features)`."""
    weights: ArrayT | None
    """Shape `(edges, heads)`. Each head scales `features // heads` consecutive features."""


class Statistic(NamedTuple):
    """A shipped reducer. Each works on one node's `n` messages for one feature.

    The order statistics rank messages by value, NaN last, and equal ones by edge. Zeros of both
    signs are equal, and so are all NaN.

    - `min`, `max`: NaN if any message is. The *chosen* edge is the first NaN, or else the first
      edge with that value.
    - `var`, `std`: divide by `n`. The slope of `std` is 0 where `std` is 0.
    - `median`: rank `(n - 1) // 2`; but if any message is NaN, the first NaN.
    - `quantile`: with `p = setting * (n - 1)` in float64, ranks `floor(p)` and `ceil(p)`, joined
      as `torch.lerp` does with the share `p - floor(p)`; but if any message is NaN, both ranks
      are `n - 1`.
    - `topk_sum`: the sum of the ranks from `max(n - setting, 0)` on.
    - `trimmed_mean`: with `cut = int(setting * n)` in float64, the mean of the ranks from `cut` to
      `n - 1 - cut`.
    - `lower`, `higher`: rank `floor(p)` or `ceil(p)`, whether or not any message is NaN. These
      are what PyG's quantiles are made of.
    """

    kind: Kind
    setting: float = 0.0


class Kept(NamedTuple, Generic[ArrayT]):
    """What the forward pass keeps of one statistic for the backward pass.

    Both arrays have the shape `(count, nodes, features)`, with the counts of `KEPT_COUNTS`, or with
    none if no gradient is wanted. The rows of nodes without edges are never read.
    """

    edges: ArrayT
    """Of the layout's type: the chosen edge, or those of the lowest and highest rank in use."""
    marks: ArrayT
    """The mean, and for `std` the result too; or the messages of `edges`."""


KEPT_COUNTS: dict[Kind, tuple[int, int]] = {
    "sum": (0, 0),
    "mean": (0, 0),
    "min": (1, 0),
    "max": (1, 0),
    "var": (0, 1),
    "std": (0, 2),
    "median": (1, 0),
    "quantile": (2, 0),
    "topk_sum": (1, 1),
    "trimmed_mean": (2, 2),
    "lower": (1, 0),
    "higher": (1, 0),
}


def reads_values(statistics: Sequence[Statistic], for_weights: bool) -> bool:
    """Whether a backward pass needs more of the values than their number of rows."""
    return for_weights or any(KEPT_COUNTS[statistic.kind][1] for statistic in statistics)


class Reduced(NamedTuple, Generic[ArrayT]):
    results: list[ArrayT]
    """For each statistic, shape `(nodes, features)`."""
    kept: list[Kept[ArrayT]]
    degrees: ArrayT
    """Each node's degree, of the layout's type."""


class Returns(NamedTuple, Generic[ArrayT]):
    """The way back for gradients: the same edges, laid out by their row of `values`."""

    layout: Layout[ArrayT] | None
    """`None` where each edge has a row of its own, so that slot `i` holds edge `i`."""
    receivers: ArrayT
    """The node that each slot's message went to. It has the type of the forward pass's layout."""


class Gradients(NamedTuple, Generic[ArrayT]):
    values: ArrayT | None
    weights: ArrayT | None


class Loop(NamedTuple):
    """A user's reducer, or its gradient, with the numbers to pass on to it."""

    function: Callable[..., float | None]
    arguments: tuple[float, ...]


class FaultError(Exception):
    """A user's loop raised, or indexed out of range, on one row of the layout and one feature."""

    def __init__(self, row: int, feature: int) -> None:
        super().__init__(row, feature)
        self.row, self.feature = row, feature


class CompileError(Exception):
    """Numba cannot compile a user's loop."""


class OutOfRangeError(Exception):
    """What a check raises on the host. On a GPU it is a device assertion, and nothing waits."""


class Target(Protocol[ArrayT]):
    """No method waits for a device, except those that run a user's loop. Any length may be 0."""

    def lay_out(self, index: ArrayT, num_nodes: int) -> Layout[ArrayT]:
        """Edge `i` goes to node `index[i]`, int32 or int64. Checks that those are nodes."""

    def lay_out_offsets(self, ptr: ArrayT, num_edges: int) -> Layout[ArrayT]:
        """Node `i` gets the edges from `ptr[i]` up to `ptr[i + 1]`, int32 or int64. Checks that
        `ptr` goes from 0 to `num_edges` and never falls."""

    def receivers(self, layout: Layout[ArrayT]) -> ArrayT:
        """The index that gives this layout, in the layout's type."""

    def in_slot_order(self, ids: ArrayT, layout: Layout[ArrayT], limit: int) -> ArrayT:
        """`ids[layout.edges]` in the layout's type, from int32 or int64. Checks that all are from
        0 to below `limit`, which fits in that type."""

    def reduce(
        self,
        statistics: Sequence[Statistic],
        messages: Messages[ArrayT],
        num_nodes: int,
        fill: float,
        keeps: bool,
    ) -> Reduced[ArrayT]:
        """Nodes without edges get `fill`. A statistic may occur more than once."""

    def reduce_backward(
        self,
        statistics: Sequence[Statistic],
        upstreams: Sequence[ArrayT],
        kept: Sequence[Kept[ArrayT]],
        degrees: ArrayT,
        returns: Returns[ArrayT],
        values: ArrayT,
        weights: ArrayT | None,
        for_values: bool,
        for_weights: bool,
    ) -> Gradients[ArrayT]:
        """From the gradients of one or more results, those of `values` and `weights` if asked for.

        An edge that a statistic does not use gets nothing from it, even if the upstream gradient
        is not finite. No array of edges by features is allocated, unless `values` is one.
        Unless `reads_values`, `values` may have no columns, so that nobody has to keep it.
        """

    def softmax(self, layout: Layout[ArrayT], scores: ArrayT) -> ArrayT:
        """Each edge's share among its node's edges. Both have the shape `(edges, heads)`."""

    def softmax_backward(self, layout: Layout[ArrayT], shares: ArrayT, upstream: ArrayT) -> ArrayT:
        """The gradient of the scores."""

    def run_loop(
        self, loop: Loop, messages: Messages[ArrayT], num_nodes: int, fill: float
    ) -> ArrayT:
        """Shape `(nodes, features)`, from messages without weights. A row whose node is
        `num_nodes` or more holds padding, and is left out. Raises `CompileError` or `FaultError`.
        """

    def run_loop_gradient(self, loop: Loop, messages: Messages[ArrayT], upstream: ArrayT) -> ArrayT:
        """Each message's gradient, in the shape `(edges, features)`, and 0 for padding."""
