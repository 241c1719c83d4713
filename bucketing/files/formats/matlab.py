"""MATLAB's `.mat` files up to version 7, through SciPy.

One damaged byte can crash SciPy's parser, so it loads the variable in a process of its own.
"""

import dataclasses
import subprocess
import sys
import tempfile
from pathlib import Path

import scipy.io

from ..archives import Member, choose_member
from ..input_file import InputFile
from ..numpy_files import damage_as
from ..read_options import Reading, ReadOptions
from . import matlab_export
from .npy import read_npy
from .npz import read_npz

NOT_NUMBERS = ("cell", "char", "function", "object", "opaque", "struct", "unknown")
SUITESPARSE = ("Problem", (1, 1), "struct")
FAULT, REMEDY = "the MATLAB data is truncated or damaged", "save or download it again"


def read_matlab(file: InputFile, options: ReadOptions) -> Reading:
    with file.plain_path() as path, tempfile.TemporaryDirectory(prefix="bucketing-") as folder:
        name = _choose_variable(path, options)
        exported = InputFile(Path(folder, "variable"), compression=None)
        with damage_as(FAULT, REMEDY):
            _export(path, name, exported.path)
        read = read_npz if exported.head(2) == b"PK" else read_npy
        return read(exported, dataclasses.replace(options, array=None))


def _choose_variable(path: Path, options: ReadOptions) -> str:
    with path.open("rb") as stream, damage_as(FAULT, REMEDY):
        listed = scipy.io.whosmat(stream)
    if SUITESPARSE in listed and options.array is None:
        return SUITESPARSE[0]
    members = [
        Member(name, shape, is_sparse=kind == "sparse")
        for name, shape, kind in listed
        if kind not in NOT_NUMBERS
    ]
    return choose_member(members, options).name


def _export(path: Path, name: str, out: Path) -> None:
    # -P keeps the script's folder, whose modules have common names, off the import path.
    command = [sys.executable, "-P", matlab_export.__file__, str(path), name, str(out)]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if finished.returncode:
        raise ValueError(finished.stderr.strip().rpartition("\n")[2] or "it crashes SciPy's parser")
