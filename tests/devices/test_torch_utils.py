import os
import re
import subprocess
import sys
from datetime import datetime
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, write

from utils.devices import probe, request
from utils.errors import DeviceError
from utils.settings.resolve import resolve_settings
from utils.settings.runtime import describe_device
from utils.settings.schema import RuntimeSettings
from utils.torch_utils import date_modified, select_device


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count):
        card = SimpleNamespace(name="Big Card", total_memory=int(24563.5 * 2**20), major=8, minor=6)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
        monkeypatch.setattr(request, "kernel_error", lambda index: None)

    return pretend


def test_date_is_unpadded(tmp_path):
    path = write(tmp_path / "file", "")
    os.utime(path, (0, datetime(2021, 3, 6, 12).timestamp()))
    assert date_modified(path) == date_modified(str(path)) == "2021-3-6"


@pytest.mark.parametrize("request_", ["cpu", "CPU", " Cpu ", "", None, "cpu,cpu"])
def test_cpu_and_its_banner(request_, gpus, capsys):
    gpus(0)
    assert select_device(request_) == torch.device("cpu")
    assert capsys.readouterr() == ("", f"Lookonce {date_modified()} torch {torch.__version__} CPU\n")


@pytest.mark.parametrize(
    ("request_", "ids"),
    [("0", [0]), (1, [1]), ("cuda:1", [1]), ("0,1,2,3", [0, 1, 2, 3]), ("11, 2", [11, 2]), ("", list(range(12)))],
)
def test_gpus_get_aligned_lines_and_the_mask_stays(request_, ids, gpus, capsys, monkeypatch):
    gpus(12)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "from,the,scheduler")
    assert select_device(request_, batch_size=24) == torch.device("cuda", ids[0])
    lines = capsys.readouterr().err.splitlines()
    column = lines[0].index("CUDA:")
    assert [line[column:] for line in lines] == [f"CUDA:{index} (Big Card, 24563.5MB)" for index in ids]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "from,the,scheduler"


@pytest.mark.parametrize(
    ("count", "request_", "batch_size", "message"),
    [
        (0, "0,1", None, "CUDA unavailable, invalid device 0,1 requested: "),
        (2, "2", None, "CUDA unavailable, invalid device 2 requested: valid ids are 0 to 1"),
        (2, "0,1", 33, "batch-size 33 not multiple of GPU count 2"),
        (2, "", 33, "batch-size 33 not multiple of GPU count 2"),
        (2, "tpu", None, "Invalid device tpu requested"),
        (2, "tensorrt:0", None, "Invalid device tensorrt:0 requested: tensorrt only runs ONNX exports"),
        (2, "cpu,0", None, "Invalid device cpu,0 requested"),
        (2, "-1", None, "Invalid device -1 requested"),
    ],
)
def test_errors(count, request_, batch_size, message, gpus):
    gpus(count)
    with pytest.raises(AssertionError, match="^" + re.escape(message)):
        select_device(request_, batch_size)


@pytest.mark.parametrize("text", ["gpu", "GPU:1", "cuda", "gpu:1,0", "cuda:1, cuda:0", "1", "cpu:0", "cpu,cpu"])
def test_training_and_inference_read_a_device_alike(text, gpus):
    gpus(2)
    described = describe_device(resolve_settings(RuntimeSettings, {"device": text}))
    selected = select_device(text)
    assert (selected.type.replace("cuda", "gpu"), selected.index or 0) == (described.device_type, described.device_id)


@pytest.mark.parametrize("text", ["tpu", "cpu,0", "cpu:1", "-1", "cpu,gpu", "0;1"])
def test_training_and_inference_refuse_a_device_alike(text, gpus):
    gpus(2)
    with pytest.raises(DeviceError) as in_training:
        select_device(text)
    with pytest.raises(DeviceError, match=re.escape(str(in_training.value))):
        describe_device(resolve_settings(RuntimeSettings, {"device": text}))


def test_a_card_that_runs_no_kernel_gets_the_doctors_verdict(gpus, monkeypatch):
    gpus(1)
    for module in (request, probe):
        monkeypatch.setattr(module, "kernel_error", lambda index: "no kernel image is available")
    monkeypatch.setattr(probe, "arch_list", lambda: ("sm_60", "sm_75"))
    with pytest.raises(AssertionError, match=r"^CUDA unavailable.* is sm_86 .* ends at sm_75.* pip install"):
        select_device("0")


def test_mps_is_never_swapped_for_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(AssertionError, match="MPS unavailable"):
        select_device("mps")


def test_errors_survive_optimized_python():
    code = (
        "from utils.torch_utils import select_device\ntry: select_device('0,1')\nexcept AssertionError as e: print(e)"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-O", "-c", code], cwd=ROOT, env=environment, text=True)
    assert output.startswith("CUDA unavailable, invalid device 0,1 requested")
    assert "unset CUDA_VISIBLE_DEVICES" in output or "Env:CUDA_VISIBLE_DEVICES" in output
