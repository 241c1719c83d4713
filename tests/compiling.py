"""Compile for the tests, once for each source."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

BUILD = Path(__file__).parents[1] / "build"
COMPILER = os.environ.get("CXX", "g++")


def cached(suffix, key, write):
    """The path of the file that `write(path)` makes, which an earlier run may have left."""
    path = BUILD / "compiled" / (hashlib.sha256(repr(key).encode()).hexdigest()[:20] + suffix)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            write(Path(folder, "output"))
            Path(folder, "output").replace(path)
    return path


def compile_cpp(suffix, text, *arguments, depends_on=()):
    def write(path):
        plain = os.environ | {"LD_PRELOAD": ""}  # Under ASan, the compiler would be slow.
        command = [COMPILER, *arguments, "-o", path]
        subprocess.run(command, input=text, text=True, check=True, env=plain)

    return cached(suffix, (text, depends_on, arguments), write)
