"""Remove from a chunk of lines what Arrow would misread: comments, empty rows, stray blanks."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from ...tables.arrow import from_numpy, to_numpy
from .syntax import Syntax

Bytes: TypeAlias = NDArray[np.uint8]
Mask: TypeAlias = NDArray[np.bool_]

LF, CR, TAB, SPACE, QUOTE = b'\n\r\t "'


def tidy(data: Bytes, syntax: Syntax, marks: bytes, has_quotes: bool) -> Bytes:
    """`marks` are those comment and remark marks that occur. The result's lines end in LF."""
    data = np.concatenate([np.full(1, LF, np.uint8), data])
    _substitute(data, CR, LF)
    delimiter = ord(syntax.delimiter)
    if delimiter == SPACE:
        _substitute(data, TAB, SPACE)
        data = _drop(data, _pairs(data == SPACE, data <= SPACE))
        data = _drop(data, np.roll(_pairs(data == LF, data == SPACE), 1))
    else:
        data = _drop_indents(data, bytes([SPACE, TAB, delimiter]), b"\n")
        if marks:
            data = _drop_indents(data, b" \t", marks)
        if has_quotes:
            data = _drop_blanks_before_quotes(data, delimiter)
    return _drop_comments(data, syntax, marks) if marks else data


def is_among(data: Bytes, values: bytes) -> Mask:
    """Much faster than np.isin for a few values."""
    found = data == values[0] if values else np.zeros(len(data), bool)
    for value in set(values[1:]):
        found |= data == value
    return found


def _pairs(this: Mask, following: Mask) -> Mask:
    """Overwrites `this`."""
    this[:-1] &= following[1:]
    this[-1] = False
    return this


def _substitute(data: Bytes, old: int, new: int) -> None:
    data ^= (data == old).view(np.uint8) * np.uint8(old ^ new)


def _drop(data: Bytes, is_dropped: Mask) -> Bytes:
    if not is_dropped.any():
        return data
    bits = pa.py_buffer(np.packbits(~is_dropped, bitorder="little"))
    kept = pa.Array.from_buffers(pa.bool_(), len(data), [None, bits])
    return to_numpy(from_numpy(data).filter(kept))


def _drop_spans(data: Bytes, starts: Ids, stops: Ids) -> Bytes:
    """The spans ascend and do not overlap."""
    if not len(starts):
        return data
    lengths = np.diff(np.column_stack([starts, stops]).ravel(), prepend=0, append=len(data))
    return _drop(data, np.repeat(np.arange(len(lengths)) % 2 == 1, lengths))


def _runs(is_member: Mask) -> tuple[Ids, Ids]:
    """Where each run of True starts and stops. The first and the last entry are False."""
    changes = np.flatnonzero(is_member[1:] != is_member[:-1]) + 1
    return changes[0::2], changes[1::2]


def _drop_indents(data: Bytes, fillers: bytes, followers: bytes) -> Bytes:
    """Drop the runs of `fillers` that begin a line and end at one of `followers`."""
    is_filler = is_among(data, fillers)
    if not _pairs(data == LF, is_filler).any():
        return data
    starts, stops = _runs(is_filler)
    is_dropped = (data[starts - 1] == LF) & is_among(data[stops], followers)
    return _drop_spans(data, starts[is_dropped], stops[is_dropped])


def _drop_blanks_before_quotes(data: Bytes, delimiter: int) -> Bytes:
    if not ((data[:-1] == SPACE) & (data[1:] == QUOTE)).any():
        return data
    starts, stops = _runs(data == SPACE)
    opens = (data[stops] == QUOTE) & np.isin(data[starts - 1], (delimiter, LF))
    # After an odd number of quotes, this one is inside a field.
    opens &= np.searchsorted(np.flatnonzero(data == QUOTE), stops) % 2 == 0
    return _drop_spans(data, starts[opens], stops[opens])


def _drop_comments(data: Bytes, syntax: Syntax, marks: bytes) -> Bytes:
    ends_line = data == LF
    comment_marks = bytes(set(marks) & set(syntax.comments.encode()))
    begins = np.roll(ends_line, 1) & is_among(data, comment_marks)
    if syntax.remarks:
        begins |= _pairs(
            data == SPACE, is_among(data, bytes(set(marks) & set(syntax.remarks.encode())))
        )
    events = np.flatnonzero(begins | ends_line)
    return _drop(data, np.repeat(begins[events], np.diff(events, append=len(data))))
