"""The rule that CI may not skip, tried on a small suite of its own."""

import os
import re
import subprocess
import sys

import pytest
import strict_skips
from helpers import ROOT, write

SUITE = """
import pytest

@pytest.fixture
def browser():
    pytest.skip("needs Chromium")

def test_fixture(browser): ...

@pytest.mark.skipif(True, reason="needs Xvfb")
def test_mark(): ...

def test_body():
    pytest.importorskip("no_such_package")

@pytest.mark.cuda
def test_cuda():
    pytest.skip("this card lacks that precision")

@pytest.mark.skipif(True, reason="needs two GPUs")
def test_two_gpus(): ...

@pytest.mark.skipif(True, reason="MINDSPORE_PYTHON is not set")
def test_mindspore(): ...

def test_passes(): ...
"""


@pytest.mark.parametrize(
    ("ci", "has_shared", "failures"),
    [
        ("true", True, {"test_fixture", "test_mark", "test_body", "test_file"}),
        ("true", False, set()),
        ("", True, set()),
    ],
)
def test_a_skip_fails_ci_unless_it_needs_a_gpu_or_mindspore(tmp_path, ci, has_shared, failures):
    folder = tmp_path / "checkout" / "tests" / "support"
    write(folder / "conftest.py", (ROOT / "tests" / "support" / "strict_skips.py").read_text())
    write(folder / "test_suite.py", SUITE)
    write(folder / "test_file.py", "import pytest\npytest.importorskip('no_such_package')")
    if has_shared:
        (tmp_path / "shared").mkdir()
    line = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", "-rfE"]
    variables = os.environ | {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(line, cwd=folder, env=variables, capture_output=True, text=True)
    failed = re.findall(r"^(?:FAILED|ERROR) (?:test_suite.py::)?(\w+)", done.stdout, re.MULTILINE)
    assert (set(failed), done.returncode) == (failures, 1 if failures else 0), done.stdout
    assert f"1 passed, {7 - len(failures)} skipped" in done.stdout


def test_this_suite_is_under_the_rule(pytestconfig):
    for name in ("pytest_runtest_makereport", "pytest_make_collect_report"):
        hooks = getattr(pytestconfig.hook, name).get_hookimpls()
        assert getattr(strict_skips, name) in [hook.function for hook in hooks]
