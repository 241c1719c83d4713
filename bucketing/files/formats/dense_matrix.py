"""A dense matrix as text: an edge from row to column for each value that is not 0.

Only those values are kept of each chunk, so memory follows the edges and not the cells.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bucketing_kernels.ordering import Ids

from ...graph import Graph
from ...graph.frozen import freeze
from ...tables.arrow import offsets_and_text
from ...tables.features import Numbers, to_numbers
from ...tables.numbering import RowError
from ..input_file import InputFile
from ..questions import header_or_not, question
from ..read_options import Reading, ReadOptions
from ..text.fields import FieldRows, plain_integers
from ..text.row_stream import RowStream
from ..text.syntax import NUMBER, SPREADSHEET_ERRORS, Syntax

ZERO = ord("0")
NAMES_THE_ROWS = re.compile(r"(?i)|id|name|node|label|index")
NO_LABEL = re.compile(r"(?i)[-+]?(nan?|inf)")
NOT_UTF_8 = "a label is not UTF-8: name the encoding with `encoding`"


class MatrixFrame(NamedTuple):
    """What surrounds the values."""

    columns: int
    column_labels: list[str] | None
    has_row_labels: bool


class Cells(NamedTuple):
    """Those of one chunk that are not 0."""

    degrees: Ids
    """How many each row has."""
    columns: Ids
    values: Numbers | None
    row_labels: list[str]
    has_weights: bool


def read_dense_matrix(file: InputFile, options: ReadOptions) -> Reading:
    keeps_values = options.wants_values()
    stream = RowStream(file, options, may_have_labels=True)
    frame = _find_frame(stream)
    stream.skips_first_row = frame.column_labels is not None
    parts = list(
        stream.map(
            lambda rows: _read_cells(rows, frame, keeps_values),
            shortcut=lambda chunk: _read_digits(chunk, stream.syntax, frame, keeps_values),
        )
    )
    degrees = np.concatenate([part.degrees for part in parts])
    if frame.column_labels is None and options.header is None:
        _check_first_row(stream, frame, len(degrees))
    features = None
    if keeps_values:
        values = [part.values for part in parts if part.values is not None]
        features = freeze(np.concatenate(values)[:, None])
    graph = Graph(
        freeze(np.repeat(np.arange(len(degrees)), degrees)),
        freeze(np.concatenate([part.columns for part in parts], dtype=np.int64)),
        frame.columns,
        src_nodes=len(degrees) if options.two_mode or len(degrees) != frame.columns else None,
        edge_features=features,
    )
    row_labels = [label for part in parts for label in part.row_labels] or None
    if row_labels and frame.column_labels:
        _check_labels(stream, row_labels, frame.column_labels)
    graph = _with_labels(graph, row_labels, frame.column_labels)
    return Reading(graph, stream.notes, has_unread_values=any(part.has_weights for part in parts))


def _is_label(field: str) -> bool:
    return not (NUMBER.fullmatch(field) or NO_LABEL.fullmatch(field) or field in SPREADSHEET_ERRORS)


def _fields(stream: RowStream, row: int) -> list[str]:
    """Those of one of the first rows, without empty ones at its end."""
    line = stream.first_lines[min(row, len(stream.first_lines) - 1)]
    if "\ufffd" in line.text:
        raise ValueError(NOT_UTF_8)
    fields = stream.syntax.split(line.text)
    while fields and not fields[-1]:
        fields.pop()
    return fields or [""]


def _find_frame(stream: RowStream) -> MatrixFrame:
    """A first row or column is labels if it holds text, or if the corner between them is empty."""
    first, second = _fields(stream, 0), _fields(stream, 1)
    has_header = stream.options.header
    if has_header is None:
        has_labels = any(field and _is_label(field) for field in first[1:])
        lacks_corner = len(second) == len(first) + 1 and len(first) > 2 and _counts_up(first)
        has_header = has_labels or lacks_corner or bool(NAMES_THE_ROWS.fullmatch(first[0]))
    if not has_header:
        has_row_labels = _is_label(first[0])
        if has_row_labels and not _is_label(second[0]) and stream.options.header is None:
            raise question(
                f"line {stream.first_lines[0].number} begins with text, unlike the next (if it is "
                "a title, put # before it)",
                (line.text for line in stream.first_lines),
                {"that row labels the columns": "`header=True`"},
            )
        return MatrixFrame(len(first) - int(has_row_labels), None, has_row_labels)
    if len(second) == len(first) + 1:  # R leaves the corner out.
        return MatrixFrame(len(first), first, has_row_labels=True)
    is_corner = NAMES_THE_ROWS.fullmatch(first[0]) or (
        _is_label(first[0]) and not any(map(_is_label, first[1:]))
    )
    if is_corner or (second[0] and _is_label(second[0])):
        return MatrixFrame(len(first) - 1, first[1:], has_row_labels=True)
    return MatrixFrame(len(first), first, has_row_labels=False)


def _check_first_row(stream: RowStream, frame: MatrixFrame, rows: int) -> None:
    """Numbers can be labels too: if they count up, or if they are distinct and a row too many."""
    fields = _fields(stream, 0)[int(frame.has_row_labels) :]
    is_one_too_many = rows == frame.columns + 1 and len(set(fields)) == len(fields)
    if is_one_too_many or (len(fields) > 2 and _counts_up(fields)):
        raise question(
            f"line {stream.first_lines[0].number} may be labels or values",
            (line.text for line in stream.first_lines),
            header_or_not("labels the columns", "values"),
        )


def _check_labels(stream: RowStream, row_labels: list[str], column_labels: list[str]) -> None:
    """Labels that differ make two sides, unless a slip explains the difference better."""
    options, rows, columns = stream.options, set(row_labels), set(column_labels)
    if rows == columns or options.two_mode:
        return
    if all(map(NUMBER.fullmatch, rows | columns)):
        if options.header is None and not _counts_up(column_labels):
            raise question(
                f"line {stream.first_lines[0].number} may be labels, or values of which the first "
                "is missing: if so, write 0 there",
                (line.text for line in stream.first_lines),
                {"that row labels the columns": "`header=True`"},
            )
    elif {label.casefold() for label in rows} & {label.casefold() for label in columns}:
        raise ValueError(
            f"{min(rows ^ columns)!r} labels only a row or only a column, while others label both: "
            "correct or remove it or, if rows and columns are different nodes, give `two_mode=True`"
        )


def _counts_up(fields: list[str]) -> bool:
    return any(fields == [str(start + at) for at in range(len(fields))] for start in (0, 1))


def _read_digits(
    chunk: bytes, syntax: Syntax, frame: MatrixFrame, keeps_values: bool
) -> Cells | None:
    """If each cell is one digit, as in most matrices, the text itself is an array. Else None."""
    line_bytes = chunk.find(b"\n") + 1
    ending = chunk[2 * frame.columns - 1 : line_bytes]
    is_a_grid = ending in (b"\n", b"\r\n") and len(chunk) % line_bytes == 0
    if not is_a_grid or frame.has_row_labels or len(syntax.delimiter.encode()) > 1:
        return None
    zeros = syntax.delimiter.join("0" * frame.columns).encode() + ending
    most = np.zeros(line_bytes, np.uint8)
    most[: 2 * frame.columns : 2] = 9
    grid = np.frombuffer(chunk, np.uint8).reshape(-1, line_bytes) - np.frombuffer(zeros, np.uint8)
    if (grid > most).any():
        return None
    places = np.flatnonzero(grid != 0)
    starts = np.arange(0, len(chunk), line_bytes)
    degrees = np.diff(np.searchsorted(places, starts), append=len(places))
    columns = (places - np.repeat(starts, degrees)).astype(np.int32) >> 1
    values = grid.take(places).astype(np.int64) if keeps_values else None
    return Cells(degrees, columns, values, [], has_weights=bool(grid.max() > 1))


def _read_cells(rows: FieldRows, frame: MatrixFrame, keeps_values: bool) -> Cells:
    labels = int(frame.has_row_labels)
    starts, sizes, (offsets, text) = rows.starts, rows.sizes, offsets_and_text(rows.fields)
    _check_lengths(rows, frame)
    # Most cells of most matrices are a bare 0, and need no parsing.
    is_zero = (sizes == 1) & (text.take(offsets[:-1], mode="clip") == ZERO)
    is_candidate = (sizes > 0) & ~is_zero
    if labels:
        is_candidate[starts] = False
    places = np.flatnonzero(is_candidate)
    values = _parse(rows, places)
    is_edge = np.flatnonzero(values)
    places, values = places[is_edge], values.take(is_edge)
    degrees = np.diff(np.searchsorted(places, starts), append=len(places))
    columns = places - np.repeat(starts + labels, degrees)
    try:
        row_labels = rows.take(starts).to_pylist() if labels else []
    except UnicodeDecodeError:
        raise ValueError(NOT_UTF_8) from None
    has_weights = bool((values != 1).any())
    kept = values if keeps_values else None
    return Cells(degrees, columns.astype(np.int32), kept, row_labels, has_weights)


def _check_lengths(rows: FieldRows, frame: MatrixFrame) -> None:
    """Empty fields may follow the last column. Beside a row's label, they also stand for 0."""
    width, starts = frame.columns + int(frame.has_row_labels), rows.starts
    offsets = offsets_and_text(rows.fields)[0]
    ends = starts + np.minimum(rows.lengths, width)
    is_wrong = (rows.lengths < width) | (offsets[starts + rows.lengths] > offsets[ends])
    if is_wrong.any():
        row = is_wrong.argmax()
        raise ValueError(
            f"line {rows.lines[row]} has {rows.lengths[row]:,} columns where the first row has "
            f"{width:,}: correct it or, if the first row is a title, put # before that"
        )
    if not frame.has_row_labels and not rows.sizes.all():
        is_short = rows.without_empty_fields().lengths < width
        if is_short.any():
            line = rows.lines[is_short.argmax()]
            raise ValueError(f"line {line} has an empty cell: write 0 where there is no edge")


