import sys
from typing import NamedTuple

import pytest

from bucketing.command import main


class Outcome(NamedTuple):
    output: str
    error: str | int


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run the command in a scratch folder. `error` is 0, or what went to standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["bucketing", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(capsys.readouterr().out, stopped.value.code)

    return run
