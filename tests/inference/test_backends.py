"""Choosing a back end and a device, and what each refuses."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import get_args, get_type_hints

import cv2
import pytest
import torch
from helpers import ROOT, SAMPLE, command, picture, same_boxes, write

import detect
import export
import lookonce
from utils.core.extras import import_onnxruntime, openvino_core
from utils.devices.machine import Machine
from utils.devices.runtimes import intel_gpus, opencv_has_cuda, opencv_heeds_target, probe_runtimes
from utils.errors import InputError, LookonceError
from utils.inference.backends.onnx_runtime import CACHED_MODELS, PROVIDERS, engine_folder
from utils.inference.loading import BACKENDS, choose_backend
from utils.settings.schema import RuntimeSettings
from utils.storage.run_folders import DEMO_WEIGHTS

OPENCV_4 = os.environ.get("OPENCV4_PATH")
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


def test_the_flag_takes_the_back_ends_of_the_table():
    assert set(get_args(get_type_hints(RuntimeSettings)["backend"])) == {"auto"}.union(*BACKENDS.values())


@pytest.mark.parametrize(
    ("file", "device_type", "has_onnxruntime", "expected"),
    [
        ("a.ONNX", "cpu", True, "onnxruntime"),
        ("a.onnx", "cpu", False, "opencv"),
        ("a.onnx", "opencl", True, "opencv"),
        ("a.onnx", "tensorrt", False, "onnxruntime"),
        ("a.xml", "cpu", False, "openvino"),
        ("model.ncnn.param", "cpu", True, "ncnn"),
        ("a.tflite", "cpu", True, "litert"),
        ("a.mindir", "cpu", True, "mindspore"),
        ("a.torchscript", "cpu", True, "torch"),
        ("a.pt", "opencl", False, "torch"),
    ],
)
def test_auto_goes_by_the_file_and_the_device(file, device_type, has_onnxruntime, expected, monkeypatch):
    if not has_onnxruntime:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert choose_backend(Path(file), "auto", device_type)[0] == expected


@no_gpu
@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"backend": "onnxruntime", "device": "0"}, "no CUDAExecutionProvider.*pip install onnxruntime-gpu"),
        ({"device": "tensorrt"}, "no TensorrtExecutionProvider.*pip install onnxruntime-gpu"),
        ({"backend": "onnxruntime", "enable_fp16": True}, "Export it with --half"),
        ({"dnn": True, "device": "0"}, "-D OPENCV_DNN_CUDA=ON -D CUDA_ARCH_BIN="),
        ({"dnn": True, "device_type": "gpu", "precision_mode": "fp16"}, "gpu:0 in fp16.*WITH_CUDA=ON"),
        ({"device": "opencl"}, "opencv cannot run on opencl:0.*OpenCL driver"),
        ({"backend": "openvino", "device": "0"}, "only Intel GPUs"),
        ({"backend": "ncnn"}, "export.py --include ncnn makes one"),
        ({"backend": "litert"}, "export.py --include tflite makes one"),
        ({"backend": "mindspore"}, "export.py --include mindir makes one"),
    ],
    ids=str,
)
def test_a_device_that_cannot_be_used_is_an_error_with_its_fix(demo_onnx, settings, fix):
    with pytest.raises(InputError, match=fix):
        detect.run(weights=demo_onnx, **settings)


@no_gpu
def test_torch_refuses_too():
    with pytest.raises(InputError, match="CUDA"):
        lookonce.load(DEMO_WEIGHTS, device="0")
    with pytest.raises(InputError, match="export the model to ONNX"):
        lookonce.load(DEMO_WEIGHTS, device="tensorrt")


@no_gpu
@pytest.mark.skipif("MINDSPORE_PYTHON" not in os.environ, reason="MINDSPORE_PYTHON is not set")
def test_mindspore_refuses_a_gpu_that_it_cannot_use(tmp_path):
    python = "--mindspore-python", os.environ["MINDSPORE_PYTHON"]
    command("export", "--include", "mindir", "--out", ".", *python, cwd=tmp_path)
    done = command("detect", "--weights", "demo.mindir", "--device", "0", *python, cwd=tmp_path, code=2)
    assert "CUDA 11, cuDNN 8" in done.stderr


@no_gpu
def test_opencvs_fix_has_this_cards_capability(demo_onnx, tmp_path, monkeypatch):
    write(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'NVIDIA GeForce RTX 4090, 580.65, 24564, 8.9'").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"CUDA_ARCH_BIN=8\.9$"):
        lookonce.load(demo_onnx, dnn=True, device="0")


def is_built_for(backend, device_type):
    """Asked of the runtime, so that no error of ours can pass for a missing build."""
    if backend == "onnxruntime":
        return PROVIDERS[device_type] in import_onnxruntime().get_available_providers()
    if backend == "opencv" and device_type == "opencl":
        targets = cv2.dnn.getAvailableTargets(cv2.dnn.DNN_BACKEND_OPENCV)
        return opencv_heeds_target() and cv2.dnn.DNN_TARGET_OPENCL in targets
    if backend == "opencv":
        return opencv_heeds_target() and opencv_has_cuda()
    if backend == "openvino":
        return bool(intel_gpus(openvino_core()))
    return backend == "torch" or "MINDSPORE_PYTHON" in os.environ


@pytest.mark.cuda
@pytest.mark.parametrize(
    "settings",
    [
        {"backend": "torch"},
        {"backend": "torch", "enable_fp16": True},
        {"backend": "onnxruntime"},
        {"backend": "onnxruntime", "device_type": "tensorrt"},
        {"backend": "onnxruntime", "device_type": "tensorrt", "enable_fp16": True},
        {"backend": "opencv"},
        {"backend": "opencv", "enable_fp16": True},
        {"backend": "opencv", "device_type": "opencl"},
        {"backend": "openvino"},
        {"backend": "mindspore", "mindspore_python": os.environ.get("MINDSPORE_PYTHON")},
    ],
    ids=str,
)
def test_a_gpu_gives_the_cpus_boxes(settings):
    backend, device_type = settings["backend"], settings.get("device_type", "gpu")
    if backend in ("onnxruntime", "openvino") and not find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    if not is_built_for(backend, device_type):
        pytest.skip(f"this build of {backend} has no {device_type} target")
    weights = DEMO_WEIGHTS
    if backend != "torch":
        form = "mindir" if backend == "mindspore" else "onnx"
        python = settings.get("mindspore_python")
        (weights,) = export.run(weights=weights, include=form, out=".", mindspore_python=python)
    detector = lookonce.load(weights, device="0", square=True, **settings)
    assert detector.device.device_type == device_type
    assert same_boxes(detector(SAMPLE), lookonce.load(DEMO_WEIGHTS, device="cpu", square=True)(SAMPLE), pixels=2)


@pytest.fixture
def gpu_runtime(monkeypatch):
    """ONNX Runtime as a GPU build presents itself. It notes the providers that it is asked for."""
    runtime, asked = import_onnxruntime(), []

    def session(model, options=None, *, providers, **_):
        asked.append(providers)
        names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
        return SimpleNamespace(get_providers=lambda: names, disable_fallback=lambda: None, run=run)

    def run(*_):
        raise RuntimeError("CUDA failure 2: out of memory")

    monkeypatch.setattr(runtime, "get_available_providers", lambda: list(PROVIDERS.values()))
    monkeypatch.setattr(runtime, "preload_dlls", lambda: asked.append("preload"), raising=False)
    monkeypatch.setattr(runtime, "InferenceSession", session)
    return asked


def test_a_retrained_model_does_not_get_the_old_tensorrt_engine(demo_onnx, gpu_runtime, tmp_path):
    content = demo_onnx.read_bytes()
    retrained = bytearray(content)
    retrained[len(content) // 2] ^= 1  # in a weight
    folders = []
    for version in (content, bytes(retrained), content):
        lookonce.load(write(tmp_path / "best.onnx", version), device="tensorrt")
        folders.append(dict(gpu_runtime[-1])[PROVIDERS["tensorrt"]]["trt_engine_cache_path"])
    assert folders[0] == folders[2] != folders[1]


def test_only_the_engines_of_the_models_used_last_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folders = []
    for number in range(CACHED_MODELS):
        folders.append(engine_folder(write(tmp_path / f"{number}.onnx", str(number)), "1.0"))
        write(folders[-1] / "a.engine", "engine")
        os.utime(folders[-1], (number, number))
    engine_folder(tmp_path / "0.onnx", "1.0")
    newest = engine_folder(write(tmp_path / "new.onnx", "new"), "1.0")
    assert set(newest.parent.iterdir()) == {folders[0], *folders[2:], newest}


def test_a_gpu_that_fails_on_a_batch_gets_a_message(demo_onnx, gpu_runtime):
    with pytest.raises(LookonceError, match=r"onnxruntime failed on gpu:0 .*out of memory.*--batch-size"):
        lookonce.load(demo_onnx, device="0")(SAMPLE)


def test_the_doctor_loads_cuda_as_the_back_end_does(gpu_runtime):
    assert probe_runtimes(Machine("2.14.1"))["onnxruntime"]["gpu"]
    assert gpu_runtime[0] == "preload"


def test_an_opencv_with_cuda_that_heeds_no_target_is_run_on_the_cpu(demo_onnx, monkeypatch):
    monkeypatch.setattr("utils.inference.backends.opencv.opencv_has_cuda", lambda: True)
    monkeypatch.setattr("utils.inference.backends.opencv.opencv_heeds_target", lambda: False)
    assert lookonce.load(demo_onnx, dnn=True).device.device_type == "cpu"


def test_the_device_is_described_in_flags_or_yaml_and_read_back(tmp_path, monkeypatch):
    text = "runtime:\n  device_type: CPU\n  enable_fp16: yes\n  enable_gl_texture: true\n  gl_context: 0x10\n"
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "4")
    device = lookonce.load(DEMO_WEIGHTS, hyp=write(tmp_path / "a.yaml", text), gl_display=32).device
    assert device.to_dict() == {
        **{"device_type": "cpu", "device_id": 0, "rank_id": 2, "group_size": 4},
        **{"precision_mode": "fp16", "enable_fp16": True},
        **{"enable_gl_texture": True, "gl_context": 16, "gl_display": 32, "threads": None},
    }
    with pytest.raises(AttributeError):
        device.rank_id = 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rank-id 1", "rank_id is read-only"),
        ("--device cpu --device-type gpu", "contradicts"),
        ("--half --precision-mode origin", "contradicts"),
        ("--dnn --backend openvino", "contradicts"),
        ("--device tpu", "Invalid device"),
        ("--gl-context 5", "without enable_gl_texture"),
        ("--enable-gl-texture", "lookonce.load"),
        ("--dnn", "export.py --include onnx"),
    ],
)
def test_a_description_that_cannot_hold_is_refused(flags, message, capsys):
    assert detect.main(flags.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("backend", ["onnxruntime", "opencv", "openvino"])
def test_an_export_runs_without_torch(demo_onnx, shapes, backend):
    script = f"""
