"""The pytest plugin of `ci/gpu`, whose machine lacks some packages and may stop a run midway."""

import faulthandler
import os
import sys

import pytest

TEST_SECONDS = 180


def start_watchdog():
    faulthandler.dump_traceback_later(TEST_SECONDS, exit=True, file=sys.__stderr__)


def is_cuda_broken():
    """An illegal address or a failed assertion fails every later CUDA call of its process."""
    if "cupy" not in sys.modules:
        return False
    try:
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()
    except RuntimeError as error:
        print(f"\nCUDA is broken: {error}", file=sys.__stderr__, flush=True)
        return True
    return False


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """A test that hangs or breaks CUDA ends its worker. xdist blames it, and starts another."""
    start_watchdog()
    try:
        result = yield
        start_watchdog()  # pytest stops it when a test fails.
        if is_cuda_broken():
            os._exit(1)
        return result
    finally:
        faulthandler.cancel_dump_traceback_later()


def pytest_runtest_logreport(report):
    """pytest itself prints tracebacks only at the end."""
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A file that needs a missing package is skipped, and named in the summary."""
    report = yield
    last_line = report.longreprtext.strip().rpartition("\n")[2] if report.failed else ""
    is_ours = any(f"'{package}" in last_line for package in ("bucketing", "tests"))
    if "ModuleNotFoundError" in last_line and not is_ours:
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, last_line)
    return report
