import dataclasses
import re

import pytest

from bucketing.files.read_options import ReadKeywords, ReadOptions
from bucketing.files.registry import FORMATS, load_function

from ..processes import ROOT


@pytest.mark.needs_dev_tools
@pytest.mark.parametrize("known", FORMATS, ids=lambda known: known.name)
def test_what_a_format_names_exists(known):
    for name in filter(None, (known.reader, known.writer, known.edge_estimator, known.planner)):
        assert load_function(name).__name__ == name.partition(":")[2]
    assert bool(known.writer) == bool(known.written_suffixes)
    assert set(known.options) <= set(ReadKeywords.__annotations__)


@pytest.mark.needs_dev_tools
def test_the_typed_keywords_are_the_options():
    from bucketing.distributed.options import Options, RunKeywords

    for keywords, options in ((ReadKeywords, ReadOptions), (RunKeywords, Options)):
        assert list(keywords.__annotations__) == [own.name for own in dataclasses.fields(options)]


def test_only_the_command_names_flags():
    found = [
        (path.name, flag)
        for path in (ROOT / "bucketing").rglob("*.py")
        if path.parent.name != "command"
        for flag in re.findall(r"(?<![\w-])--[a-z][\w-]+", path.read_text())
    ]
    assert found == []
