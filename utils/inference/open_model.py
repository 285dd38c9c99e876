"""From a file and settings to a back end that is ready to run."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from utils.devices.description import DeviceInfo, describe_device
from utils.errors import InputError, suggest
from utils.inference.card import Card
from utils.inference.letterbox import fit_imgsz
from utils.inference.nms import Nms
from utils.inference.predict import Backend
from utils.logs import log, warn
from utils.runs import choose_weights
from utils.settings import DetectSettings, InferenceSettings

# By a file's suffix, the usual one first. Any other file is a checkpoint, for torch.
BACKENDS = {".onnx": ("onnxruntime", "opencv", "openvino"), ".xml": ("openvino",), ".mindir": ("mindspore",)}
FORMATS = {"onnxruntime": "onnx", "opencv": "onnx", "openvino": "openvino", "mindspore": "mindir"}


class OpenModel(NamedTuple):
    path: Path
    backend: Backend
    imgsz: int

    def runtime(self) -> dict[str, Any]:
        return {"backend": self.backend.name, "device": self.backend.device.to_dict()}


def open_model(settings: InferenceSettings, takes_textures: bool = False) -> OpenModel:
    device = describe_device(settings)
    if device.enable_gl_texture and not takes_textures:
        raise InputError("a texture lives inside the program that made it. Use enable_gl_texture in lookonce.load.")
    if settings.dnn and settings.backend not in ("auto", "opencv"):
        raise InputError(
            f"--dnn means --backend opencv, which contradicts --backend {settings.backend}. Give only one."
        )
    path = choose_weights(settings.weights)
    backend = open_backend(path, "opencv" if settings.dnn else settings.backend, device, settings.mindspore_python)
    imgsz = choose_imgsz(settings.imgsz, backend.card, path)
    if settings.square and not backend.card.size:
        backend.card = replace(backend.card, size=(imgsz, imgsz))
    inside = backend.card.nms
    if inside and (settings.conf_thres < inside["conf_thres"] or settings.iou_thres > inside["iou_thres"]):
        warn(
            f"{path} has NMS inside, at confidence {inside['conf_thres']} and IoU {inside['iou_thres']}. "
            "What that drops, looser thresholds cannot bring back."
        )
    return OpenModel(path, backend, imgsz)


def detection_nms(settings: DetectSettings, names: Sequence[str]) -> Nms:
    classes = tuple(_class_id(word, names) for word in settings.classes)
    return Nms(
        settings.conf_thres, settings.iou_thres, settings.max_det, agnostic=settings.agnostic_nms, classes=classes
    )


def choose_imgsz(asked: int | None, card: Card, path: Path) -> int:
    imgsz = fit_imgsz(asked or card.imgsz, card.stride)
    if card.size and imgsz != max(card.size):
        raise InputError(
            f"{path}: takes only {card.size[1]}x{card.size[0]}, not --imgsz {imgsz}. Leave that out, "
            "or export again with that --imgsz or with --dynamic."
        )
    return imgsz


def open_backend(path: Path, name: str, device: DeviceInfo, mindspore_python: str | None) -> Backend:
    """Each runtime is imported only if it is the one chosen."""
    suffix = path.suffix.lower()
    able = BACKENDS.get(suffix, ("torch",))
    if suffix in (".engine", ".tflite", ".pb", ".mlmodel"):
        raise InputError(f"{path}: Lookonce does not run {suffix} files. Give the ONNX export that it was made from.")
    if name == "auto":
        wants_opencv = device.device_type == "opencl" or not find_spec("onnxruntime")
        name = "opencv" if "opencv" in able and wants_opencv and device.device_type != "tensorrt" else able[0]
    if name not in able:
        fix = f"export.py --include {FORMATS[name]} makes one" if name in FORMATS else "give the checkpoint"
        raise InputError(f"{path}: is not a file for {name}; {fix}. This one runs with --backend {' or '.join(able)}.")

    backend: Backend
    if name == "torch":
        from utils.inference.backends.torch_backend import TorchBackend, TorchScriptBackend

        return TorchScriptBackend(path, device) if suffix == ".torchscript" else TorchBackend.open(path, device)
    if name == "onnxruntime":
        from utils.inference.backends.onnx_runtime import OnnxRuntimeBackend

        backend = OnnxRuntimeBackend(path, device)
    elif name == "opencv":
        from utils.inference.backends.opencv import OpenCvBackend

        backend = OpenCvBackend(path, device)
    elif name == "openvino":
        from utils.inference.backends.open_vino import OpenVinoBackend

        backend = OpenVinoBackend(path, device)
    else:
        from utils.inference.backends.mindspore import MindSporeBackend

        backend = MindSporeBackend(path, device, mindspore_python)
    log(f"Back end: {backend.name} on {backend.device}")
    return backend


def _class_id(word: str, names: Sequence[str]) -> int:
    """For --classes. A number is an id, as in YOLOv5; anything else is a name."""
    if word.isdecimal() and int(word) < len(names):
        return int(word)
    if word not in names:
        raise InputError(f"--classes {word}: the model's class ids are 0 to {len(names) - 1}. {suggest(word, names)}")
    return names.index(word)
