"""Read two columns of plain integers from delimited text, in one pass.

This is a shortcut, and no judge: at anything unusual it gives up, and the caller's general parser
decides. An id is taken only if printing it gives back the file's digits.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..jit.compiling import borrow, i64, inlined, kernel, load_word, trailing_zeros, u64
from ..ordering import Ids

Bytes: TypeAlias = NDArray[np.uint8]

LF, CR, TAB, SPACE, QUOTE, MINUS, DOT, ZERO, OPENING_BRACE, CLOSING_BRACE = b'\n\r\t "-.0{}'
EACH_BYTE = 0x0101010101010101
MAX_DIGITS = 19
MIN_ROW_BYTES = 4
GAVE_UP = -1

# What a byte may be, as bits.
BLANK, SEPARATES, ENDS_LINE, COMMENTS, REMARKS, QUOTES = (1 << bit for bit in range(6))


class Rules(NamedTuple):
    delimiter: str
    """A space stands for any run of spaces and tabs."""
    comment_marks: str
    remark_marks: str
    """After a blank, these end a row."""
    has_quotes: bool
    has_points: bool
    """Whether ids may end in `.0`."""
    width: int
    ends: tuple[int, int]


class Scanned(NamedTuple):
    ids: Ids
    """`(2, rows)`."""
    has_tight_comment: bool
    """Whether a comment has no blank after its mark."""
    has_attributes: bool
    """Whether a row ends in a remark in braces that is not empty."""


def scan_integers(chunk: bytes, rules: Rules) -> Scanned | None:
    """None if the kernel gave up."""
    roles = np.zeros(256, np.uint8)
    is_spaced = rules.delimiter == " "
    for marks, role in (
        (" \t" if is_spaced else " \t".replace(rules.delimiter, ""), BLANK),
        (" \t" if is_spaced else rules.delimiter, SEPARATES),
        ("\r\n", ENDS_LINE),
        (rules.comment_marks, COMMENTS),
        (rules.remark_marks, REMARKS),
        ('"' if rules.has_quotes else "", QUOTES),
    ):
        roles[list(marks.encode())] |= role
    # The kernel relies on a last line end to stop at, and takes digits and signs for ids.
    if not chunk.endswith((b"\n", b"\r")) or roles[list(b"-.0123456789")].any():
        return None
    ids = np.empty((2, len(chunk) // MIN_ROW_BYTES + 1), np.int64)
    data = np.frombuffer(chunk, np.uint8)
    source, target = rules.ends
    rows, bits, is_tight, has_attributes = _scan(
        data, roles, rules.width, source, target, rules.has_points, ids
    )
    if rows == GAVE_UP:
        return None
    dtype = np.int32 if 0 <= bits < 2**31 else np.int64
    return Scanned(ids[:, :rows].astype(dtype), is_tight, has_attributes)


@kernel
def _scan(
    data: Bytes, roles: Bytes, width: int, source: int, target: int, has_points: bool, ids: Ids
) -> tuple[int, int, bool, bool]:
    """The number of rows, all ids' bits together, and the two flags of `Scanned`."""
    data, roles = borrow(data), borrow(roles)
    at = rows = bits = 0
    is_tight = has_attributes = False
    while at < len(data):
        if roles[data[u64(at)]]:
            first = _skip(data, roles, at, BLANK)
            if roles[data[u64(first)]] & COMMENTS:
                is_tight |= data[u64(first + 1)] >= ZERO
                first = _find(data, roles, first, ENDS_LINE)
            first = _skip(data, roles, first, BLANK | SEPARATES)
            if roles[data[u64(first)]] & ENDS_LINE:
                at = first + 1
                continue
            at = _skip(data, roles, at, BLANK)

        for column in range(width):
            if column in (source, target):
                value, at = _integer(data, roles, at, has_points)
                ids[u64(column == target), u64(rows)] = value
                bits |= value
            else:
                at = _pass_field(data, roles, at)
            if at == GAVE_UP:
                return GAVE_UP, 0, False, False
            role = roles[data[u64(at)]]
            if role & BLANK:
                at = _skip(data, roles, at + 1, BLANK)
                if roles[data[u64(at)]] & REMARKS:
                    if data[u64(at)] == OPENING_BRACE:
                        has_attributes |= data[u64(at + 1)] != CLOSING_BRACE
                    at = _find(data, roles, at, ENDS_LINE)
                if not role & SEPARATES or roles[data[u64(at)]] & ENDS_LINE:
                    role = roles[data[u64(at)]]
            if not role & (ENDS_LINE if column == width - 1 else SEPARATES):
                return GAVE_UP, 0, False, False
            if role == SEPARATES:
                at = _skip(data, roles, at + 1, BLANK)
        at += 2 if at + 1 < len(data) and data[u64(at + 1)] == LF else 1
        rows += 1
    return rows, bits, is_tight, has_attributes


@inlined
def _skip(data: Bytes, roles: Bytes, at: int, role: int) -> int:
    while roles[data[u64(at)]] & role:
        at += 1
    return at


@inlined
def _find(data: Bytes, roles: Bytes, at: int, role: int) -> int:
    while not roles[data[u64(at)]] & role:
        at += 1
    return at


@inlined
def _pass_field(data: Bytes, roles: Bytes, at: int) -> int:
    if not roles[data[u64(at)]] & QUOTES:
        return _find(data, roles, at, SEPARATES | ENDS_LINE | QUOTES)
    while roles[data[u64(at)]] & QUOTES:  # A doubled quote closes the field and opens it again.
        at = _find(data, roles, at + 1, QUOTES | ENDS_LINE)
        if data[u64(at)] != QUOTE:
            return GAVE_UP
        at += 1
    return at


@inlined
def _integer(data: Bytes, roles: Bytes, at: int, has_points: bool) -> tuple[int, int]:
    """The id at `at`, and where it ends."""
    is_quoted = is_negative = False
    if data[u64(at)] < ZERO:
        is_quoted = roles[data[u64(at)]] & QUOTES != 0
        is_negative = data[u64(at + is_quoted)] == MINUS
        at += is_quoted + is_negative
    value, stop = _digits(data, at)
    is_padded = data[u64(at)] == ZERO and (stop - at > 1 or is_negative)
    if is_padded or not 0 < stop - at <= MAX_DIGITS or value < 0:
        return 0, GAVE_UP
    if has_points and data[u64(stop)] == DOT and data[u64(stop + 1)] == ZERO:
        stop += 2
    if is_quoted:
        if data[u64(stop)] != QUOTE:
            return 0, GAVE_UP
        stop += 1
    return -value if is_negative else value, stop


@inlined
def _digits(data: Bytes, at: int) -> tuple[int, int]:
    """The first eight are converted at once, since a loop's end would be mispredicted."""
    value = u64(0)
    if at + 8 <= len(data):
        word = u64(load_word(data, at)) ^ u64(ZERO * EACH_BYTE)
        others = (word | word + u64(0x76 * EACH_BYTE)) & u64(0x80) * u64(EACH_BYTE)  # Above 9.
        count = trailing_zeros(others) >> u64(3)
        if count == 0:
            return 0, at
        word <<= u64(64) - u64(8) * count
        word = word * u64(10 << 8 | 1) >> u64(8) & u64(0x00FF00FF00FF00FF)
        word = word * u64(100 << 16 | 1) >> u64(16) & u64(0x0000FFFF0000FFFF)
        value, at = word * u64(10_000 << 32 | 1) >> u64(32), at + i64(count)
    while ZERO <= data[u64(at)] <= ZERO + 9:
        value = value * u64(10) + u64(data[u64(at)] - ZERO)
        at += 1
    return i64(value), at