def _parse(rows: FieldRows, places: Ids) -> Numbers:
    try:
        values = to_numbers(rows.fields if len(places) == len(rows.fields) else rows.take(places))
    except RowError as error:
        raise RowError(int(places[error.row]), error.message) from None
    if not (is_finite := np.isfinite(values)).all():
        fault = "has a missing or infinite value: write 0 where there is no edge"
        raise RowError(int(places[is_finite.argmin()]), fault)
    return values


def _with_labels(
    graph: Graph, row_labels: list[str] | None, column_labels: list[str] | None
) -> Graph:
    """Integer labels become the ids, and others the names."""
    for labels, side in ((row_labels, "row"), (column_labels, "column")):
        if labels and (not all(labels) or len(set(labels)) < len(labels)):
            raise ValueError(f"a {side}'s label is empty or repeats: give each its own")
    are_apart = row_labels and column_labels and set(row_labels) != set(column_labels)
    if graph.two_mode or are_apart:
        by_source = _label_nodes(graph.replace(src_nodes=graph.src_nodes).reversed(), row_labels)
        return _label_nodes(by_source.reversed(), column_labels)
    if row_labels and column_labels and row_labels != column_labels:
        row_of = {label: row for row, label in enumerate(row_labels)}
        graph = graph.replace(dst=np.array([row_of[label] for label in column_labels])[graph.dst])
    return _label_nodes(graph, row_labels or column_labels)


def _label_nodes(graph: Graph, labels: Sequence[str] | None) -> Graph:
    """In a two-mode graph, these are the destinations."""
    if not labels:
        return graph
    ids = plain_integers(pa.array(labels, pa.large_string()))
    if ids is None:
        return graph.replace(names=list(labels))
    src = graph.src if graph.two_mode else freeze(ids[graph.src])
    return graph.replace(src=src, dst=freeze(ids[graph.dst]), nodes=ids)
