"""All that only earlier releases' pickles need: the names that they call, and their migrations.

Each name is imported into the module in which those pickles look for it.
"""

import pkgutil
import sys
from typing import Any, NamedTuple

import numpy as np

from bucketing_kernels.ordering import Ids

from ..arrays.libraries import restore, to_host
from ..arrays.protocols import Array
from .blocks import next_power_of_two
from .building import index_of_slots

# A schedule of 0.2.0 looks for `Layout` in a module that is gone.
sys.modules["bucketing.reducing.layout"] = sys.modules[__name__]


class Layout(NamedTuple):
    """That of a schedule of 0.2.0, with -1 for padding."""

    nodes: Array
    edges: Array
    starts: Array
    lengths: Array


def schedule_state(layout: Layout, shape: object, _num_edges: int | None) -> dict[str, Any]:
    """Version 1, from the state of 0.2.0."""
    old = vars(shape)
    blocks, capacity = old["blocks"], old["edge_capacity"]
    widths = np.repeat([block.degree for block in blocks], [block.nodes for block in blocks])
    nodes, edges = np.repeat(to_host(layout.nodes), widths), to_host(layout.edges)
    index = index_of_slots(nodes[edges >= 0], edges[edges >= 0])
    return {
        "version": 1,
        "index": restore([index], layout.nodes)[0],
        "num_nodes": old["num_nodes"],
        "max_messages": old["max_messages"],
        "padded_blocks": blocks if old["is_padded"] else None,
        "edge_capacity": capacity,
        "is_rounded": old["is_padded"] and capacity == next_power_of_two(capacity),
        "gather": None,
    }


class Routes(NamedTuple):
    """What a `LevelSchedule` of 0.2.0 held in place of its edges."""

    order: Ids
    places: Ids
    outgoing: Ids
    nodes: Ids
    edges: Ids
    starts: Ids
    lengths: Ids


def level_schedule_state(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1, from the state of 0.2.0. Each node's edges keep their order."""
    routes, first_node = state["routes"], np.cumsum([0, *state["sizes"]])
    runs = [(sender, *run) for sender, sent in enumerate(state["deliveries"]) for run in sent]
    senders, receivers, counts = np.array(runs, np.int64).reshape(-1, 3).T
    sources = routes.order[first_node[senders].repeat(counts) + routes.outgoing]
    receivers = receivers.repeat(counts)
    arrival = receivers.argsort(kind="stable")
    first_slot = np.searchsorted(receivers[arrival], receivers[arrival])
    src, dst = sources[arrival][first_slot + routes.edges], routes.order.repeat(routes.lengths)
    return {"version": 1, "num_nodes": state["num_nodes"], "src": src, "dst": dst}


def restore_reducer(module: str, name: str, arguments: tuple[float, ...]) -> object:
    """In 0.2.0, `quantile(q)` was `_quantile` with an argument."""
    if module == "bucketing.reducers":
        shipped = pkgutil.resolve_name(f"{module}:{name.removeprefix('_')}")
        return shipped(*arguments) if arguments else shipped
    found, reducer = map(pkgutil.resolve_name, (f"{module}:{name}", "bucketing:Reducer"))
    return (found if isinstance(found, reducer) else reducer(found)).with_arguments(*arguments)


class OldFusionMethods:
    """The bound methods that fused layers of 0.3.0 hold."""

    layer: Any

    def prepare_scripting(self) -> object:
        raise NotImplementedError

    def refuse_scripting(self) -> object:
        return self.prepare_scripting()

    def attend(self, *arguments: object, **inputs: object) -> object:
        """It stands in place of `edge_update`, until the layer's first call."""
        return type(self.layer).edge_update(self.layer, *arguments, **inputs)
