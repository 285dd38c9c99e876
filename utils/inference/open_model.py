"""From a file and settings to a back end that is ready to run."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from utils.boxes import Floats
from utils.devices.description import DeviceInfo, describe_device
from utils.errors import InputError, suggest
from utils.images import Pixels
from utils.inference.backends.ensemble import Ensemble
from utils.inference.card import Card
from utils.inference.detections import Detections
from utils.inference.letterbox import fit_imgsz, round_up
from utils.inference.nms import Nms
from utils.inference.predict import Backend
from utils.inference.tiles import predict_framed
from utils.logs import log, warn
from utils.runs import choose_weights
from utils.setting_types import parse_threshold
from utils.settings import DetectSettings, InferenceSettings
from utils.tiling import Framing
from utils.yaml_files import Node

# By a file's suffix, the usual one first. Any other file is a checkpoint, for torch.
BACKENDS = {".onnx": ("onnxruntime", "opencv", "openvino"), ".xml": ("openvino",), ".mindir": ("mindspore",)}
USUAL_CONF = 0.25  # for the classes that --conf does not name
FORMATS = {"onnxruntime": "onnx", "opencv": "onnx", "openvino": "openvino", "mindspore": "mindir"}


class OpenModel(NamedTuple):
    path: Path  # of an ensemble, the first
    backend: Backend
    framing: Framing
    augment: bool

    def detect(self, images: Sequence[Pixels], sizes: Sequence[tuple[int, int]], nms: Nms) -> list[Detections]:
        """Each image is scaled to `framing.long_side` of its original size."""
        return predict_framed(self.backend, images, sizes, nms, self.framing, self.augment)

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
    paths = [choose_weights(each) for each in settings.weights or [""]]
    name = "opencv" if settings.dnn else settings.backend
    members = [open_backend(path, name, device, settings.mindspore_python) for path in paths]
    backend = Ensemble(members, paths) if len(members) > 1 else members[0]
    framing = choose_framing(settings, backend.card, paths[0])
    if not backend.card.size and (settings.square or len(set(settings.imgsz)) > 1):
        sides = [round_up(side, backend.card.stride) for side in settings.imgsz or [framing.imgsz]]
        backend.card = replace(backend.card, size=(sides[-1], sides[0]))
    return OpenModel(paths[0], backend, framing, settings.augment)


def choose_framing(settings: InferenceSettings, card: Card, path: Path) -> Framing:
    if len(settings.imgsz) > 2:
        raise InputError("--imgsz takes one side, or a height and a width.")
    sides = [fit_imgsz(side, card.stride) for side in settings.imgsz or [card.imgsz]]
    if card.size and (max(sides) != max(card.size) or (len(sides) == 2 and sides != [*card.size[::-1]])):
        raise InputError(
            f"{path}: takes only {card.size[1]}x{card.size[0]}, not --imgsz {' '.join(map(str, sides))}. "
            "Leave that out, or export again with that --imgsz or with --dynamic."
        )
    overlap = settings.tile_overlap or card.settings.get("tile_overlap") or Framing(0).overlap
    return Framing.of(max(sides), settings.tile or card.settings.get("tile"), overlap)


def detection_nms(settings: DetectSettings, card: Card) -> Nms:
    classes = tuple(_class_id(word, card.names, "--classes") for word in settings.classes)
    thresholds = _thresholds(settings.conf_thres, card)
    return checked_nms(
        Nms(thresholds, settings.iou_thres, settings.max_det, agnostic=settings.agnostic_nms, classes=classes), card
    )


def checked_nms(nms: Nms, card: Card) -> Nms:
    inside = card.nms
    if inside and (np.min(nms.conf_thres) < inside["conf_thres"] or nms.iou_thres > inside["iou_thres"]):
        warn(
            f"this export has NMS inside, at confidence {inside['conf_thres']} and IoU {inside['iou_thres']}. "
            "What that drops, looser thresholds cannot bring back."
        )
    return nms


def _thresholds(words: Sequence[str], card: Card) -> float | Floats:
    """For --conf: a number or 'auto' for all classes, and then those that are named."""
    pairs = [parse_threshold(Node.of(word, "--conf-thres")) for word in words]
    general = [value for name, value in pairs if name is None] or [USUAL_CONF]
    if len(general) > 1:
        raise InputError(f"--conf-thres {' '.join(words)}: give one value for all classes, and name the rest: cat=0.3")
    if general[0] is None and not card.thresholds:
        raise InputError(
            "--conf-thres auto: these weights hold no thresholds. val.py --thresholds f1 writes a copy that does."
        )
    if general[0] is not None and len(pairs) == 1 and pairs[0][0] is None:
        return general[0]
    values = np.array(
        [card.thresholds.get(name, USUAL_CONF) if general[0] is None else general[0] for name in card.names]
    )
    for name, value in pairs:
        if name is not None:
            values[_class_id(name, card.names, "--conf-thres")] = value
    return values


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


def _class_id(word: str, names: Sequence[str], flag: str) -> int:
    """A number is an id, as in YOLOv5; anything else is a name."""
    if word.isdecimal() and int(word) < len(names):
        return int(word)
    if word not in names:
        raise InputError(f"{flag} {word}: the model's class ids are 0 to {len(names) - 1}. {suggest(word, names)}")
    return names.index(word)
