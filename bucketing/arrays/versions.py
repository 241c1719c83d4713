"""The oldest versions of the libraries whose private names we call. pyproject.toml has the same."""

import re
from types import ModuleType

OLDEST = {"torch": (2, 11), "torch_geometric": (2, 7), "jax": (0, 7)}


def require_recent(library: ModuleType) -> None:
    """Raises `ImportError` for an older one."""
    name, version = library.__name__, str(library.__version__)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST[name]:
        oldest = ".".join(map(str, OLDEST[name]))
        raise ImportError(
            f"bucketing needs {name} {oldest} or later, but {version} is installed: "
            f"pip install '{name}>={oldest}'"
        )
