"""`min` and `max` as Python has them: a NaN stays if it comes first, and is passed over if not.

numba-cuda always passes over a NaN when it is given two floats, but follows Python when it is
given a tuple. So a user's function is compiled with these two in place of the built-in ones.
"""

import builtins
from collections.abc import Callable
from typing import Any

from numba.cuda.extending import overload


def _as_in_python(builtin: Callable[..., Any]) -> Callable[..., Any]:
    def replacement(*numbers: Any) -> Any:
        return builtin(*numbers)

    def of_one_sequence(*numbers: Any) -> Any:
        return builtin(numbers[0])

    def of_several(*numbers: Any) -> Any:
        return builtin(numbers)

    def choose_implementation(*numbers: Any) -> Callable[..., Any]:
        return of_one_sequence if len(numbers) == 1 else of_several

    overload(replacement, target="cuda")(choose_implementation)
    return replacement


REPLACEMENTS = {"min": _as_in_python(min), "max": _as_in_python(max)}


def replace_min_and_max(scope: dict[str, object]) -> None:
    """Change a copy of a function's globals, where the two may also go by other names."""
    for name, replacement in REPLACEMENTS.items():
        builtin = getattr(builtins, name)
        scope.setdefault(name, builtin)
        scope.update({alias: replacement for alias, value in scope.items() if value is builtin})
