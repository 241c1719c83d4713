"""Which two columns of a table are the ends of its edges."""

import re
from collections.abc import Sequence
from typing import TypeAlias

ColumnChoice: TypeAlias = str | int | None
"""A column's name, or its position from 0."""

# In order of precedence: a knowledge graph with "head" and "tail" may also cite a "source".
ROLES = (
    ("head", "tail"),
    ("subject", "object"),
    ("source", "target"),
    ("source", "destination"),
    ("source", "dest"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("src", "trg"),
    ("from", "to"),
    ("origin", "destination"),
    ("origin", "dest"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("citing", "cited"),
    ("parent", "child"),
    ("start", "end"),
)
TWO_MODE_ROLES = (("user", "item"), ("user", "movie"), ("user", "product"))
# These are also plausible as ids, so a text file needs more evidence to take them for a header.
WEAK_ROLES = (
    ("u", "v"),
    ("i", "j"),
    ("row", "col"),
    ("row", "column"),
    *TWO_MODE_ROLES,
    ("person", "friend"),
    ("user", "friend"),
    ("follower", "followee"),
)
NUMBERED = re.compile(r"(?:node|vertex|id|user|entity|protein|gene|person|name)(?:id)?([12ab])")
FILLER = re.compile(r"^(?:node|vertex|id)+|(?:node|vertex|id|index|idx|name)+$")
NEO4J_END = re.compile(r'(?i)[^:]*:(start|end)_id\s*(?:\((.*)\))?(?:\{.*\})?"?')
"""With its id space, if it names one."""
TYPED_ID = re.compile(r'(?i)"?([a-z]\w*?)_?\d*\.id"?')


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def named_ends(header: Sequence[str], weak: bool = True) -> tuple[int, int] | None:
    """The columns that have one of the usual pairs of names."""
    if list(header) == ["", "0", "1"]:  # What pandas writes for a frame without names.
        return 1, 2
    sides = [found[1].lower() if (found := NEO4J_END.fullmatch(x)) else "" for x in header]
    if sides.count("start") == sides.count("end") == 1:
        return sides.index("start"), sides.index("end")
    plain = [_plain(name) for name in header]
    roles = [FILLER.sub("", name) for name in plain]
    pairs = ROLES + WEAK_ROLES if weak else ROLES
    for pair in pairs:
        # "source" wins over "source_name" and "source_id", and these two are a tie.
        for names in (plain, roles):
            if all(names.count(role) == 1 for role in pair):
                return names.index(pair[0]), names.index(pair[1])
        # "target_user" and "source_user", or "user_from" and "user_to".
        for at, name in enumerate(plain):
            for rest in (name.removeprefix(pair[0]), name.removesuffix(pair[0])):
                other = (
                    name.replace(pair[0], pair[1], 1)
                    if name.startswith(pair[0])
                    else rest + pair[1]
                )
                if pair in ROLES and rest != name and rest.isalpha() and other in plain:
                    return at, plain.index(other)
    numbered = [(m[1], at) for at, name in enumerate(plain) if (m := NUMBERED.fullmatch(name))]
    if weak and [mark for mark, _ in sorted(numbered)] in (["1", "2"], ["a", "b"]):
        return min(numbered)[1], max(numbered)[1]
    return None


def usual_ends(header: Sequence[str]) -> tuple[int, int] | None:
    """The same for a row that is known to be a header. `Forum.id` could also be a web address."""
    typed = [at for at, name in enumerate(header) if TYPED_ID.fullmatch(name)]
    return named_ends(header) or ((typed[0], typed[1]) if len(typed) == 2 else None)


def names_two_sides(header: Sequence[str] | None, ends: tuple[int, int]) -> bool:
    """Whether the ends are named for different types of nodes, such as users and items."""
    if not header or max(ends) >= len(header):
        return False
    names = [header[end] for end in ends]
    if all(spaces := [NEO4J_END.fullmatch(name) for name in names]):
        return len({found[2] for found in spaces if found}) == 2
    first, second = (FILLER.sub("", _plain(name)) for name in names)
    if (first, second) in TWO_MODE_ROLES or (second, first) in TWO_MODE_ROLES:
        return True
    types = [_plain(found[1]) for name in names if (found := TYPED_ID.fullmatch(name))]
    if len(types) < 2 or named_ends(names):
        return False
    # A query's variables are short, as in n.id. ParentComment or PersonB is the same type again.
    shorter, longer = sorted(types, key=len)
    return len(shorter) > 2 and not longer.endswith(shorter) and shorter[:-1] != longer[:-1]


def is_name(choice: ColumnChoice) -> bool:
    return isinstance(choice, str) and not choice.isdecimal()


def find_name(name: str, header: Sequence[str]) -> int | None:
    for spelling in (str, _plain):
        matches = [at for at, column in enumerate(header) if spelling(column) == spelling(name)]
        if len(matches) == 1:
            return matches[0]
    return None


def find_column(option: str, choice: str | int, header: Sequence[str] | None, width: int) -> int:
    """The position of the column that a user chose with `option`."""
    if is_name(choice):
        if (found := find_name(str(choice), header or ())) is None:
            raise ValueError(f"`{option}={choice!r}` does not name one column: {_known(header)}")
        return found
    if not 0 <= int(choice) < width:
        raise ValueError(f"`{option}` must be a position from 0 to {width - 1}, got {choice}")
    return int(choice)


def _known(header: Sequence[str] | None) -> str:
    return f"the columns are {', '.join(map(repr, header[:12]))}" if header else "it has no header"


def choose_ends(
    header: Sequence[str] | None,
    width: int,
    source: ColumnChoice,
    target: ColumnChoice,
    starts_with_integers: bool = False,
) -> tuple[int, int]:
    """The positions of the source and the target. Raises `ValueError` if they are unclear."""
    if width < 2:
        raise ValueError("there is only one column, but an edge needs two ids: add the other")
    usual = usual_ends(header) if header else None
    if usual is None and (width == 2 or (starts_with_integers and not header)):
        usual = (0, 1)

    first = None if source is None else find_column("source", source, header, width)
    second = None if target is None else find_column("target", target, header, width)
    if usual is not None:
        if first is None:
            first = usual[1] if second == usual[0] else usual[0]
        if second is None:
            second = usual[0] if first == usual[1] else usual[1]
    if first is None or second is None:
        raise ValueError(
            f"it is unclear which of the {width} columns are the ends of an edge "
            f"({_known(header)}): give `source` and `target`, each a name or a position from 0"
        )
    if first == second:
        raise ValueError(f"`source` and `target` are both column {first}: choose two columns")
    return first, second
