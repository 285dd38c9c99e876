"""The export for browsers: a folder with the networks, ONNX Runtime Web, and the module and page from web_page/."""

from __future__ import annotations

import hashlib
import json
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from utils.core.crops import CROP_SIDE, DETECTOR_SPREAD, MARGIN, SHORTEST_SIDE
from utils.core.extras import PYTHON
from utils.core.files import visible_files, write_atomic
from utils.core.geometry.keypoints import CONFIDENT
from utils.core.geometry.task_spec import SHAPE_TITLES
from utils.core.images import PAD_VALUE
from utils.core.input_spec import FULL_SIXTEEN_BITS
from utils.core.logs import log
from utils.core.shell import shell_quote
from utils.devices.description import DeviceInfo
from utils.errors import InputError
from utils.export.web_runtime import runtime_files
from utils.inference.backends.onnx_runtime import OnnxRuntimeBackend
from utils.inference.nms import DETECT_MAX_DET, MAX_CANDIDATES
from utils.inference.options import DEFAULT_CONF, conf_thresholds
from utils.inference.second_look import DETAIL, LOWEST_CONFIDENCE, MOST_TRUST, SecondLook, SecondStage
from utils.settings.schema import ExportSettings
from utils.storage.card import ModelCard
from utils.tasks.drawing import class_color

if TYPE_CHECKING:
    from utils.export.compare import ExportCheck
    from utils.export.graph import Traced
    from utils.export.writer import ExportWriter

PAGE = Path(__file__).with_name("web_page")
FORMAT = 1  # of model.json; lookonce.js has the same number
MODEL, LOOK = "model.onnx", "look.onnx"
CPU = DeviceInfo().chosen("cpu")


def check_web(card: ModelCard) -> None:
    """Refuse a model for which the browser would not give Python's detections."""
    if card.task.name not in ("boxes", "keypoints"):
        reason = f"is only for upright boxes and keypoints, and this model has {SHAPE_TITLES[card.task.name]}"
    elif card.tile:
        reason = "does not cut images into tiles, and this model was trained on tiles"
    elif card.input_spec.dtype != "uint8" and card.input_spec != FULL_SIXTEEN_BITS:
        reason = "gets only 8 bits of an image from the browser, and this model was trained on deeper ones"
    else:
        return
    raise InputError(f"--include web {reason}. Let your page call serve.py instead.")


def export_web(
    plain: ExportWriter, check: ExportCheck, settings: ExportSettings, parent: Path
) -> tuple[Path, dict[str, float]]:
    """Write the folder, once its networks agree with their source. Returns it, and the figures of the check."""
    from utils.export.graph import Graph, LookGraph  # these load torch

    assert isinstance(plain.graph, Graph)
    files = runtime_files() | {path.name: path.read_bytes() for path in visible_files(PAGE)}
    # With a free size, a 4:3 picture takes a quarter less time than a square, and is padded as for the checkpoint.
    card = replace(plain.graph.card, size=None, batch_size=None, layout="yolov8", nms=None)
    staged = _staged(plain, plain.graph, card.without_look(), MODEL)
    backend = OnnxRuntimeBackend(staged, CPU)
    difference = check.verify(backend, "web")
    files[MODEL] = staged.read_bytes()

    if card.second_look:
        graph = LookGraph(plain.graph.model, batch_size=1)  # a larger batch would be filled up with repeats
        staged_look = _staged(plain, graph, graph.card, LOOK)
        inner = OnnxRuntimeBackend(staged_look, CPU)
        look = SecondLook(lambda crops: inner.run_images(crops)[0], card.second_look, card.task, len(card.names))
        check.verify_look(SecondStage(backend, card, staged, look), "web")
        files[LOOK] = staged_look.read_bytes()

    files["model.json"] = json.dumps(_description(card, settings, files), indent=1).encode()
    folder = parent / f"{plain.stem}_web"
    for name, content in files.items():
        write_atomic(folder / name, content)
    if LOOK not in files:
        (folder / LOOK).unlink(missing_ok=True)  # an earlier export's
    figures = check.report(backend, folder, difference)
    log("That time is of ONNX Runtime in Python. A browser takes longer, and the page shows how long.")
    return folder, figures


def next_command(folder: Path) -> str:
    server = f"{PYTHON} -m http.server --bind 127.0.0.1 --directory {shell_quote(str(folder))}"
    return f"Next, to try the page at http://127.0.0.1:8000: {server}"


def _staged(plain: ExportWriter, graph: Traced, card: ModelCard, name: str) -> Path:
    graph = copy(graph)
    graph.card = card
    return replace(plain, graph=graph, scratch=plain.scratch / "web" / name).stage("onnx")


def _description(card: ModelCard, settings: ExportSettings, files: dict[str, bytes]) -> dict[str, Any]:
    """model.json: the card, and each constant that the module shares with Python."""

    def address(name: str) -> str:
        """It changes with the file, so that a browser never runs a cached network under a later model's names."""
        return f"{name}?{hashlib.sha256(files[name]).hexdigest()[:16]}"

    def by_class(thresholds: dict[str, float]) -> list[float]:
        return [thresholds.get(name, DEFAULT_CONF) for name in card.names]

    look, points = card.second_look, card.task.keypoints
    conf = np.asarray(conf_thresholds(settings.conf_thres, card)).tolist()
    conf_without_look = np.asarray(conf_thresholds(settings.conf_thres, card.without_look())).tolist()
    return {
        "format": FORMAT,
        "names": card.names,
        "colors": ["#{:02x}{:02x}{:02x}".format(*class_color(class_id)) for class_id in range(len(card.names))],
        "keypoints": points and {"count": points.count, "skeleton": points.skeleton, "confident": CONFIDENT},
        "imgsz": card.imgsz,
        "stride": card.stride,
        "centered": card.centered,
        "padValue": PAD_VALUE,
        "iou": settings.iou_thres,
        "maxDet": settings.max_det or card.max_det(DETECT_MAX_DET),
        "agnostic": settings.agnostic_nms,
        "maxCandidates": MAX_CANDIDATES,
        "network": address(MODEL),
        "conf": conf_without_look,
        "thresholds": by_class(card.without_look().thresholds),
        "look": look
        and {
            "network": address(LOOK),
            "conf": conf,
            "thresholds": by_class(card.thresholds),
            "classes": look.classes,
            "mostCrops": look.most_crops,
            "trust": look.trust,
            "fullSureness": look.full_sureness,
            "mostTrust": MOST_TRUST,
            "lowestConfidence": LOWEST_CONFIDENCE,
            "detail": DETAIL,
            "cropSide": CROP_SIDE,
            "margin": MARGIN,
            "shortestSide": SHORTEST_SIDE,
            "detectorSpread": DETECTOR_SPREAD,
        },
    }
