"""DIMACS: a line `p KIND NODES EDGES`, and a line for each edge among the nodes 1, 2, ...

A letter begins each line: `a` for an arc, `e` for an undirected edge, `c` for a comment. Any values
follow the ends.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bucketing_kernels.ordering import Ids

from ...backends import numba_repays
from ...graph import Graph
from ...graph.frozen import freeze
from ...tables.arrow import offsets_and_text
from ...tables.features import Numbers, to_numbers
from ...tables.numbering import RowError
from ..input_file import InputFile
from ..questions import EXPORT
from ..read_options import UNDIRECTED_NOTE, Reading, ReadOptions, check_declared_nodes
from ..text.chunks import read_chunks
from ..text.fields import FieldRows, plain_integers
from ..text.outline import sample_lines
from ..text.row_stream import RowStream
from ..text.syntax import BLANKS, Line, words_of

COMMENTS = "cC#%"
ARC, EDGE = b"ae"
OTHER_LETTERS = list(b"cndvx")
"""Comments, and what describes the nodes."""
SECONDS_SAVED_PER_BYTE = 3e-9
REMEDY = "correct it, or download it again"


class Problem(NamedTuple):
    line: Line
    nodes: int
    edges: int


class Part(NamedTuple):
    """What one chunk holds."""

    src: Ids
    dst: Ids
    values: Numbers | None
    arcs: int
    has_values: bool


def read_dimacs(file: InputFile, options: ReadOptions) -> Reading:
    problem, keeps_values = _find_problem(file, options), options.wants_values()
    delimiter = options.delimiter or next((x for x in ",;|" if x in problem.line.text), BLANKS)
    as_rows = dataclasses.replace(options, comments=COMMENTS, delimiter=delimiter, header=False)
    may_scan = not keeps_values and numba_repays(file.size * SECONDS_SAVED_PER_BYTE)
    parts = list(
        RowStream(file, as_rows).map(
            lambda rows: _read_part(rows, problem, keeps_values),
            shortcut=lambda chunk: _scan_part(chunk, problem) if may_scan else None,
        )
    )
    src = freeze(np.concatenate([part.src for part in parts], dtype=np.int64))
    dst = freeze(np.concatenate([part.dst for part in parts], dtype=np.int64))
    arcs = sum(part.arcs for part in parts)
    if 0 < arcs < len(src):
        raise ValueError(f"it has both 'a' lines and 'e' lines: {EXPORT}")
    check_declared_nodes(problem.nodes, len(src), options)
    is_whole = bool(arcs) or _lists_both_directions(src, dst)
    # Published files count an undirected edge once or twice, however often they list it.
    counts = [len(src)] if arcs else [len(src), len(src) / 2 if is_whole else 2 * len(src)]
    if problem.edges not in counts:
        raise ValueError(
            f"line {problem.line.number} declares {problem.edges:,} edges, but it has "
            f"{len(src):,}, so it is truncated or damaged: {REMEDY}"
        )
    values = [part.values for part in parts if part.values is not None]
    features = freeze(np.concatenate(values)[:, None]) if values else None
    graph = Graph(src, dst, range(1, problem.nodes + 1), edge_features=features)
    has_values = any(part.has_values for part in parts)
    if is_whole:
        return Reading(graph, (), has_values, is_symmetric=not arcs)
    return Reading(graph.undirected(), (UNDIRECTED_NOTE,), has_values, is_symmetric=True)


def _find_problem(file: InputFile, options: ReadOptions) -> Problem:
    """Only comments and titles stand above it."""
    quiet = dataclasses.replace(options, progress=None)
    lines = sample_lines(read_chunks(file, quiet), COMMENTS)[1]
    for line in itertools.takewhile(lambda line: not _is_edge(line), lines):
        match words_of(line.text.lower()):
            case ["p", "cnf" | "wcnf" | "sat" | "aux" as kind, *_]:
                raise ValueError(
                    f"line {line.number} declares the DIMACS kind {kind!r}, which is no graph: "
                    "give the file with the 'a' or 'e' lines"
                )
            case ["p", _, nodes, edges, *_] if _is_count(nodes) and _is_count(edges):
                return Problem(line, int(nodes), int(edges))
    raise ValueError(
        "it has no line such as 'p sp NODES EDGES' above its edges, as DIMACS has: add that line"
    )


def _is_count(word: str) -> bool:
    return word.isdecimal() and len(word) < 19


def _is_edge(line: Line) -> bool:
    letter, *ends = words_of(line.text.lower())[:3] or [""]
    return letter in ("a", "e") and len(ends) == 2 and all(map(_is_count, ends))


def _scan_part(chunk: bytes, problem: Problem) -> Part | None:
    """With the edge lists' kernel, if every line is a sound edge like the first. Else None."""
    from bucketing_kernels.text.scanning import Rules, scan_integers

    width, data = len(chunk[: chunk.find(b"\n")].split()), np.frombuffer(chunk, np.uint8)
    if chunk[:2] not in (b"a ", b"e ") or not 3 <= width <= 8:
        return None
    scanned = scan_integers(chunk, Rules(BLANKS, "", "", False, False, width, (1, 2)))
    begins_alike = (data[:-2] == ord("\n")) & (data[1:-1] == data[0]) & (data[2:] == data[1])
    if scanned is None or len(scanned.ids[0]) != np.count_nonzero(begins_alike) + 1:
        return None
    src, dst = scanned.ids
    if min(src.min(), dst.min()) < 1 or int(max(src.max(), dst.max())) > problem.nodes:
        return None
    return Part(src, dst, None, len(src) if data[0] == ARC else 0, width > 3)


