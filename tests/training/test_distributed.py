import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import ROOT, flags_of, has_trained, relative_error, results, wait_for
from one_step import step_here, step_on_ranks

from utils.errors import LookonceError
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.training.parallel.launch import launch_ranks

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks through /proc")


def ranks_in(folder):
    """The live processes that were started as ranks in this folder, by rank."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == folder:
                variables = (process / "environ").read_bytes().split(b"\0")
                found |= {
                    int(variable[5:]): int(process.name) for variable in variables if variable.startswith(b"RANK=")
                }
        except OSError:
            continue
    return found


@pytest.mark.parametrize(
    ("mode", "sync_bn", "pieces", "tolerance"),
    [
        ("frozen", False, [1, 1], 1e-5),
        ("live", True, [1, 1], 1e-3),
        ("frozen-and-short", False, [1, 2], 1e-5),  # a rank that runs out of memory splits its share alone
    ],
)
def test_two_ranks_give_the_gradient_and_the_map_of_one_process(tiny, mode, sync_bn, pieces, tolerance):
    settings = tiny | {
        "weights": DEMO_WEIGHTS,
        "fix_statistics": False,
        "precision": "fp32",
        "sync_bn": sync_bn,
        "start_size": 1,
    }
    del settings["cfg"]
    one, two = step_here(mode, settings), step_on_ranks(mode, settings)
    assert two["pieces"] == pieces
    assert relative_error(two["gradient"], one["gradient"]) < tolerance
    assert (two["map"]["images"], two["map"]["boxes"]) == (9, one["map"]["boxes"])  # 9 does not divide by 2
    assert two["map"]["map50_95"] == pytest.approx(one["map"]["map50_95"], abs=1e-6)
    assert one["map"]["map50_95"] > 0.1


def test_ranks_with_unlike_devices_train_in_one_precision(tiny, tmp_path, monkeypatch, capfd):
    script = """
import os, sys, train
from utils.devices import precision
precision.device_precisions = lambda device: ["bf16", "fp32"] if os.environ["RANK"] == "0" else ["fp32"]
sys.exit(train.main(sys.argv[1:]))
"""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    launch_ranks(["-c", script, *flags_of(tiny | {"epochs": 1})], 2, time.monotonic())
    assert "batch 8, fp32, DDP over 2 ranks" in capfd.readouterr().err
    assert results(tmp_path / "runs" / "train" / "exp")[0]["train/box_loss"]


def test_a_rank_is_stopped_with_no_signal_from_outside_and_no_read_of_stdin(tmp_path, monkeypatch):
    """Under Windows, terminate() kills at once, and a thread that waits on stdin keeps NumPy from loading."""
    script = f"""
import os, signal, sys
from utils.core.signals import stop_requests
from utils.training.parallel.launch import launched_at
with stop_requests() as stop:
    launched_at()
    assert sys.stdin.read() == ""
    os.kill({os.getpid()}, signal.SIGINT)
    # In short waits, as between steps: a signal that another thread raises does not wake a long one.
    assert any(stop.wait(0.05) for _ in range(600))
