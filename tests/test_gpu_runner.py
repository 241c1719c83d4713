"""`ci/gpu`, as far as it runs without a GPU."""

import json
import re
import runpy
import sys
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from bench.__main__ import saved
from bench.compiled import compiled

from .processes import ROOT, run_python

runner = SimpleNamespace(**runpy.run_path(str(ROOT / "ci" / "gpu")))


def test_the_limits_of_each_part_fit():
    seconds = Counter()
    for stage in runner.stages("out"):
        seconds[stage.part] += stage.seconds + runner.GRACE_SECONDS
    preparing = runner.INSTALL_SECONDS + runner.PROBE_SECONDS + 2 * runner.GRACE_SECONDS
    assert preparing + max(seconds.values()) <= runner.PART_SECONDS


def test_tracebacks_survive_a_timeout(tmp_path, monkeypatch):
    (tmp_path / "test_absent.py").write_text("import no_such_package\n")
    (tmp_path / "test_stuck.py").write_text(
        "import time\n"
        "def test_wrong():\n    assert 6 * 7 == 41\n"
        "def test_stuck():\n    time.sleep(600)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    runner.Record(tmp_path).run("earlier call", [sys.executable, "-c", "print('fine')"], 60)
    command = [sys.executable, "-m", "pytest", "-p", "tests.unattended"]
    runner.Record(tmp_path).run("stuck", command, 5)
    log = (tmp_path / "gpu.log").read_text()
    assert "assert (6 * 7) == 41" in log
    assert "line 5 in test_stuck" in log
    first, second = (tmp_path / "summary.txt").read_text().splitlines()
    assert "passed" in first
    assert "TIMED OUT" in second


FRAGILE_TESTS = """
import sys, time
from unittest import mock
import pytest
from tests import unattended

unattended.TEST_SECONDS = 1
cupy = sys.modules["cupy"] = mock.Mock()

def test_illegal_address():
    cupy.cuda.runtime.deviceSynchronize.side_effect = RuntimeError("illegal address")

def test_hang():
    time.sleep(600)

@pytest.mark.parametrize("repeat", range(3))
def test_innocent(repeat):
    cupy.cuda.runtime.deviceSynchronize()
"""


def test_a_test_that_breaks_cuda_or_hangs_fails_alone(tmp_path):
    (tmp_path / "test_fragile.py").write_text(FRAGILE_TESTS)
    options = ("-p", "tests.unattended", "--numprocesses", "1", "-rf")
    output = run_python("-m", "pytest", *options, cwd=tmp_path).stdout
    failed = re.findall(r"^FAILED test_fragile.py::(\w+)", output, re.MULTILINE)
    assert set(failed) == {"test_illegal_address", "test_hang"}
    assert re.search(r"2 failed, [34] passed", output)  # The first passes before it is blamed.


def test_each_row_is_saved_as_it_is_measured(tmp_path):
    def rows():
        yield {"ms": 1}
        raise TimeoutError

    with pytest.raises(TimeoutError):
        list(saved(rows(), "a machine", tmp_path / "suite.json"))
    assert json.loads((tmp_path / "suite.json").read_text())["rows"] == [{"ms": 1}]


def test_a_compiled_peer_is_compiled_every_time_or_fails(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    monkeypatch.setattr(torch._dynamo.config, "fail_on_recompile_limit_hit", False)
    for _ in range(torch._dynamo.config.recompile_limit + 1):
        peer = compiled(lambda x: x + torch.compiler.is_compiling())
        assert peer(torch.zeros(1)).item() == 1
    opaque = torch.compiler.disable(lambda x: x + 1)
    with pytest.raises(RuntimeError, match="eagerly"):
        compiled(lambda x: opaque(x))(torch.zeros(1))
