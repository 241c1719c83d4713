"""Decide whether a file's ids are integers, integers with faults, or text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from ...tables.arrow import from_numpy, offsets_and_text, to_numpy
from ...tables.numbering import RowError, first_row
from .syntax import SPREADSHEET_ERRORS

TYPO_FRACTION = 0.01
MAX_STRAY_ROWS = 20
INTEGER = r"[-+]?(0|[1-9][0-9]*)"
# 7.0, as pandas writes a column with gaps, but not 7.000, which may be seven thousand.
WHOLE_WITH_POINT = rf"{INTEGER}\.(00?|0000+)"
WHOLE = rf'^({INTEGER}|"{INTEGER}"|{WHOLE_WITH_POINT})$'  # Between tabs, quotes are still there.
SAVETXT = r"^-?[0-9]\.[0-9]{18}e\+[0-9]{2}$"  # NumPy's default, which rounds nothing.
# A mantissa with a decimal for each power of ten has lost no digit, as in MATLAB's 1.2000000e+01.
ALL_DIGITS = r"^-?[0-9]\.({})$".format(
    "|".join(rf"[0-9]{{{max(power, 1)},}}[eE]\+0*{power}" for power in range(19))
)
FRACTION = r"^[-+]?([0-9]*[.,][0-9]+([eE][-+]?[0-9]+)?|[0-9]+\.|[0-9][eE][-+][0-9]+)$"
GROUPED = r"^[-+]?[0-9]{1,3}([\pZ,'][0-9]{3})+$"
WRAPPED = r"^[(\[\x{FEFF}]*-?[0-9]+([)\],:;]*|\s+#.*)$"
MISSING = r"(?i)^(nan?|n/a|#n/a|<na>|null|none|\\N|\?|-)$"


def integer_values(src: Ids, dst: Ids, names: pa.Array, no_text: str = "") -> Ids | None:
    """The integer that each name stands for, or None if the ids are text.

    `no_text` is the reason why they must not be, which makes that an error.
    """

    def matching(pattern: str) -> NDArray[np.bool_]:
        return to_numpy(pc.match_substring_regex(names, pattern))

    def fault(is_marked: NDArray[np.bool_], cause: str) -> RowError:
        row = first_row(src, dst, is_marked)
        name = names[int(src[row] if is_marked[src[row]] else dst[row])].as_py()
        remedy = "" if no_text else "; if it is a name, read all ids as text with `text_ids=True`"
        return RowError(row, f"has the id {name[:60]!r}, which {cause}{remedy}")

    ids = 2 * len(src)
    offsets, text = offsets_and_text(names)
    first_bytes = text[offsets[:-1]]
    if (first_bytes == ord("#")).any():
        is_error = matching("^({})$".format("|".join(map(re.escape, SPREADSHEET_ERRORS))))
        if is_error.any():
            raise fault(is_error, "marks a missing id: fill it in or remove the edge")
    # Each name occurs at least once, and that settles most files of text without counting.
    letters = np.count_nonzero(first_bytes > ord("9"))
    if letters >= max(TYPO_FRACTION * ids, 100) and not no_text:
        return None

    is_whole, is_float = matching(WHOLE), matching(ALL_DIGITS)
    is_fraction, is_missing = matching(FRACTION) & ~is_whole & ~is_float, matching(MISSING)
    is_grouped = matching(GROUPED)
    is_wrapped = matching(WRAPPED) & ~matching(r"^-?[0-9]+$")
    is_text = ~(is_whole | is_float | is_fraction | is_missing | is_grouped | is_wrapped)
    if is_text.any():
        is_other = ~(is_whole | is_float)
        in_src, in_dst = is_other[src], is_other[dst]
        is_typo = np.count_nonzero(in_src) + np.count_nonzero(in_dst) < TYPO_FRACTION * ids
        rows = int(np.count_nonzero(in_src | in_dst))
        is_stray = rows <= MAX_STRAY_ROWS and len(src) - rows >= max(rows, 2)
        if rows == 1 and is_stray and in_src[-1] and not in_dst[-1]:
            name = names[int(src[-1])].as_py()[:60]
            cause = f"has {name!r}, which is text among rows of integers, as a total below them is"
            raise RowError(len(src) - 1, f"{cause}: correct or remove the line")
        if is_typo or is_stray:
            raise fault(is_other, "is text among rows of integers: correct or remove the line")
        if no_text:
            raise fault(is_other, f"is text, but {no_text}")
        return None
    if is_missing.any():
        raise fault(is_missing, "marks a missing id: fill it in or remove the edge")
    if is_wrapped.any():
        raise fault(is_wrapped, "has stray marks around a number: remove them")
    if is_grouped.any():
        raise fault(is_grouped, "has a thousands separator: write ids as plain digits")

    values = np.zeros(len(names), np.int64)
    floats = to_numpy(names.take(from_numpy(np.flatnonzero(is_float))).cast(pa.float64()))
    is_fraction[is_float] = (floats != np.floor(floats)) | (np.abs(floats) >= 2**53)
    if is_fraction.any():
        raise fault(is_fraction, "is fractional or rounded: write ids as whole numbers")
    values[is_float] = floats

    digits = pc.replace_substring_regex(
        names.take(from_numpy(np.flatnonzero(is_whole))), r'["+]|\..*', ""
    )
    try:
        values[is_whole] = to_numpy(digits.cast(pa.int64()))
    except pa.ArrowInvalid:
        is_huge = np.zeros(len(names), bool)
        is_huge[is_whole] = [
            len(text) > 20 or not -(2**63) <= int(text) < 2**63 for text in digits.to_pylist()
        ]
        raise fault(is_huge, "is beyond int64: renumber the ids") from None
    return values
