"""Second looks at what `outline` decided from the first lines, now that all edges are known."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from ...graph.nodes import distinct_ids
from ...tables.numbering import RowError
from ..read_options import ReadOptions
from .header import MAX_TITLE_ROWS
from .outline import SAMPLE_ROWS, Outline
from .syntax import INTEGER, NUMBER

MIN_ROWS_TO_DOUBT = 4
MAX_NAMES_TO_DOUBT = 10_000  # In a larger file, such a row is reported as a typo.
RARE = 0.01
ONE_WORD = re.compile(r"[^\W\d_]+|[a-z_ -]+")
NAMES_A_COLUMN = re.compile(r"(?i)(^|[ _.-])(id|name|node|vertex|key|label)s?$")


def starts_with_counts(src: Ids, dst: Ids) -> bool:
    """Whether the first row gives the numbers of nodes and of further rows, and is no edge."""
    if len(src) < 2 or dst[0] != len(src) - 1:
        return False
    nodes = distinct_ids((src[1:], dst[1:]))
    return bool(src[0] == len(nodes)) and not np.isin([src[0], dst[0]], nodes).all()


def title_words(text: str) -> list[str]:
    """A damaged edge may have any separator."""
    return re.findall(r'[^\s,;|"]+', text)


def check_titles(outline: Outline, src: Ids, dst: Ids, names: NDArray[np.object_] | None) -> None:
    """A skipped row must not be a damaged edge."""
    for line, text in outline.titles:
        fields = title_words(text)
        if all(map(INTEGER.fullmatch, fields)):
            counts = {str(len(src))} | (
                {str(len(distinct_ids((src, dst))))} if len(fields) == 1 else set()
            )
            is_edge = outline.header is None and not counts & set(fields)
        elif names is None:
            is_edge = outline.header is None and all(map(NUMBER.fullmatch, fields[:2]))
        else:
            is_edge = outline.header is None and any((names == field).any() for field in fields[:2])
        if is_edge:
            raise ValueError(
                f"line {line} has other columns or separators than the rest, but looks like an "
                "edge: correct it or, if it is a title, put # before it"
            )


def check_text_header(
    outline: Outline, src: Ids, dst: Ids, names: NDArray[np.object_], options: ReadOptions
) -> None:
    """Among text ids, nothing sets a header apart from an edge but its words."""
    ask = "may be a header or an edge: say which with `header=True` or `header=False`"
    if outline.is_header_guessed:
        raise ValueError(f"line {outline.skipped_lines} {ask}")
    if not options.text_ids and len(names) <= MAX_NAMES_TO_DOUBT:
        is_text = np.array([not NUMBER.fullmatch(name) for name in names], bool)
        rows = np.flatnonzero(is_text[src] | is_text[dst])
        if 0 < len(rows) <= len(src) - 2 and rows[-1] == len(rows) - 1 < MAX_TITLE_ROWS:
            remedy = "put # before it if it is a title, or give `text_ids=True`"
            raise RowError(0, f"is text above rows of integers: {remedy}")
    if outline.header is not None:
        for_src, for_dst = (names == outline.header[end] for end in outline.ends)
        if for_src.any() and for_dst.any() and (again := for_src[src] & for_dst[dst]).any():
            raise RowError(int(again.argmax()), "repeats the header: remove that line")
    elif options.header is None and _may_be_header(src, dst, names):
        raise RowError(0, f"has two names that occur nowhere else, so it {ask}")


def _may_be_header(src: Ids, dst: Ids, names: NDArray[np.object_]) -> bool:
    """Not if one of the first row's names recurs, or if other rows are just like it."""
    first = [src[0], dst[0]]
    if len(src) < 2 or any((ends[1:] == end).any() for ends in (src, dst) for end in first):
        return False
    occurs_once = np.bincount(np.concatenate([src, dst])) == 1
    others_alone = np.count_nonzero(occurs_once[src[1:]] & occurs_once[dst[1:]])
    header, sample = names[first], names[np.concatenate([src[1:SAMPLE_ROWS], dst[1:SAMPLE_ROWS]])]
    own, below = set(map(_kind, header)), set(map(_kind, sample))
    if len(src) >= MIN_ROWS_TO_DOUBT:
        return own == {"word"} or not own & below or bool(others_alone < RARE * len(src))
    if (own == {"code"}) != (below == {"code"}):
        return True
    return not others_alone and not set(map(_series, header)) & set(map(_series, sample))


def _series(name: str) -> str:
    """The same for u1 and u2, and for a and b."""
    return re.sub(r"\d+|^.$", "", name)


def _kind(name: str) -> str:
    """Only a "word" is as likely to name a column as a node."""
    if NAMES_A_COLUMN.search(name) or (len(name) > 1 and ONE_WORD.fullmatch(name)):
        return "word"
    return "code" if re.search(r"\d", name) else "letter" if len(name) == 1 else "proper name"


def spelling_notes(names: NDArray[np.object_]) -> list[str]:
    """Ids are compared exactly, which a typed file may not have meant."""
    spellings: dict[str, str] = {}
    for name in names if len(names) <= MAX_NAMES_TO_DOUBT else ():
        other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        if other != name:
            return [f"{other!a} and {name!a} are spelled differently, and so are two nodes"]
    return []


def check_comments(lines: Iterable[tuple[int, str]], outline: Outline) -> None:
    for number, text in lines:
        if outline.syntax.is_comment(text) and _could_be_edge(text, outline):
            first = outline.syntax.split(text)[0]
            raise ValueError(
                f"line {number} may be a comment or an edge from {first!r}: "
                "give `comments=''` if it is an edge, or `comments='#%'` if it is a comment"
            )


def _could_be_edge(comment: str, outline: Outline) -> bool:
    fields = outline.syntax.split(comment)
    return len(fields) == outline.width and all(fields) and bool(re.match(r"\s*[#%]\w", comment))
