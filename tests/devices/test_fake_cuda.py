"""The GPU path on torch's fake CUDA tensors. docs/devices.md says what this proves, and what it cannot."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from fake_cuda import fake_gpus
from gpu_cases import GpuCases
from helpers import ROOT, SAMPLE
from hypothesis import HealthCheck, given, settings, strategies

import lookonce
import train
from utils.datasets.shapes import write_shapes
from utils.devices.cudnn import MOST_TUNED_SHAPES, Autotuner
from utils.errors import DeviceError, LookonceError
from utils.inference.backends import device_nms
from utils.inference.nms import Nms
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.tasks.task import BOXES
from utils.torch_utils import time_sync

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="test_cuda.py runs these cases on the real GPU"),
    pytest.mark.skipif(not hasattr(torch._C, "_ensureCUDADeviceGuardSet"), reason="needs a newer torch"),
]


@pytest.fixture
def gpus():
    device_nms.nms_runs_on.cache_clear()
    with fake_gpus() as pretend:
        yield pretend


class TestOnFakeTensors(GpuCases):
    pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda on_gpu: on_gpu + torch.ones(3), "device"),
        (lambda on_gpu: on_gpu + torch.ones_like(on_gpu, device="cuda:1"), "device"),
        (lambda on_gpu: on_gpu.sum().item(), "synchronizing"),
        (lambda on_gpu: bool(on_gpu[0]), "synchronizing"),
        (lambda on_gpu: on_gpu.cpu(), "synchronizing"),
        (lambda on_gpu: on_gpu[on_gpu > 0], "synchronizing"),
        (lambda on_gpu: torch.tensor([1.0, 2.0], device=on_gpu.device), "synchronizing"),
        (lambda on_gpu: torch.nn.functional.batch_norm(on_gpu[None, 1:], on_gpu[1:], on_gpu[1:]), "misaligned"),
    ],
)
def test_the_fake_gpus_catch_each_kind_of_mistake(gpus, mistake, message):
    on_gpu = torch.ones(3, device="cuda:0")
    with gpus.never_waiting(), pytest.raises((RuntimeError, AssertionError), match=message):
        mistake(on_gpu)


def test_a_run_uses_only_the_gpu_that_was_named_and_tunes_only_its_steps(gpus, tiny):
    train.run(**tiny | {"device": "1", "epochs": 2, "start_size": 1, "precision": "fp32"})
    assert gpus.contexts == {1}
    convolutions = gpus.convolutions[1:]  # the first is select_device's test of the card
    assert {(conv.training, conv.autotuned, conv.tf32) for conv in convolutions} == {
        (True, True, False),
        (False, False, False),
    }
    assert (torch.backends.cudnn.benchmark, torch.backends.cudnn.conv.fp32_precision) == (False, "tf32")
    time_sync()
    assert gpus.contexts == {1}


def test_the_second_look_trains_on_the_runs_gpu(gpus, tiny, monkeypatch):
    monkeypatch.setattr("utils.training.refining.look_steps", lambda *_: 2)
    data = write_shapes(Path("few"), {"train": 4, "val": 2}, (128, 96))[-1]
    result = train.run(**tiny | {"data": data, "device": "1", "epochs": 1, "batch_size": 4}, refine=True)
    assert result["second_look"] and gpus.contexts == {1}


def test_autotuning_stops_at_a_few_shapes():
    autotuner, tuned = Autotuner(enabled=True), []
    for side in [*range(20), 0]:
        with autotuner.for_step(torch.Size([8, side, side, 3]), recurs=True):
            tuned.append(torch.backends.cudnn.benchmark)
    assert tuned == [True] * MOST_TUNED_SHAPES + [False] * (20 - MOST_TUNED_SHAPES) + [True]


@pytest.mark.parametrize("batch_size", [32, None, -1])
def test_the_launcher_opens_no_context(gpus, tiny, monkeypatch, batch_size):
    launched = []
    monkeypatch.setattr(train, "launch_ranks", lambda command, count, *_, **__: launched.append(count))
    with pytest.raises(LookonceError, match="was stopped"):
        train.run(**tiny | {"device": "0,1", "batch_size": batch_size})
    assert (launched, gpus.contexts) == ([2], set())


def test_unlike_cards_share_one_precision(gpus, tiny, capsys):
    gpus.cards[1].major, gpus.cards[1].minor = 7, 5
    settings = tiny | {"device": "", "data_parallel": True, "epochs": 1, "batch_size": 24}
    train.run(**settings)
    assert "all train in fp16" in capsys.readouterr().err
    assert {conv.dtype for conv in gpus.convolutions if conv.training} == {torch.float16}
    with pytest.raises(DeviceError, match=r"bf16 needs compute capability 8\.0, which cuda:1 lacks"):
        train.run(**settings | {"data_parallel": False, "precision": "bf16"})


def test_only_the_final_boxes_come_back_to_the_host(gpus):
    detector = lookonce.load(DEMO_WEIGHTS, device="0")
    assert detector(SAMPLE).xyxy.size == gpus.largest_read
    found = detector(SAMPLE, augment=True)  # each view's boxes come back apart
    assert "nms" in gpus.operations
    assert 0 < gpus.largest_read <= found.xyxy.size
    assert not any(conv.tf32 for conv in gpus.convolutions[1:])


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=strategies.integers(0, 10**6), multi_label=strategies.booleans(), agnostic=strategies.booleans())
def test_nms_on_the_gpu_equals_nms_on_the_host(gpus, monkeypatch, seed, multi_label, agnostic):
    monkeypatch.setattr(device_nms, "BOXES_AT_ONCE", 150)
    rng = np.random.default_rng(seed)
    corners = rng.uniform(3900, 4000, (rng.integers(120), 2))
    boxes = np.hstack([corners, corners + rng.uniform(-5, 60, corners.shape)]).astype(np.float32)
    scores = rng.random((len(boxes), 3)).round(1).astype(np.float32)  # with many ties
    nms = Nms(0.15, 0.45, int(rng.integers(1, 100)), multi_label, agnostic)

    def detections(boxes, scores):
        return BOXES.decode({"boxes_xyxy": boxes, "scores": scores}, *nms.select(boxes, scores), view=None)

    expected = detections(boxes, scores)
    found = detections(torch.tensor(boxes).to("cuda:0"), torch.tensor(scores).to("cuda:0"))
    for column in ("boxes_xyxy", "confidence", "classes"):
        assert np.array_equal(getattr(found, column), getattr(expected, column))


def test_a_torchvision_that_does_not_fit_costs_only_speed(gpus, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torchvision.ops", None)
    assert len(lookonce.load(DEMO_WEIGHTS, device="0")(SAMPLE)) > 0
    assert "NMS runs on the CPU" in capsys.readouterr().err


def test_a_cpu_run_does_not_import_torchvision(tiny, tmp_path):
    flags = {key: str(value) for key, value in tiny.items()} | {"epochs": 1, "project": str(tmp_path)}
    script = (
        f"import sys, train, detect; result = train.run(**{flags}); "
        "detect.run(weights=result['weights'], device='cpu', nosave=True); print('torchvision' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip() == "False"
