"""An adjacency list: each row is a node, and then the nodes that it points to."""

import itertools
import re

import numpy as np
import pyarrow.compute as pc

from bucketing_kernels.ordering import Ids

from ...graph import Graph
from ...graph.frozen import freeze
from ...graph.nodes import distinct_ids, own_names
from ...tables.numbering import missing_id
from ..input_file import InputFile
from ..questions import header_or_not, question
from ..read_options import TEXT_IDS_NOTE, Reading, ReadOptions
from ..text.doubts import spelling_notes
from ..text.fields import FieldRows
from ..text.fitting import as_delimited
from ..text.row_stream import RowsOfIds, RowStream, read_rows_of_ids
from ..text.syntax import INTEGER, NUMBER

LIST_SYNTAX = re.compile(r"[-=]>|[-:=]|[\d :]*[\[{(][\d,\]})]*")


def read_adjacency(file: InputFile, options: ReadOptions) -> Reading:
    stream = RowStream(file, options)
    has_colons = stream.syntax.split(stream.first_lines[-1].text)[0].endswith(":")
    rows = read_rows_of_ids(stream, prepare=lambda rows: _tidy(rows, has_colons))
    starts = np.cumsum(rows.lengths) - rows.lengths
    heads, degrees, names = rows.ids[starts], rows.lengths - 1, rows.names
    dst = freeze(np.delete(rows.ids, starts))
    notes = stream.notes
    if len(heads) and not len(dst):
        cause = "no row has a neighbour, so it is no adjacency list"
        raise question(
            cause, (line.text for line in stream.first_lines), as_delimited(stream.first_lines)
        )
    if names is None and options.header is None:
        _check_for_counts(rows, heads, dst, stream)
    if names is not None:
        _check_names(rows, heads, stream)
        notes += (TEXT_IDS_NOTE, *spelling_notes(names))
    del rows
    src_names = None
    if options.two_mode and names is not None:
        (heads, src_names), (dst, names) = own_names(heads, names), own_names(dst, names)
    src = freeze(np.repeat(heads, degrees))
    if options.two_mode:
        graph = Graph(src, dst, names=names, src_nodes=heads, src_names=src_names)
    else:
        has_lone_nodes = names is None and not degrees.all()
        graph = Graph(src, dst, distinct_ids((heads, dst)) if has_lone_nodes else None, names=names)
    return Reading(graph, notes)


def _tidy(rows: FieldRows, has_colons: bool) -> FieldRows:
    """Spreadsheets pad short rows with empty fields, and people write `1: 2 3`."""
    if has_colons:
        rows = rows._replace(fields=pc.ascii_rtrim(rows.fields, ":"))
    starts = rows.starts
    if (lacks_its_node := rows.sizes[starts] == 0).any():
        raise missing_id(int(starts[lacks_its_node.argmax()]))
    return rows.without_empty_fields()


def _check_for_counts(rows: RowsOfIds, heads: Ids, dst: Ids, stream: RowStream) -> None:
    """A short first row that counts the others, and that has no place among them as a node."""
    if len(heads) < 4 or rows.lengths[0] > 2 or heads[0] != len(heads) - 1:
        return
    if (heads[1:] == heads[0]).any() or (heads[1] <= 1 and not (dst == heads[0]).any()):
        raise question(
            f"line {rows.lines[0]} may hold counts, or a node and its neighbours",
            (line.text for line in stream.first_lines),
            header_or_not("holds counts", "a node and its neighbours"),
        )


def _check_names(rows: RowsOfIds, heads: Ids, stream: RowStream) -> None:
    """Text that may be a header, or lists and weights in another syntax, must not become nodes."""
    names, options = np.asarray(rows.names), stream.options
    if not options.text_ids and (marks := next(filter(LIST_SYNTAX.fullmatch, names), None)):
        raise ValueError(
            f"it has {marks[:60]!r} among its names: remove the arrows or brackets from each row "
            "or, if that is a name, give `text_ids=True`"
        )
    if options.header is not False:
        _check_first_row(rows, heads, stream)
    if options.header and not options.text_ids:
        _check_header_is_not_repeated(rows, heads, stream)
    if options.text_ids or options.two_mode or not all(map(INTEGER.fullmatch, names[heads])):
        return
    if stray := next(itertools.filterfalse(INTEGER.fullmatch, names), None):
        raise ValueError(
            f"each row begins with an integer, but {stray[:60]!r} is none: put the same separator "
            "between all ids or, if that is a name, give `text_ids=True`"
        )


def _check_first_row(rows: RowsOfIds, heads: Ids, stream: RowStream) -> None:
    """A title or a header has no place in the graph below it. Files that were joined repeat it."""
    names, options = np.asarray(rows.names), stream.options
    is_of_first_node = np.repeat(heads == heads[0], rows.lengths)
    is_below, has_row = np.zeros((2, len(names)), bool)
    is_below[rows.ids[~is_of_first_node]] = has_row[heads] = True
    first_row = rows.ids[: rows.lengths[0]]
    if is_below[heads[0]] or not is_below.any():
        return
    # Where every other neighbour has a row, as NetworkX writes them, one without is out of place.
    strangers = first_row[~has_row[first_row]]
    has_stranger = has_row[is_below].all() and len(strangers) > 0
    is_apart = not is_below[first_row].any() and not any(map(NUMBER.fullmatch, names[first_row]))
    cause = f"line {rows.lines[0]} has names that occur nowhere else"
    if has_stranger and not is_apart:
        cause = (
            f"line {rows.lines[0]} lists {names[strangers[0]][:60]!r}, which unlike the "
            "neighbours below has no row of its own"
        )
    shown = (line.text for line in stream.first_lines)
    if options.header is None and (has_stranger or is_apart):
        readings = header_or_not("is a title or a header", "a node and its neighbours")
        raise question(cause, shown, readings)
    if has_stranger and not options.text_ids:
        cause += ": if it is a header too, put # before it"
        raise question(cause, shown, {"it is a node and its neighbours": "`text_ids=True`"})


def _check_header_is_not_repeated(rows: RowsOfIds, heads: Ids, stream: RowStream) -> None:
    names, starts = np.asarray(rows.names), np.cumsum(rows.lengths) - rows.lengths
    fields = stream.syntax.split(stream.first_lines[0].text)
    header = list(filter(None, (field.rstrip(":") for field in fields)))
    if not header:
        return
    is_alike = (rows.lengths == len(header)) & np.isin(heads, np.flatnonzero(names == header[0]))
    for row in np.flatnonzero(is_alike):
        if names[rows.ids[starts[row] : starts[row] + len(header)]].tolist() == header:
            raise ValueError(
                f"line {rows.lines[row]} repeats the header: remove that line or, if it is a node "
                "and its neighbours, give `text_ids=True`"
            )
