"""Run Python in a fresh process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_python(*arguments, environment=(), **options):
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | dict(environment)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=400, **options
    )


def run_code(code, **options):
    """What the code printed. It must succeed."""
    finished = run_python("-c", textwrap.dedent(code), **options)
    assert finished.returncode == 0, finished.stderr + finished.stdout
    return finished.stdout.strip()
