"""Whether a method is still the one that PyG wrote. Only then may our kernels stand in for it.

Comparing it with its class's attribute would not do, since that is what a user replaces.
"""

from torch_geometric.nn import aggr

AGGREGATION_STEPS = ("forward", "reduce", "__call__")


def module_of(function: object) -> str:
    """A wrapper can copy a function's name and module, but not its globals."""
    module: str = getattr(function, "__globals__", {}).get("__name__", "")
    return module


def is_written_by_pyg(function: object) -> bool:
    return module_of(function).startswith("torch_geometric.")


def _originals(owner: type, names: tuple[str, ...]) -> dict[str, object]:
    methods = {name: getattr(owner, name) for name in names}
    return {name: method for name, method in methods.items() if is_written_by_pyg(method)}


ORIGINALS = {
    owner: _originals(owner, AGGREGATION_STEPS)
    for owner in vars(aggr).values()
    if isinstance(owner, type)
}


def is_stock(cls: type, name: str, owner: type) -> bool:
    """Whether `cls` has the method that PyG gave `owner`."""
    return getattr(cls, name) is ORIGINALS[owner].get(name)
