import re
from pathlib import Path

import pytest

from bucketing.command import messages
from bucketing.command.app import app

from ..processes import ROOT


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a,r,b\nb,r,c\n", [], "give --source and --target, each"),
        (
            "fan,idol\na,b\nb,c\nc,a\n",
            [],
            "is a header, give --header.\nIf that row is an edge, give --no-header.",
        ),
        ("a,b\n#b,c\n", [], "give --comments '' if it is an edge, or give --comments '#%'"),
        ("1,2\n3,4.5\n", [], "as text with --text-ids"),
        ("a,b\n1,2\n", ["--source", "Who's who"], "--source 'Who'\"'\"'s who' does not name"),
        ("1,2\n", ["--edge-width", 4], "--edge-width does not apply"),
        ("1,2\n", ["--memory", "300MB", "--out", "out"], "give --memory 830MB or more"),
    ],
)
def test_errors_name_flags(command, content, flags, message):
    Path("a.csv").write_text(content)
    assert message in command("schedule", "a.csv", *flags).error


def test_a_question_shows_the_first_rows_and_names_flags(command):
    Path("a.txt").write_text("a r b \x1b\nb r c x\n")
    assert "\n    a r b ?\n" in command("schedule", "a.txt").error
    Path("a.txt").write_text("0 1 2\n1 2 0\n")
    assert "targets, give --format edge-index." in command("schedule", "a.txt").error


def test_other_text_stays_as_it_is():
    text = "the id '`source=x y`' and `weight`"
    assert messages.with_flags(text) == text


def test_every_keyword_in_a_message_is_a_flag():
    flags = {
        flag
        for command in app.commands.values()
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