open("saved", "w").close()
"""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(subprocess.Popen, "terminate", subprocess.Popen.kill)
    launch_ranks(["-c", script], 1, started=0)
    assert (tmp_path / "saved").exists()


def test_two_torchrun_nodes_train_one_model(tiny, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--master-port={port}", f"--node-rank={node}", ROOT / "train.py", *flags_of(tiny), "--json"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]
    try:
        (first, first_log), (second, second_log) = (node.communicate(timeout=200) for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0], first_log + second_log
    assert "DDP over 2 ranks" in first_log
    assert (json.loads(first)["epochs"], second) == (4, "")
    assert os.listdir(tmp_path / "runs" / "train") == ["exp"]


@needs_proc
def test_two_jobs_at_once_take_their_own_ports_and_folders_and_may_stop_early(tiny, tmp_path, start):
    settings = tiny | {"device": "cpu,cpu"}
    jobs = [start(*flags_of(settings | more)) for more in ({}, {"epochs": 500, "patience": 1, "start_size": 1})]
    assert [job.wait(200) for job in jobs] == [0, 0]
    folders = sorted((tmp_path / "runs" / "train").iterdir())
    assert [folder.name for folder in folders] == ["exp", "exp2"]
    assert all(results(folder)[-1]["metrics/mAP_0.5"] for folder in folders)
    assert "Stopping early" in jobs[1].log.read_text()
    assert jobs[0].log.read_text().count("Lookonce 20") == 1  # one banner
    assert ranks_in(tmp_path) == {}


@needs_proc
@pytest.mark.parametrize("victim", ["launcher", "rank"])
def test_no_process_survives_a_kill(tiny, tmp_path, start, victim):
    launcher = start(*flags_of(tiny | {"device": "cpu,cpu", "epochs": 10_000, "patience": 0}))
    wait_for(lambda: has_trained(launcher))
    ranks = ranks_in(tmp_path)
    assert sorted(ranks) == [0, 1]
    os.kill(launcher.pid if victim == "launcher" else ranks[1], signal.SIGKILL)
    wait_for(lambda: not ranks_in(tmp_path) and launcher.poll() is not None, seconds=10)
    if victim == "rank":
        assert launcher.returncode == 1
        assert "rank 1 was killed by signal 9" in launcher.log.read_text()
        assert "Traceback" not in launcher.log.read_text()


@needs_proc
@pytest.mark.parametrize(
    ("end", "message", "code"),
    [
        ("os.kill(os.getpid(), 9)", "rank 1 was killed by signal 9.", 1),
        ("os._exit(2)", "rank 1 failed, as it says above.", 2),
        ("os._exit(1)", "rank 0, rank 1 failed, as it says above.", 1),
    ],
)
def test_the_cause_is_named_though_another_rank_ends_first(tmp_path, end, message, code):
    os.mkfifo(tmp_path / "link")
    script = f"""
import os
first = os.environ["RANK"] == "0"
link = open({str(tmp_path / "link")!r}, "w" if first else "r")
if first:
    os._exit(1)
link.read()  # until the first is gone
{end}
"""
    with pytest.raises(LookonceError) as raised:
        launch_ranks(["-c", script], 2, started=0)
    assert (str(raised.value), raised.value.exit_code) == (message, code)


@needs_proc
def test_an_error_in_one_rank_ends_them_all(tiny, tmp_path, start):
    launcher = start(*flags_of(tiny | {"device": "cpu,cpu", "epochs": 10_000, "patience": 0, "save_every": "0.1s"}))
    last = tmp_path / "runs" / "train" / "exp" / "weights" / "last.safetensors"

    def block_the_weights():  # only the first rank writes them, so only that one fails
        last.unlink(missing_ok=True)
        with suppress(OSError):
            last.mkdir()
        return last.is_dir()

    wait_for(last.exists)
    wait_for(block_the_weights)
    assert launcher.wait(30) == 1
    assert "last.safetensors: cannot be written" in launcher.log.read_text()
    assert ranks_in(tmp_path) == {}


@needs_proc
@pytest.mark.parametrize(
    ("device", "number"), [("cpu", signal.SIGINT), ("cpu,cpu", signal.SIGINT), ("cpu,cpu", signal.SIGTERM)]
)
def test_a_signal_saves_and_says_how_to_resume(tiny, tmp_path, start, device, number):
    settings = tiny | {"device": device, "epochs": 10_000, "patience": 0, "save_every": "1h"}
    process = start(*flags_of(settings), start_new_session=True)
    wait_for(lambda: has_trained(process))
    os.killpg(process.pid, number)  # to the whole group, as a terminal does
    assert process.wait(10) == 1
    assert process.log.read_text().splitlines()[-1].endswith("train.py --resume runs/train/exp")
    assert results(tmp_path / "runs" / "train" / "exp")
    assert (tmp_path / "runs" / "train" / "exp" / "weights" / "last.safetensors").exists()
    assert ranks_in(tmp_path) == {}
