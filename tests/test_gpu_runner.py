"""`ci/gpu`, as far as it runs without a GPU."""

import runpy
import sys
from collections import Counter
from types import SimpleNamespace

from .processes import ROOT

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
    pytest = [sys.executable, "-m", "pytest", "-p", "tests.unattended"]
    runner.Record(tmp_path).run("stuck", pytest, 5)
    log = (tmp_path / "gpu.log").read_text()
    assert "assert (6 * 7) == 41" in log
    assert "line 5 in test_stuck" in log
    first, second = (tmp_path / "summary.txt").read_text().splitlines()
    assert "passed" in first
    assert "TIMED OUT" in second
