"""The pytest plugin of `ci/gpu`, whose machine lacks some packages and may stop a run midway."""

import pytest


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
