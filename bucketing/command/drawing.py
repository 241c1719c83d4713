"""What `bucketing dot` puts out."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..files.atomic import replacing

if TYPE_CHECKING:
    from graphviz import Digraph

SOURCE_SUFFIXES = (".dot", ".gv")
PICTURE_SUFFIXES = (".svg", ".png", ".pdf")


def write_dot(dot: "Digraph", out: Path | None) -> None:
    if out is None:
        print(dot.source, end="")
        return
    suffix = out.suffix.lower()
    if suffix not in SOURCE_SUFFIXES + PICTURE_SUFFIXES:
        raise ValueError(
            f"{out}: use one of the suffixes {', '.join(SOURCE_SUFFIXES + PICTURE_SUFFIXES)}"
        )
    # A missing `dot` program raises a RuntimeError that says what to install.
    content = dot.source.encode() if suffix in SOURCE_SUFFIXES else dot.pipe(format=suffix[1:])
    with replacing(out) as file:
        file.write(content)