def _read_part(rows: FieldRows, problem: Problem, keeps_values: bool) -> Part:
    rows = rows.without_empty_fields()
    (offsets, text), is_below = offsets_and_text(rows.fields), rows.lines > problem.line.number
    starts, lengths = rows.starts[is_below], rows.lengths[is_below]
    letters = np.where(rows.sizes[starts] == 1, text[offsets[starts]] | ord(" "), 0)  # Lower case.
    is_bare = (lengths == 2) & (text[offsets[starts]] - ord("0") < 10)  # As PACE writes edges.
    letters[is_bare], starts, lengths = EDGE, starts - is_bare, lengths + is_bare
    is_edge = (letters == ARC) | (letters == EDGE)
    if (is_unknown := ~is_edge & ~np.isin(letters, OTHER_LETTERS)).any():
        fault = "does not begin with a, e, n or c, as DIMACS does below its p line: correct it"
        raise RowError(int(starts[is_unknown.argmax()]), fault)
    has_values = bool((lengths[is_edge] > 3).any() or (letters == ord("n")).any())
    starts, lengths = starts[is_edge], lengths[is_edge]
    if (is_short := lengths < 3).any():
        raise RowError(int(starts[is_short.argmax()]), f"lacks an end of its edge: {REMEDY}")
    if keeps_values and (is_other := lengths != 4).any():
        fault = "does not have exactly one value after its ends: leave `features` out"
        raise RowError(int(starts[is_other.argmax()]), fault)
    src, dst = (_ids(rows, starts + column, problem.nodes) for column in (1, 2))
    values = _values(rows, starts + 3) if keeps_values else None
    return Part(src, dst, values, int(np.count_nonzero(letters == ARC)), has_values)


def _ids(rows: FieldRows, places: Ids, nodes: int) -> Ids:
    fields = rows.take(places)
    if (ids := plain_integers(fields)) is None:  # Padded with zeros, or at fault.
        is_id = pc.match_substring_regex(fields, "^[0-9]{1,18}$")
        ids = np.asarray(pc.if_else(is_id, fields, "0").cast(pa.int64()))
    if (is_outside := (ids < 1) | (ids > nodes)).any():
        at = int(is_outside.argmax())
        found = fields[at].as_buffer().to_pybytes()[:60].decode(errors="replace")
        raise RowError(
            int(places[at]), f"has the id {found!r}, but the nodes are 1 to {nodes:,}: {REMEDY}"
        )
    return ids


def _values(rows: FieldRows, places: Ids) -> Numbers:
    try:
        return to_numbers(rows.take(places))
    except RowError as error:
        raise RowError(int(places[error.row]), error.message) from None


def _lists_both_directions(src: Ids, dst: Ids) -> bool:
    """The format forbids that, but many of its best known files do it."""
    if not np.array_equal(np.bincount(src), np.bincount(dst)):
        return False
    forward, backward = np.lexsort((dst, src)), np.lexsort((src, dst))
    return np.array_equal(dst[forward], src[backward])
