"""Tests that need a real GPU. `python -m benchmarks.gpu` runs them, and then the GPU benchmark."""

import json
from functools import partial

import pytest
import torch
from helpers import command, flags_of, one_step, relative_error, results

import train
import val
from utils.devices.precision import device_precisions
from utils.runs import DEMO_WEIGHTS
from utils.torch_utils import select_device
from utils.training.graphs import Graphed

pytestmark = pytest.mark.cuda
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
LEARNS = {"imgsz": 128, "epochs": 8, "batch_size": 8, "device": "0", "noplots": True}  # on the generated set


def test_the_banner_and_the_doctor(tmp_path, capsys):
    assert select_device("0") == torch.device("cuda", 0)
    assert f"CUDA:0 ({torch.cuda.get_device_name(0)}, " in capsys.readouterr().err
    report = json.loads(command("doctor", "--json", "--bench", cwd=tmp_path).stdout)
    assert report["devices"][0]["usable"]
    assert report["backends"]["torch"]["gpu"]
    assert report["bench"][0]["copy_gb_per_s"]["pinned"] > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "fp32"},
        {"precision": "fp16"},
        {"precision": "bf16"},
        {"augment_on": "host"},
        {"cuda_graphs": True},
    ],
    ids=str,
)
def test_it_learns_and_the_cpu_agrees(settings, capsys):
    if settings.get("precision", "fp32") not in device_precisions(torch.device("cuda", 0)):
        pytest.skip("this card lacks that precision")
    result = train.run(**LEARNS, **settings)
    assert "Warning" not in capsys.readouterr().err  # no fall-back
    assert result["map50"] > 0.7
    assert val.run(weights=result["weights"], device="cpu")["map50_95"] == pytest.approx(result["map50_95"], abs=0.01)


def test_a_step_never_waits_and_replays_as_a_graph(tiny, monkeypatch):
    def probe(run):
        batch = run.feed.get(0, run.schedule.phase(run.state, 0))
        rates = torch.full((4,), 0.1, device=run.device)
        step = Graphed(partial(train.train_step, run), run.network.zero_grad)
        step(*batch, rates)
        torch.cuda.set_sync_debug_mode("error")
        try:
            step(*run.feed.get(0, run.schedule.phase(run.state, 0)), rates)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        for _ in range(8):
            step(*batch, rates)
        assert (len(step.graphs), run.learner.state_tensors()["updates"].item()) == (1, 10)

    monkeypatch.setattr(train, "train", probe)
    monkeypatch.setattr(train, "conclude", lambda *_: {})
    train.run(**tiny | {"device": "0", "precision": "fp32"})


@pytest.mark.parametrize("device", ["0,0", pytest.param("0,1", marks=two_gpus)])
def test_two_ranks_give_the_gradient_of_one(tiny, tmp_path, device, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    settings = tiny | {"weights": DEMO_WEIGHTS, "precision": "fp32"}
    del settings["cfg"]
    one = one_step(tmp_path / "1.pt", "frozen", settings | {"device": "0"})
    two = one_step(tmp_path / "2.pt", "frozen", settings | {"device": device}, ranks=2)
    assert relative_error(two["gradient"], one["gradient"]) < 1e-3


@pytest.mark.parametrize(
    "settings",
    [
        {"device": "0,0", "sync_bn": True},
        pytest.param({"device": "0,1", "sync_bn": True}, marks=two_gpus),
        pytest.param({"device": "0,1", "data_parallel": True}, marks=two_gpus),
    ],
    ids=str,
)
def test_several_devices(tiny, tmp_path, settings):
    done = command("train", *flags_of(tiny | settings), cwd=tmp_path)
    assert ("several ranks on one GPU" in done.stderr) == (settings["device"] == "0,0")
    assert len(results(tmp_path / "runs" / "train" / "exp")) == 4


@pytest.mark.parametrize(("first", "second"), [("0", "cpu"), ("cpu", "0")])
def test_a_run_resumes_on_another_device(tiny, interrupt, first, second):
    interrupt(lambda state: state.step == 4, **tiny | {"device": first})
    assert [row["epoch"] for row in results(train.run(resume=True, device=second)["save_dir"])] == list("0123")


def test_a_full_gpu_splits_a_batch_and_minus_one_avoids_it(tiny, capsys):
    big = tiny | {"device": "0", "cfg": "s", "imgsz": 1280, "epochs": 1, "start_size": 1, "augment_on": "host"}
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info(0)[0] - 3 * 2**30, dtype=torch.uint8, device="cuda:0")
    train.run(**big | {"batch_size": -1})
    assert "ran out of memory" not in capsys.readouterr().err
    train.run(**big | {"batch_size": 48})
    assert "ran out of memory" in capsys.readouterr().err
    del ballast
    torch.cuda.empty_cache()
