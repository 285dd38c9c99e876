"""In CI, a skip is a failure, since CI has all that the tests need but a GPU and MindSpore.

That holds only beside ../shared, so a fork's CI without the public data sets may skip.
"""

import os
import re
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
ALLOWED_REASON = re.compile(r"\bGPUs?\b|MINDSPORE_PYTHON")


def failed_if_skipped(report):
    if not report.skipped or hasattr(report, "wasxfail") or os.environ.get("CI") != "true" or not SHARED.is_dir():
        return report
    file, line, reason = report.longrepr
    if not ALLOWED_REASON.search(reason):
        report.outcome = "failed"
        report.longrepr = f"{file}:{line}: {reason}\nOnly a GPU or MindSpore may be missing in CI. See .ci/run."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("cuda") else failed_if_skipped(report)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    """A whole file may skip while it is imported."""
    return failed_if_skipped((yield))
