"""The kernel may give up on a chunk, but what it reads must be what the general parser reads."""

import dataclasses

import numpy as np
import pytest

from bucketing.files.read_options import ReadOptions
from bucketing.files.text import parsing
from bucketing.files.text.id_kinds import integer_values
from bucketing.files.text.outline import find_outline
from bucketing.files.text.syntax import REMARK_MARKS, Syntax
from bucketing.tables.numbering import Numbering

SYNTAXES = [Syntax(mark) for mark in ",;\t| "] + [Syntax(" ", "#%", REMARK_MARKS), Syntax(",", "")]
NOISE = [*' \t,;|"#%{-+.0e\r\n', "\r\n", '""', ".0", "é", "9" * 18]


def outline_of(syntax, width=2, ends=(0, 1), has_float_ids=False):
    plain = find_outline([b"1,2\n"], ReadOptions())
    changes = {"width": width, "ends": ends, "has_float_ids": has_float_ids}
    return dataclasses.replace(plain, syntax=syntax, separator=syntax.delimiter, **changes)


def scanned(chunk, outline, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(parsing, "parse_chunk", lambda *arguments: None)
        parsed = parsing.scan_chunk(chunk, outline, False)
    return parsed and [ids.tolist() for ids in parsed.integers]


def parsed(chunk, outline):
    found = parsing.parse_chunk(chunk, outline, False)
    if found.integers:
        return [ids.tolist() for ids in found.integers]
    numbering = Numbering()
    numbering.add(found.texts)
    src, dst, names = numbering.finish()
    return integer_values(src, dst, names)[[src, dst]].tolist() if len(src) else [[], []]


def test_every_length_of_id(monkeypatch):
    ids = [sign * (10**power + step) for power in range(19) for step in (-1, 0) for sign in (1, -1)]
    ids += [2**31 - 1, 2**31, 2**63 - 1, 1234567890123456789]
    for value in ids:
        chunk = f"{value},{value}\n".encode()
        assert scanned(chunk, outline_of(Syntax(",")), monkeypatch) == [[value], [value]]


@pytest.mark.parametrize("field", [2**63, 2**64 + 5, 10**20, "007", "-0", "+1", "1.0", "1e3", ""])
def test_it_gives_up_on_ids_that_do_not_print_back(field, monkeypatch):
    assert scanned(f"1,{field}\n3,4\n".encode(), outline_of(Syntax(",")), monkeypatch) is None


@pytest.mark.parametrize("syntax", SYNTAXES, ids=repr)
def test_damaged_chunks(syntax, random, monkeypatch):
    taken = 0
    for _ in range(1000):
        width = int(random.integers(2, 5))
        ends = tuple(random.permutation(width)[:2].tolist())
        outline = outline_of(syntax, width, ends, bool(random.integers(2)))
        form = random.choice(["{}", "{}", '"{}"', "{}.0", " {} "])
        rows = random.integers(-9, 10 ** random.integers(1, 12), (2, width))
        text = "".join(syntax.delimiter.join(map(form.format, row)) + "\n" for row in rows)
        for at in random.integers(len(text), size=random.integers(4)):
            text = text[:at] + NOISE[random.integers(len(NOISE))] + text[at:]
        if found := scanned(text.encode(), outline, monkeypatch):
            assert found == parsed(text.encode(), outline), (text, outline)
            taken += np.size(found) > 0
    assert taken > 150
