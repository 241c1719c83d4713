"""What a `Target` does for a schedule: the NumPy fallback, the CPU's threads, or a GPU.

Arrays are the target's own, and contiguous unless they are a `Call`'s operands. On the host,
bfloat16 is uint16. A target trusts its arguments, except where a method says that it checks.
Results do not depend on timing or on the number of threads.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Literal, NamedTuple, Protocol, TypeAlias, cast

from ..formulas.folds import FOLDS
from ..formulas.program import Program
from ..ordering import ArrayT

Kind: TypeAlias = Literal[
    "sum",
    "mean",
    "min",
    "max",
    "var",
    "std",
    "logsumexp",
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


class Call(NamedTuple, Generic[ArrayT]):
    """One pass over the edges. If it has an order statistic, its message is the first operand,
    which has the whole `shape`, or that times the second, which has a weight for each head."""

    program: Program
    layout: Layout[ArrayT]
    """By the program's `side`."""
    others: ArrayT
    """The row at the other end of each slot's edge, in the layout's type."""
    operands: Sequence[ArrayT]
    """Of floats, booleans or ids. The axes after the rows are the first of `shape`, or have size 1.
    They may have any strides."""
    numbers: Sequence[float]
    shape: tuple[int, ...]
    """That of one message."""
    rows: int
    """Those of a fold's result."""
    fill: float
    """For the rows without edges, in the outputs that the program has `filled`."""


class Messages(NamedTuple, Generic[ArrayT]):
    """What order statistics and users' loops read. The message in slot `i` is
    `values[sources[i]] * weights[layout.edges[i]]`."""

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
    - `logsumexp`: as `torch.logsumexp`.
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


class Saved(NamedTuple, Generic[ArrayT]):
    """The edges and the messages of the lowest and the highest rank that an order statistic uses,
    as far as its slope needs them."""

    low_edge: ArrayT | None = None
    high_edge: ArrayT | None = None
    low: ArrayT | None = None
    high: ArrayT | None = None


def order_statistics(
    call: Call[ArrayT], results: Sequence[ArrayT]
) -> Iterator[tuple[Statistic, ArrayT, Saved[ArrayT]]]:
    """Each that the call asks for, with the arrays among `results` that it writes."""
    program = call.program
    for at, output in enumerate(program.outputs[: program.asked]):
        if output.place != "edge" and FOLDS[output.how].is_order_statistic:
            number = None if output.setting is None else program.steps[output.setting].value
            setting = 0.0 if number is None else call.numbers[int(number)]
            saved = {name: results[other] for name, other in program.saved[at].items()}
            arrays = Saved(*map(saved.get, Saved._fields))
            yield Statistic(cast(Kind, output.how), setting), results[at], arrays


def sources_of(call: Call[ArrayT]) -> ArrayT:
    """Each slot's row of the first operand."""
    return call.others if call.program.places[0] == "source" else call.layout.edges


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

    def evaluate(self, call: Call[ArrayT]) -> list[ArrayT]:
        """An array for each of the program's outputs. Nothing else has the size of edges by
        features. An output by edge that sums an axis must not be in half precision, and nor must
        an order statistic or its weights."""

    def run_loop(
        self, loop: Loop, messages: Messages[ArrayT], num_nodes: int, fill: float
    ) -> ArrayT:
        """Shape `(nodes, features)`, from messages without weights. A row whose node is
        `num_nodes` or more holds padding, and is left out. Raises `CompileError` or `FaultError`.
        """

    def run_loop_gradient(self, loop: Loop, messages: Messages[ArrayT], upstream: ArrayT) -> ArrayT:
        """Each message's gradient, in the shape `(edges, features)`, and 0 for padding."""
