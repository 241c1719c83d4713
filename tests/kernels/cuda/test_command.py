"""The command on the CUDA backend, in a process of its own and with CuPy's defaults."""

import pytest

from bucketing.command import selftest

from ...devices import run_with_cuda

pytestmark = pytest.mark.gpu


def test_a_real_graph(command, data):
    path = data / "edges" / "soc-Slashdot0902.txt.gz"
    finished = run_with_cuda("bucketing", "schedule", path, "--backend", "cuda")
    assert finished.returncode == 0, finished.stderr
    assert "431 buckets" in finished.stdout
    *table, timing = finished.stdout.splitlines()
    assert table == command("schedule", path, "--backend", "numpy").output.splitlines()[:-1]
    assert " on cuda" in timing


def test_selftest():
    finished = run_with_cuda("bucketing", "selftest")
    assert finished.returncode == 0, finished.stderr
    assert "cuda   ok, agrees with the known example, numpy, numba" in finished.stdout


def test_selftest_fails_if_a_kernel_does(monkeypatch):
    def launch(*_arguments, **_options):
        raise RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")

    monkeypatch.setattr(selftest, "SIZES", ())
    monkeypatch.setattr("bucketing_kernels.cuda.device.CupyDevice.launch", launch)
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        selftest.check_backends()
