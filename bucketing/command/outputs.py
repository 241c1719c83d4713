"""Keep the input safe from the outputs."""

import os
from pathlib import Path


def check_outputs(file: str, *outputs: Path | None) -> None:
    """Raise `ValueError` if an output has no folder, is named twice, or is the input `file`."""
    paths = [path for path in outputs if path is not None]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError(f"{paths[0]} is named for two outputs: give each its own file")
    for path in paths:
        if not path.resolve().parent.is_dir():
            raise ValueError(f"{path}: there is no folder {path.parent}: create it first")
        if path.exists():
            source = os.fstat(0) if file == "-" else os.stat(file)
            if os.path.samestat(source, path.stat()):
                raise ValueError(f"{path} is the input, which is never overwritten: choose another")