import sys, detect, lookonce, val
flags = dict(weights=sys.argv[1], backend={backend!r})
assert detect.run(**flags)["boxes"] and lookonce.load(flags["weights"], backend={backend!r})(sys.argv[2])
assert val.run(**flags, data=sys.argv[3])["map50"] > 0.8
assert "torch" not in sys.modules and "openvino_telemetry" not in sys.modules
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", script, demo_onnx, SAMPLE, shapes], env=environment, check=True)


def test_help_imports_nothing_heavy(tmp_path):
    done = command("detect", "--help", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--backend" in done.stdout
    assert {"torch", "numpy", "cv2", "yaml"} & set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE)) == {"yaml"}


@pytest.mark.skipif(not OPENCV_4, reason="OPENCV4_PATH names no folder with OpenCV 4")
def test_opencv_4_gives_the_same_boxes_and_the_same_refusal(demo_onnx, tmp_path):
    older = {"PYTHONPATH": OPENCV_4}
    version = subprocess.check_output([sys.executable, "-c", "import cv2; print(cv2.__version__)"], env=older)
    assert version.startswith(b"4.")
    flags = "--weights", demo_onnx, "--dnn", "--save-txt", "--nosave"
    for name, environment in (("old", older), ("new", {})):
        command("detect", *flags, "--project", ".", "--name", name, cwd=tmp_path, env=environment)
    old, new = ((tmp_path / name / "labels" / "shapes1.txt").read_text().split() for name in ("old", "new"))
    assert list(map(float, old)) == pytest.approx(list(map(float, new)), abs=2e-3)
    assert "CUDA_ARCH_BIN" in command("detect", *flags, "--device", "0", cwd=tmp_path, env=older, code=2).stderr


def test_ranks_split_the_sources(demo_onnx, tmp_path):
    for number in range(5):
        picture(tmp_path / "in" / f"{number}.png")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    flags = ["--weights", demo_onnx, "--source", "in", "--json"]
    done = subprocess.run([*launcher, ROOT / "detect.py", *flags], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["images"], result["device"]["group_size"]) == (5, 2)
    assert re.findall(r"^(\d)/5 ", done.stderr, re.MULTILINE) == ["1", "3", "5"]  # only the first rank speaks
    assert sorted(path.name for path in tmp_path.glob("runs/detect/*/*")) == [f"{number}.png" for number in range(5)]
