"""Decide whether a file's ids are integers, integers with faults, or text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bucketing_kernels.ordering import Ids

from ...tables.arrow import from_numpy, offsets_and_text, to_numpy
from ...tables.numbering import RowError, first_row

TYPO_FRACTION = 0.01
INTEGER = r"[-+]?(0|[1-9][0-9]*)"
# 7.0, as pandas writes a column with gaps, but not 7.000, which may be seven thousand.
WHOLE_WITH_POINT = rf"{INTEGER}\.(00?|0000+)"
WHOLE = rf'^({INTEGER}|"{INTEGER}"|{WHOLE_WITH_POINT})$'  # Between tabs, quotes are still there.
SAVETXT = r"^-?[0-9]\.[0-9]{18}e\+[0-9]{2}$"  # NumPy's default, which rounds nothing.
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
        remedy = "" if no_text else ", or read all ids as text with `text_ids=True`"
        return RowError(row, f"has the id {name[:60]!r}, which {cause}{remedy}")

    ids = 2 * len(src)
    # Each name occurs at least once, and that settles most files of text without counting.
    offsets, text = offsets_and_text(names)
    letters = np.count_nonzero(text[offsets[:-1]] > ord("9"))
    if letters >= max(TYPO_FRACTION * ids, 100) and not no_text:
        return None

    is_whole, is_savetxt = matching(WHOLE), matching(SAVETXT)
    is_fraction, is_missing = matching(FRACTION) & ~is_whole & ~is_savetxt, matching(MISSING)
    is_grouped = matching(GROUPED)
    is_wrapped = matching(WRAPPED) & ~matching(r"^-?[0-9]+$")
    is_text = ~(is_whole | is_savetxt | is_fraction | is_missing | is_grouped | is_wrapped)
    if is_text.any():
        is_other = ~(is_whole | is_savetxt)
        if np.count_nonzero(is_other[src]) + np.count_nonzero(is_other[dst]) >= TYPO_FRACTION * ids:
            if no_text:
                raise fault(is_other, f"is text, but {no_text}")
            return None
        raise fault(is_other, "is not an integer, as nearly all others are: correct it")
    if is_missing.any():
        raise fault(is_missing, "marks a missing id: fill it in or remove the edge")
    if is_wrapped.any():
        raise fault(is_wrapped, "has stray marks around a number: remove them")
    if is_grouped.any():
        raise fault(is_grouped, "has a thousands separator: write ids as plain digits")

    values = np.zeros(len(names), np.int64)
    floats = to_numpy(names.take(from_numpy(np.flatnonzero(is_savetxt))).cast(pa.float64()))
    is_fraction[is_savetxt] = (floats != np.floor(floats)) | (np.abs(floats) >= 2**53)
    if is_fraction.any():
        raise fault(is_fraction, "is fractional or rounded: write ids as whole numbers")
    values[is_savetxt] = floats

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
