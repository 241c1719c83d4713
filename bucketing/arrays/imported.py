"""The optional libraries, where someone else has imported them.

`torch.compile` must not meet `sys.modules`. It walks through a whole dictionary, which makes CuPy's
lazy modules import others, and then fails since the dictionary has grown. It reads the attributes
of a module one at a time, so `imported` is a module.
"""

import sys
from types import ModuleType
from typing import Any


def _if_imported(name: str) -> Any:
    return property(lambda _: sys.modules.get(name))


class _Imported(ModuleType):
    """Each is a module, or `None`."""

    cupy = _if_imported("cupy")
    dynamo = _if_imported("torch._dynamo")
    jax = _if_imported("jax")
    torch = _if_imported("torch")


imported = _Imported(__name__)
