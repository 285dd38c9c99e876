"""From export.py's settings to what its steps take: the formats to write, and the export's metadata."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from utils.core.extras import require
from utils.core.geometry.task_spec import SHAPE_TITLES
from utils.core.logs import warn
from utils.errors import InputError
from utils.export.converters import CONVERTERS
from utils.export.web import check_web
from utils.inference.letterbox import input_sides
from utils.inference.nms import VAL_MAX_DET
from utils.inference.options import conf_thresholds
from utils.settings.declaring import flag_name
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ExportSettings
from utils.storage.card import ModelCard

# By format.
UNSUPPORTED_FLAGS = {
    "torchscript": ("int8", "nms"),
    "openvino": ("half",),
    "ncnn": ("int8", "nms", "half", "dynamic"),
    "tflite": ("nms", "half", "dynamic"),
    "web": ("half",),
    "mindir": ("int8", "nms", "half", "dynamic"),
    "edgetpu": ("half", "dynamic", "nms"),
}
ONNX_PACKAGES = ("onnx", "onnxruntime")
PACKAGES = {  # by format, where they are not those of ONNX
    "torchscript": (),
    "openvino": (*ONNX_PACKAGES, "openvino"),
    "ncnn": ("ncnn", "pnnx"),
    "tflite": (*ONNX_PACKAGES, "ai_edge_litert"),
}


def plan_formats(settings: ExportSettings) -> list[str]:
    """The formats that we write ourselves, once the flags and the installed packages are known to allow them."""
    formats: list[str] = ["onnx" if name in CONVERTERS else name for name in settings.include]
    if "coreml" in settings.include:  # its converter starts from the TorchScript file, and the others from ONNX
        formats.append("torchscript")
    formats = list(dict.fromkeys(formats))
    _check_flags(settings, formats)
    _warn_of_unused_flags(settings)
    packages = [package for name in formats for package in PACKAGES.get(name, ONNX_PACKAGES)]
    require("this export", *dict.fromkeys(packages))
    return formats


def export_card(card: ModelCard, settings: ExportSettings) -> ModelCard:
    """The export's metadata, from its source's."""
    if card.task.has_shapes and (settings.nms or {"mindir", "edgetpu"} & set(settings.include)):
        raise InputError(
            f"--nms, mindir and edgetpu are only for upright boxes, and this model has {SHAPE_TITLES[card.task.name]}. "
            "Use another format, such as --include onnx, without --nms."
        )
    if "web" in settings.include:
        check_web(card)
    sides = input_sides(settings.imgsz, card)
    height, width = sides[0], sides[-1]
    precision = "fp32"
    if settings.half:
        precision = "fp16"
    elif settings.int8:
        precision = "int8"
    card = card.without_look() if settings.refine is False else card
    return replace(
        card,
        imgsz=max(sides),
        size=None if settings.dynamic else (width, height),
        batch_size=None if settings.dynamic else settings.batch_size,
        precision=precision,
        layout=settings.layout,
        nms=_nms_metadata(card, settings) if settings.nms else None,
    )


def _check_flags(settings: ExportSettings, formats: Sequence[str]) -> None:
    if not formats:
        raise InputError("--include is empty. Name a format, such as onnx.")
    if settings.half and settings.int8:
        raise InputError("--half and --int8 exclude each other. Give one.")
    if settings.int8 and settings.opset < 13:
        raise InputError("--int8 needs --opset 13 or more.")
    if "ncnn" in formats and settings.batch_size > 1:
        raise InputError("ncnn takes one image at a time. Leave --batch-size out, or use --include onnx.")
    for name in settings.include:
        if settings.int8 and name in CONVERTERS:
            raise InputError(f"--int8: the converter for {name} quantizes by its own rules. Leave it out here.")
    for format_name in [*formats, *settings.include]:
        for flag in UNSUPPORTED_FLAGS.get(format_name, ()):
            if getattr(settings, flag):
                raise InputError(
                    f"{format_name} cannot be exported with --{flag}. Leave that out, or use --include onnx."
                )


def _warn_of_unused_flags(settings: ExportSettings) -> None:
    defaults = resolve_settings(ExportSettings, {})
    for is_used, condition, keys in (
        ("engine" in settings.include, "for --include engine", ("workspace", "timing_cache", "verbose")),
        ("coreml" in settings.include, "for --include coreml", ("mlmodel",)),
        (
            settings.nms or "web" in settings.include,
            "with --nms, or for --include web",
            ("conf_thres", "iou_thres", "max_det", "agnostic_nms"),
        ),
    ):
        given = [flag_name(key) for key in keys if getattr(settings, key) != getattr(defaults, key)]
        if given and not is_used:
            warn(f"{' and '.join(given)}: only {condition}, so not used.")


def _nms_metadata(card: ModelCard, settings: ExportSettings) -> dict[str, Any]:
    thresholds = conf_thresholds(settings.conf_thres, card)
    max_det = settings.max_det or card.max_det(VAL_MAX_DET)
    nms = {"iou_thres": settings.iou_thres, "max_det": max_det, "agnostic": settings.agnostic_nms}
    if isinstance(thresholds, float):
        return {"conf_thres": thresholds, **nms}
    return {"conf_thres": float(thresholds.min()), **nms, "class_thresholds": thresholds.tolist()}
