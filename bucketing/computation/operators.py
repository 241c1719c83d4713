"""Operator graphs, as model files hold them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..graph import Graph


class Operand(NamedTuple):
    """A value in an `OpGraph`: an input, a constant, or what an operation produces."""

    name: str
    shape: tuple[int | str | None, ...] | None = None
    """None if it is unknown. A dimension is a size, a symbol, or None."""
    value: NDArray[Any] | None = None
    """A NumPy array, for a constant that is stored in the model."""


class Operation(NamedTuple):
    """A step of an `OpGraph`, with a unique `name` and a `kind` such as "Conv"."""

    name: str
    kind: str
    inputs: Sequence[str | None] = ()
    """Operands' names, with None for an optional one that is left out."""
    outputs: Sequence[str | None] = ()
    captures: Sequence[str] = ()
    """The operands that its nested subgraphs read."""

    @property
    def reads(self) -> list[str]:
        """Each operand that it waits for, once."""
        return [name for name in dict.fromkeys([*self.inputs, *self.captures]) if name is not None]


Named = TypeVar("Named", Operand, Operation)


class OpGraph:
    """Operations that read and write operands.

    Args:
        operands: every value that is read or written. The attribute is a dict by name.
        operations: in any order, which numbers them. The attribute is a dict by name.
        inputs: the names of the operands that the graph is given.
        outputs: the names of those that it returns.
        name: the graph's own name.

    Raises:
        ValueError: for a repeated name, an unknown operand, or an operand with two producers.
    """

    def __init__(
        self,
        operands: Iterable[Operand],
        operations: Iterable[Operation],
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        name: str = "",
    ) -> None:
        self.name, self.inputs, self.outputs = name, tuple(inputs), tuple(outputs)
        self.operands, self.operations = _by_name(operands), _by_name(operations)
        self._producers: dict[str, int] = {}
        self._check_known("the graph", self.inputs + self.outputs)
        given = set(self.inputs)
        for index, operation in enumerate(self.operations.values()):
            self._check_known(
                f"operation {operation.name!r}", [*operation.reads, *operation.outputs]
            )
            for output in filter(None, operation.outputs):
                if output in self._producers or output in given:
                    first = (
                        "the graph's input"
                        if output in given
                        else repr(self._producer_name(output))
                    )
                    raise ValueError(
                        f"operand {output!r} has two producers, {first} and {operation.name!r}: "
                        "give each its own operand"
                    )
                self._producers[output] = index

    def _check_known(self, user: str, names: Iterable[str | None]) -> None:
        for name in names:
            if name is not None and name not in self.operands:
                raise ValueError(
                    f"{user} uses the unknown operand {name!r}: add it to the operands"
                )

    def _producer_name(self, operand: str) -> str:
        return list(self.operations)[self._producers[operand]]

    def operation(self, name: str) -> Operation:
        """The operation called `name`. Raises `KeyError` if there is none."""
        if name not in self.operations:
            raise KeyError(f"there is no operation {name!r}: see `operations` for the names")
        return self.operations[name]

    def outputs_of(self, name: str) -> list[Operand]:
        """What the operation `name` produces. Raises `KeyError` if there is none."""
        return [self.operands[output] for output in filter(None, self.operation(name).outputs)]

    def dependencies(self) -> Graph:
        """A node for each operation, in order, and an edge for each operand that one reads from
        another."""
        edges = [
            (self._producers[operand], consumer)
            for consumer, operation in enumerate(self.operations.values())
            for operand in operation.reads
            if operand in self._producers
        ]
        src, dst = np.array(edges, np.int64).reshape(-1, 2).T
        return Graph(src, dst, names=np.array(list(self.operations), object))

    def __repr__(self) -> str:
        return f"<OpGraph {self.name!r} of {len(self.operations):,} operations>"


def _by_name(items: Iterable[Named]) -> dict[str, Named]:
    found: dict[str, Named] = {}
    for item in items.values() if isinstance(items, Mapping) else items:
        if item.name in found:
            raise ValueError(
                f"two {type(item).__name__.lower()}s are named {item.name!r}: rename one"
            )
        found[item.name] = item
    return found


def unique_names(names: Sequence[str], kinds: Sequence[str]) -> list[str]:
    """Model files leave names out, or repeat them. Those get their position added."""
    taken, used, result = set(names), set(), []
    for position, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        if not name or name in used:
            name = f"{name or kind}_{position}"
            while name in taken or name in used:
                name += "_"
        used.add(name)
        result.append(name)
    return result
