"""What every command does with its streams, the system's errors and a misspelt word."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import check
import detect
import export
import lookonce
import train
from utils.errors import InputError, likely_meant
from utils.settings.cli import run_command
from utils.settings.parser import Parser
from utils.storage.run_folders import DEMO_WEIGHTS

posix_only = pytest.mark.skipif(os.name == "nt", reason="it needs a POSIX shell and C library")
NOISY_COMMAND = """
import atexit, ctypes, os, subprocess, sys
from utils.settings.parser import Parser
from utils.settings.cli import run_command

def run():
    print("from Python")
    sys.__stdout__.write("from a kept stream")
    os.write(1, b"from a descriptor")
    ctypes.CDLL(None).printf(b"from C")
    subprocess.run(["echo", "from a child"])
    atexit.register(print, "at exit")
    return {"done": True}

sys.exit(run_command(Parser(None, ""), run, ["--json"]))
"""


def python(*arguments, redirect="", **streams):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    line = ["sh", "-c", f'exec "$@" {redirect}', "sh", sys.executable, *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run(line, env=environment | {"PYTHONPATH": str(ROOT)}, text=True, timeout=120, **streams)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@posix_only
def test_stdout_is_one_json_document_whatever_a_library_prints():
    done = python("-c", NOISY_COMMAND)
    assert json.loads(done.stdout) == {"done": True}
    for text in ("from Python", "from a kept stream", "from a descriptor", "from C", "from a child", "at exit"):
        assert text in done.stderr


@posix_only
@pytest.mark.parametrize("closed", ["stdout", "stderr", ">&-", "2>&-"])
def test_a_closed_stream_ends_no_command(shapes, closed_pipe, closed):
    how = {"redirect": closed} if "&" in closed else {closed: closed_pipe}
    done = python(ROOT / "check.py", "--data", shapes, "--noplots", "--json", **how)
    assert done.returncode == 0, done.stderr
    if closed in ("stderr", "2>&-"):
        assert json.loads(done.stdout)["format"]
    else:
        assert "Error" not in done.stderr


@posix_only
@pytest.mark.parametrize(("flags", "code"), [("--version", 0), ("val --help", 0), ("val --wrong", 2), ("wrong", 2)])
def test_help_and_errors_keep_their_exit_codes_in_a_closed_pipe(closed_pipe, flags, code):
    assert python(ROOT / "lookonce.py", *flags.split(), stdout=closed_pipe, stderr=closed_pipe).returncode == code


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_json_that_does_not_fit_on_the_disk_is_a_failure():
    done = python("-c", NOISY_COMMAND, redirect="> /dev/full")
    assert done.returncode == 1
    assert "stdout cannot be written (No space left" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 1, "No space left on device. Free some space"),
        (OSError(errno.ENOSPC, "No space left on device", "a.csv"), 1, "a.csv: No space left"),
        (OSError(errno.EMFILE, "Too many open files", "a.jpg"), 1, "a.jpg: Too many open files"),
        (OSError("libcudnn.so.9: cannot open shared object file"), 1, "libcudnn.so.9"),
        (OSError(errno.EACCES, "Permission denied", "runs"), 2, "runs: Permission denied. Check the path"),
    ],
)
def test_a_system_error_is_one_line_and_blames_the_input_only_for_a_wrong_path(error, code, message, capsys):
    def run():
        raise error

    assert run_command(Parser(None, ""), run, []) == code
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("command", "flag", "advice"),
    [
        (train, "--wandb", "See --help."),
        (train, "--track", "See --help."),
        (train, "--evolv3", "See --help."),  # --evolve is close, but refused
        (detect, "--segment", "See --help."),
        (detect, "--rank-idd", "See --help."),
        (export, "--optimise", "See --help."),
        (check, "--epo", "See --help."),
        (detect, "--sorce", "Did you mean '--source'?"),
        (train, "--no-val", "Did you mean '--noval'?"),
    ],
)
def test_only_a_flag_that_is_close_and_accepted_is_suggested(command, flag, advice, capsys):
    assert command.main([flag]) == 2
    assert capsys.readouterr().err == f"Error: unknown flag {flag}. {advice}\n"


def test_keys_and_values_are_suggested_by_the_same_rule():
    with pytest.raises(InputError, match=r"Use one of: ram, disk\.$"):
        train.run(cache="vall")
    with pytest.raises(InputError, match="Use one of") as refusal:
        lookonce.load(DEMO_WEIGHTS, rank_idd=1)
    assert "group_size" not in str(refusal.value)
    keys = ["task", "batch_size", "imgsz", "val", "save_txt", "save_csv", "conv"]
    meant = {"track": None, "save": None, "batch": "batch_size", "img_size": "imgsz", "valid": "val", "Cnov": "conv"}
    assert {word: likely_meant(word, keys) for word in meant} == meant
