"""ONNX and TFLite models."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...computation.operators import OpGraph
from ..atomic import PathName
from ..foreign import refuse_lfs_pointer
from ..read_options import Reading, ReadOptions

if TYPE_CHECKING:
    from ..input_file import InputFile

TFLITE_MARK = b"TFL3"


class Model(NamedTuple):
    """The operator graphs of a model file."""

    format: str
    """Either "ONNX" or "TFLite"."""
    subgraphs: list[OpGraph]
    """The main one first."""


def read_model(model: PathName | bytes) -> Model:
    """Load an ONNX or TFLite model, whichever its content is.

    Args:
        model: the file, or its bytes. Weights in other files are never opened, and have no value.

    Raises:
        ImportError: without the package of that format.
        ValueError: if it is damaged, or is in neither format.
    """
    if isinstance(model, bytes | bytearray | memoryview):
        return _parse(bytes(model))
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"expected a path or bytes, got {type(model).__name__}: serialize it first")
    from ..input_file import open_input

    try:
        with open_input(os.fspath(model)) as file:
            return _load(file)
    except ValueError as error:
        raise ValueError(f"{Path(model)}: {error}") from None


def read_dependencies(file: "InputFile", options: ReadOptions) -> Reading:
    model = _load(file)
    main, nested = model.subgraphs[0], len(model.subgraphs) - 1
    notes: tuple[str, ...] = ()
    if nested:
        notes = (f"this is the model's main graph, without its {nested} other subgraphs",)
    return Reading(main.dependencies(), notes, operators=main)


def _load(file: "InputFile") -> Model:
    refuse_lfs_pointer(file.head(100))
    with file.plain_path() as path:
        return _parse(path.read_bytes())  # Mapped weights would change with the next export.


def _parse(data: bytes) -> Model:
    kind = "TFLite" if data[4:8] == TFLITE_MARK else "ONNX"
    try:
        if kind == "TFLite":
            from .tflite_model import ERRORS, subgraphs
        else:
            from .onnx_model import ERRORS, subgraphs
    except ImportError as error:
        raise ImportError(
            f"reading {kind} needs its package: pip install {kind.lower()}"
        ) from error
    try:
        return Model(kind, subgraphs(data))
    except ERRORS as error:
        what = "a TFLite model" if kind == "TFLite" else "ONNX, and it lacks TFLite's mark"
        raise ValueError(
            f"it cannot be read as {what} ({error}): it is damaged or truncated, or in "
            "another format, so export or download it again"
        ) from None
