"""Node features that a layer's caller may change afterwards, as in `x += layer(x, ...)`.

The backward pass of PyG and DGL reads gathered rows, so ours has to read a copy.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from bucketing_kernels.formulas.derivatives import Wanted, tables_read
from bucketing_kernels.formulas.program import parse

IsExposed: TypeAlias = Callable[[Any], bool]


def is_changeable(tensor: Any) -> bool:
    """torch lets nobody change a leaf that gets a gradient."""
    is_table = isinstance(tensor, Tensor) and tensor.is_floating_point()
    return is_table and not (tensor.is_leaf and tensor.requires_grad)


def shares_memory_with(inputs: Iterable[Any]) -> IsExposed:
    """It does not keep them alive."""
    storages = set(map(_storage, inputs)) - {None}
    return lambda tensor: _storage(tensor) in storages


def with_copies(is_exposed: IsExposed, text: str, operands: list[Tensor]) -> list[Tensor]:
    """The program's operands, with a copy of each exposed table that its backward pass reads."""
    if not torch.is_grad_enabled():
        return operands
    program = parse(text, True)
    wanted = [Wanted(at, "", "float32") for at, each in enumerate(operands) if each.requires_grad]
    read = tables_read(program, tuple(wanted))
    return [
        operand.clone()
        if at in read and place in ("source", "node") and is_exposed(operand)
        else operand
        for at, (place, operand) in enumerate(zip(program.places, operands, strict=True))
    ]


def _storage(tensor: Any) -> StorageWeakRef | None:
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)
    return StorageWeakRef(tensor.untyped_storage()) if is_plain else None
