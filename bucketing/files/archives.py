"""Choose the graph among the named arrays of an archive."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .questions import question
from .read_options import ReadOptions

MAX_NAMES_SHOWN = 12
NAMES_A_GRAPH = re.compile(
    r"(?i)edges|edge_?(index|list)|links|a|adj(acency)?(_?matrix)?|network|graph"
)
NAMES_SOMETHING_ELSE = re.compile(r"(?i)feat|attr|label|mask|group|coord|^pos|^[xy]$")


class Member(NamedTuple):
    name: str
    shape: tuple[int, ...]
    is_sparse: bool


def choose_member(members: Sequence[Member], options: ReadOptions) -> Member:
    """The one that `array` names, or else the only graph, or the only one that is named so."""
    tables = [member for member in members if len(member.shape) == 2]
    if options.array is not None:
        found = [member for member in tables if member.name == options.array]
    else:
        found = [member for member in tables if NAMES_A_GRAPH.fullmatch(member.name)]
        found = found or [member for member in tables if _may_be_graph(member)]
    if len(found) == 1:
        return found[0]
    if not tables:
        raise ValueError(
            "it holds no sparse matrix and no array of edges: save the ids in shape (2, edges)"
        )
    readings = {
        f"the graph is the array of shape {member.shape} named {member.name!r}": (
            f"`array={member.name!r}`"
        )
        for member in (found or tables)[:MAX_NAMES_SHOWN]
    }
    if options.array is not None:
        raise question(f"it has no array named {options.array!r}", [], readings)
    raise question("it is unclear which of its arrays is the graph", [], readings)


def _may_be_graph(member: Member) -> bool:
    rows, columns = member.shape
    has_the_shape = member.is_sparse or 2 in member.shape or rows == columns > 1
    return has_the_shape and not NAMES_SOMETHING_ELSE.search(member.name)
