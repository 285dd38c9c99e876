"""From a file and settings to a back end that is ready to run."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from utils.devices.description import DeviceInfo, describe_device
from utils.errors import InputError
from utils.images import Pixels
from utils.inference.backends.ensemble import Ensemble
from utils.inference.card import Card
from utils.inference.class_settings import ambiguity_notes, conf_thresholds, exported_thresholds, find_class
from utils.inference.detections import Detections
from utils.inference.letterbox import fit_imgsz, round_up
from utils.inference.nms import Nms
from utils.inference.predict import Backend
from utils.inference.tiles import predict_framed
from utils.logs import log, warn
from utils.runs import choose_weights
from utils.settings import DetectSettings, InferenceSettings
from utils.tiling import Framing

# By a file's suffix, the usual one first. Any other file is a checkpoint, for torch.
BACKENDS = {".onnx": ("onnxruntime", "opencv", "openvino"), ".xml": ("openvino",), ".mindir": ("mindspore",)}
FORMATS = {"onnxruntime": "onnx", "opencv": "onnx", "openvino": "openvino", "mindspore": "mindir"}


class OpenModel(NamedTuple):
    path: Path  # of an ensemble, the first
    backend: Backend
    framing: Framing
    augment: bool
    exported_size: tuple[int, int] | None = None  # the one width and height that its file takes, if it has one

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
    backend = members[0]
    if len(members) > 1:
        backend = Ensemble(members, paths)
        log(
            f"These {len(members)} weights run as one ensemble: their boxes are pooled before NMS. "
            "To score two of them against each other, use val.py --compare."
        )
    card = backend.card
    if isinstance(settings, DetectSettings):
        for note in ambiguity_notes(settings.conf_thres, settings.classes, card.names):
            log(note)
    return with_settings(OpenModel(paths[0], backend, Framing(card.imgsz), False, card.size), settings)


def with_settings(model: OpenModel, settings: InferenceSettings) -> OpenModel:
    """The model at these settings' size, tiles and augmentation. `model` is not changed: threads may be using it."""
    card = replace(model.backend.card, size=model.exported_size)
    framing = choose_framing(settings, card, model.path)
    if not card.size and (settings.square or len(set(settings.imgsz)) > 1):
        sides = [round_up(side, card.stride) for side in settings.imgsz or [framing.imgsz]]  # height first
        card = replace(card, size=(sides[-1], sides[0]))
    backend = model.backend
    if card.size != backend.card.size:
        backend = copy(backend)  # it shares the network and the locks
        backend.card = card
    return model._replace(backend=backend, framing=framing, augment=settings.augment)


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
    classes = tuple(find_class(word, card.names, "--classes") for word in settings.classes)
    thresholds = conf_thresholds(settings.conf_thres, card)
    return checked_nms(
        Nms(thresholds, settings.iou_thres, settings.max_det, agnostic=settings.agnostic_nms, classes=classes), card
    )


def checked_nms(nms: Nms, card: Card) -> Nms:
    if not card.nms:
        return nms
    conf_inside, iou_inside = exported_thresholds(card), card.nms["iou_thres"]
    if np.any(nms.conf_thres < conf_inside) or nms.iou_thres > iou_inside:
        lowest, highest = np.min(conf_inside), np.max(conf_inside)
        confidence = f"{lowest:g}" if lowest == highest else f"{lowest:g} to {highest:g} by class,"
        warn(
            f"this export has NMS inside, at confidence {confidence} and IoU {iou_inside}. "
            "What that drops, looser thresholds cannot bring back."
        )
    return nms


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
