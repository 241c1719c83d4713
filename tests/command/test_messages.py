import json
import re
from pathlib import Path

import pytest
import typer

from bucketing.command import messages
from bucketing.command.app import app

from ..processes import ROOT


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a,r,b\nb,r,c\n", [], "give --source and --target, each"),
        ("fan,idol\na,b\nb,c\nc,a\n", [], "say which with --header or --no-header"),
        ("a,b\n#b,c\n", [], "give --comments '' if it is an edge, or --comments '#%' if"),
        ("1,2\n3,4.5\n", [], "as text with --text-ids"),
        ("a,b\n1,2\n", ["--source", "Who's who"], "--source 'Who'\"'\"'s who' does not name"),
        ("1,2\n", ["--edge-width", 4], "--edge-width does not apply"),
        ("1,2\n", ["--memory", "300MB", "--out", "out"], "give --memory 830MB or more"),
    ],
)
def test_errors_name_flags(command, content, flags, message):
    Path("a.csv").write_text(content)
    assert message in command("schedule", "a.csv", *flags).error


def test_notes_name_flags(command):
    Path("a.txt").write_text("5 3\n1 2\n3 2\n10 0\n")
    notes = json.loads(command("schedule", "a.txt", "--json").output)["notes"]
    assert notes == ["line 1 holds counts (--no-header reads an edge)"]


def test_other_text_stays_as_it_is():
    text = "the id '`source=x y`' and `weight`"
    assert messages.with_flags(text) == text


def test_every_keyword_in_a_message_is_a_flag():
    flags = {
        flag
        for command in typer.main.get_command(app).commands.values()
        for parameter in command.params
        for flag in parameter.opts + parameter.secondary_opts
    }
    named = set()
    for room in ("files", "tables", "distributed"):
        for path in (ROOT / "bucketing" / room).rglob("*.py"):
            code = re.sub(r'(?s)""".*?"""', "", path.read_text())
            for text in re.findall(r'"[^"\n]*"', code):
                named.update(re.findall(r"`\w+(?:=True|=False)?`", text))
    assert len(named) > 10
    assert set(map(messages.with_flags, named)) <= flags
