"""A command that is told to stop leaves nothing behind."""

import os
import signal
import subprocess
import sys
import time

import pytest

from ..processes import run_python

# The signal comes when the output is written, but not yet in its place.
STOP_WHILE_WRITING = """
import os, signal
from bucketing.command.app import main
os.fsync = lambda descriptor: signal.raise_signal({number})
main()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(
    "arguments", ["convert - old.csv", "schedule - --out old.npz", "dot - --out old.dot"]
)
def test_while_writing(arguments, number, tmp_path):
    old = tmp_path / arguments.split()[-1]
    old.write_text("old")
    finished = run_python(
        "-c",
        STOP_WHILE_WRITING.format(number=int(number)),
        *arguments.replace(old.name, str(old)).split(),
        input="0,1\n",
        environment={"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert (finished.returncode, finished.stderr) == (128 + number, "")
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(old, "old")]


def test_while_waiting_for_standard_input(tmp_path):
    command = [sys.executable, "-m", "bucketing", "levels", "-"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
        while not list(tmp_path.glob("*/input")) and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_nohup_is_respected(tmp_path):
    run_python(
        "-c",
        STOP_WHILE_WRITING.format(number=int(signal.SIGHUP)),
        *("convert", "-", tmp_path / "new.csv"),
        input="0,1\n",
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )
    assert (tmp_path / "new.csv").read_text() == "source,target\n0,1\n"
