"""Tests that need a real GPU. `python -m benchmarks.gpu` runs them, and then the GPU benchmark."""

import json
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from gpu_cases import FAMILIES, GpuCases, model_file
from helpers import SAMPLE, batch_of, command, flags_of, relative_error, results, same_boxes
from one_step import step_on_ranks

import export
import lookonce
import train
import val
from models.definition import read_definition
from models.detector import DetectionModel
from utils.devices.precision import device_precisions
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.torch_utils import select_device
from utils.training.bench import fixed_plan
from utils.training.optimization.updater import WeightUpdater
from utils.training.parallel.graphs import GraphedStep
from utils.training.parallel.network import MixedPrecision

pytestmark = pytest.mark.cuda
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
LEARNS = {"imgsz": 128, "epochs": 8, "batch_size": 8, "device": "0", "noplots": True}  # on the generated set


@pytest.fixture
def gpus():
    @contextmanager
    def never_waiting():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return SimpleNamespace(never_waiting=never_waiting)


class TestOnTheRealGpu(GpuCases):
    pass


@pytest.mark.parametrize("class_count", [1, 2, 3, 7, 80])
@pytest.mark.parametrize("family", FAMILIES)
def test_cudnn_takes_every_class_count(family, class_count, tmp_path):
    model = DetectionModel(
        read_definition(str(model_file(family, tmp_path))), [str(number) for number in range(class_count)]
    )
    model.move_to(torch.device("cuda", 0))
    for precision in device_precisions(torch.device("cuda", 0)):
        updater = WeightUpdater(deepcopy(model), fixed_plan(), [], precision)
        images = torch.randint(256, (4, 128, 128, 3), dtype=torch.uint8, device="cuda:0")
        logits = MixedPrecision(updater.model)(images, precision)["logits"]
        logits.mean().backward()
        assert logits.isfinite().all()  # this waits for the GPU, which then reports a misaligned address


def test_a_torchscript_export_runs_on_the_gpu(shapes, tmp_path):
    (path,) = export.run(weights=DEMO_WEIGHTS, include="torchscript", data=shapes, out=tmp_path, device="0")
    assert same_boxes(*(lookonce.load(path, device=device)(SAMPLE) for device in ("0", "cpu")), pixels=0.05)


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
    def probe(run, _callback):
        batch = batch_of(run)
        hyperparameters = torch.full((4,), 0.1, device=run.feed.device)
        step = GraphedStep(partial(train.train_step, run), run.network.zero_grad)
        step(batch, hyperparameters)
        torch.cuda.set_sync_debug_mode("error")
        try:
            step(batch_of(run), hyperparameters)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        for _ in range(8):
            step(batch, hyperparameters)
        assert (len(step.graphs), run.updater.state_tensors()["updates"].item()) == (1, 10)

    monkeypatch.setattr(train, "take_steps", probe)
    monkeypatch.setattr("utils.training.conclusion.summarize_run", lambda *_: {"weights": ""})
    train.run(**tiny | {"device": "0", "precision": "fp32"})


@pytest.mark.parametrize("device", ["0,0", pytest.param("0,1", marks=two_gpus)])
def test_two_ranks_give_the_gradient_of_one(tiny, device, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    settings = tiny | {"weights": DEMO_WEIGHTS, "precision": "fp32"}
    del settings["cfg"]
    one = step_on_ranks("frozen", settings | {"device": "0"}, count=1)
    two = step_on_ranks("frozen", settings | {"device": device})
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
