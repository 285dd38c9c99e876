"""From weights files and the `runtime` settings to a predictor that is ready to run."""

import base64
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import cv2

from utils.core.arrays import on_host
from utils.core.extras import require
from utils.core.logs import log, quiet
from utils.devices.description import DeviceInfo
from utils.errors import InputError
from utils.inference.backends.base import Backend
from utils.inference.backends.ensemble import Ensemble
from utils.inference.backends.exported import ExportedBackend
from utils.inference.predictor import Predictor
from utils.inference.second_look import LookNetwork, SecondLook, SecondStage
from utils.settings.runtime import describe_device
from utils.settings.schema import ModelSettings
from utils.storage.run_folders import choose_weights

# By an export's suffix, then by the name that --backend takes; the first is the default. Each value is a
# "module:callable" in backends/, which takes a path and a device, and is imported only if it is chosen.
BACKENDS = {
    ".onnx": {
        "onnxruntime": "onnx_runtime:OnnxRuntimeBackend",
        "opencv": "opencv:OpenCvBackend",
        "openvino": "open_vino:OpenVinoBackend",
    },
    ".xml": {"openvino": "open_vino:OpenVinoBackend"},
    ".param": {"ncnn": "ncnn_backend:NcnnBackend"},
    ".tflite": {"litert": "lite_rt:LiteRtBackend"},
    ".mindir": {"mindspore": "mindspore:MindSporeBackend"},
    ".torchscript": {"torch": "torch_backend:TorchScriptBackend"},
}
FOLDER_FORMATS = {".xml": "openvino", ".param": "ncnn"}  # by suffix; any other format is named for its suffix
NCNN_LAYERS = "model.ncnn.param"  # the file that is opened, of those in an ncnn export's folder
CHECKPOINT_BACKENDS = {"torch": "torch_backend:TorchBackend.open"}  # for any other suffix
UNSUPPORTED_SUFFIXES = (".engine", ".pb", ".mlmodel")


def load_predictor(weights: Sequence[str], settings: ModelSettings, takes_textures: bool = False) -> Predictor:
    """Several `weights` are an ensemble. With none, the newest run's are taken."""
    device = describe_device(settings)
    if device.enable_gl_texture and not takes_textures:
        raise InputError("a texture lives inside the program that made it. Use enable_gl_texture in lookonce.load.")
    if device.threads:  # OpenCV has one pool for the process, which scales images and runs its back end
        cv2.setNumThreads(device.thread_count)
    paths = [choose_weights(text) for text in weights or [""]]
    members = [open_backend(path, settings.backend, device, settings.mindspore_python) for path in paths]
    pairs = zip(members, paths, strict=True)
    return as_one_model(
        [as_predictor(backend, path, settings.refine, settings.mindspore_python) for backend, path in pairs]
    )


def as_predictor(backend: Backend, path: Path, refine: bool | None, mindspore_python: str | None) -> Predictor:
    """With the model's second look, if it has one and `refine` is not False."""
    card = backend.card
    if refine is False or not card.second_look:
        return Predictor(backend, card.without_look(), path)
    try:
        network = _look_network(backend, path, mindspore_python)
    except (RuntimeError, ValueError, zipfile.BadZipFile):
        raise InputError(f"{path}: its second look is damaged. Use another copy, or --refine false.") from None
    return SecondStage(backend, card, path, SecondLook(network, card.second_look, card.task, len(card.names)))


def _look_network(backend: Any, path: Path, mindspore_python: str | None) -> LookNetwork:
    """On the same runtime and device as its detector."""
    if not isinstance(backend, ExportedBackend):
        from models.second_look import restore_look
        from utils.inference.backends.torch_backend import TorchLook

        return TorchLook(restore_look(backend.model), backend.torch_device)

    assert backend.card.second_look
    suffix = path.suffix.lower().replace(".xml", ".onnx")  # OpenVINO's own format is two files
    with tempfile.TemporaryDirectory() as scratch, quiet(True):
        content = base64.b64decode(backend.card.second_look.network)
        if suffix == ".param":  # ncnn has no format of one file, so this is its folder, zipped
            file = Path(scratch, NCNN_LAYERS)
            zipfile.ZipFile(BytesIO(content)).extractall(scratch)
        else:
            file = Path(scratch, f"second_look{suffix}")
            file.write_bytes(content)
        inner = open_backend(file, backend.name, replace(backend.device, precision_mode="origin"), mindspore_python)
    assert isinstance(inner, ExportedBackend)
    return lambda crops: on_host(inner.run_images(crops)[0])


def as_one_model(members: Sequence[Predictor]) -> Predictor:
    """Several become an ensemble, with the second look of the first."""
    if len(members) == 1:
        return members[0]
    ensemble = Ensemble([member.backend for member in members], [member.path for member in members])
    log(
        f"These {len(members)} weights run as one ensemble: their boxes are pooled before NMS. "
        "To score them against each other, use val.py --compare."
    )
    return replace(members[0], backend=ensemble, card=ensemble.card)


def open_backend(path: Path, name: str, device: DeviceInfo, mindspore_python: str | None) -> Backend:
    """`name` is a back end's, or "auto"."""
    name, opener_name = choose_backend(path, name, device.device_type)
    if name == "torch":
        kind = "TorchScript" if path.suffix.lower() in BACKENDS else "is no export such as an .onnx, and a checkpoint"
        require(f"{path}: {kind}", "torch")
    # By way of __package__, since the wheel puts our modules under another name.
    opener = resolve_name(f"{__package__}.backends.{opener_name}")
    backend: Backend = opener(path, device, mindspore_python) if name == "mindspore" else opener(path, device)
    if backend.name != "torch":  # which has printed its own banner
        log(f"Back end: {backend.name} on {backend.device}")
    return backend


def choose_backend(path: Path, name: str, device_type: str) -> tuple[str, str]:
    """Its name and its opener."""
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path}: Lookonce does not run {suffix} files. Give the ONNX export that it was made from.")
    candidates = BACKENDS.get(suffix, CHECKPOINT_BACKENDS)
    if name == "auto":
        name = "opencv" if "opencv" in candidates and _prefers_opencv(device_type) else next(iter(candidates))
    if name not in candidates:
        needed = next(ending for ending, openers in BACKENDS.items() if name in openers)
        form = FOLDER_FORMATS.get(needed, needed[1:])
        raise InputError(
            f"{path}: is not a file for {name}; export.py --include {form} makes one. "
            f"This one runs with --backend {' or '.join(candidates)}."
        )
    return name, candidates[name]


def _prefers_opencv(device_type: str) -> bool:
    """Only OpenCV drives OpenCL, and only ONNX Runtime drives TensorRT. Otherwise OpenCV is the fallback."""
    if device_type in ("opencl", "tensorrt"):
        return device_type == "opencl"
    return find_spec("onnxruntime") is None
