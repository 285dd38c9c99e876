"""Write a detector for other runtimes. Each export is loaded again and compared with its source.

python export.py --weights runs/train/exp --include onnx openvino
python export.py --weights runs/train/exp --include openvino --int8
python export.py --weights runs/train/exp --dynamic --nms --conf auto
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
from utils.core.extras import require
from utils.core.files import typed_path, write_atomic
from utils.core.logs import log, warn
from utils.core.shell import shell_join
from utils.errors import InputError, LookonceError
from utils.settings.cli import run_command, typed_as
from utils.settings.parser import Parser
from utils.settings.resolve import flag_name, resolve_settings
from utils.settings.schema import ExportSettings, RuntimeSettings
from utils.storage.run_folders import choose_weights

if TYPE_CHECKING:
    from utils.core.images import Pixels
    from utils.export.graph import Graph
    from utils.storage.card import ModelCard

# What a format cannot hold.
UNABLE = {
    "torchscript": ("int8", "nms"),
    "openvino": ("half",),
    "mindir": ("int8", "nms", "half", "dynamic"),
    "edgetpu": ("half", "dynamic", "nms"),
}
CONVERTER_FLAGS = {"engine": ("workspace", "timing_cache", "verbose"), "coreml": ("mlmodel",)}
NMS_FLAGS = ("conf_thres", "iou_thres", "max_det", "agnostic_nms")
FAINT = 0.1  # a best score under this is no object


def run(**flags: Any) -> list[str]:
    """Export with these flags, named as under `export` in configs/default.yaml. Returns the paths written."""
    return [each["path"] for each in report(**flags)["exports"]]


def report(**flags: Any) -> dict[str, Any]:
    """Export, and return what --json prints."""
    settings = resolve_settings(ExportSettings, translate("export", flags))
    formats = plan_formats(settings)
    paths = [choose_weights(each) for each in settings.weights or [""]]
    if settings.out and len({path.stem for path in paths}) < len(paths):
        raise InputError("--out: several of the weights have one name, so their exports would too. Leave --out out.")
    results = [export(settings, formats, path) for path in paths]
    return {
        "exports": [each for exports, _ in results for each in exports],
        "commands": [each for _, commands in results for each in commands],
    }


def export(settings: ExportSettings, formats: Sequence[str], weights: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """-> a record of each file written, and the commands of the converters for other formats."""
    from utils.devices.description import DeviceInfo
    from utils.export.compare import difference, milliseconds, most_objects
    from utils.export.converters import CONVERTERS, converter_command, write_calibration
    from utils.export.formats import OWN_FORMATS
    from utils.export.graph import Graph
    from utils.export.pictures import choose_pictures
    from utils.inference.backends.torch_backend import TorchBackend
    from utils.inference.loading import open_backend
    from utils.settings.runtime import describe_device

    device = describe_device(resolve_settings(RuntimeSettings, {"device": settings.device}))
    source = TorchBackend.open(weights, DeviceInfo())
    card = export_card(source.card, settings)
    calibration, candidates = choose_pictures(settings, card, weights)
    chosen, best_score = most_objects(source, [each.batch for each in candidates])
    picture, batch = candidates[chosen].path, candidates[chosen].batch.repeat(card.batch_size or 1, axis=0)
    if best_score < FAINT:
        warn(f"the model finds nothing in {picture}, so the check is weak. Name pictures of its objects with --data.")
    source_ms = milliseconds(source, batch)

    folder = typed_path(settings.out) if settings.out else weights.parent
    stem = weights.stem + ("_int8" if settings.int8 else "")
    exports = []
    # An export gets its place only once it has passed, so a failure leaves an earlier one whole.
    with tempfile.TemporaryDirectory() as scratch:
        write = writer(Graph(source.model, card), settings, [each.batch for each in calibration], Path(scratch))
        for name in formats:
            file = Path(f"{stem}_openvino_model", f"{stem}.xml") if name == "openvino" else Path(f"{stem}.{name}")
            staged = Path(scratch, name) / file
            staged.parent.mkdir(parents=True)
            write(name, staged)
            backend = open_backend(staged, "auto", device, settings.mindspore_python)
            gap = difference(source, backend, batch)
            gaps = f"scores differ by {gap.score:.2g} and boxes by {gap.box:.2g} of their size"
            if not gap.allowed(card.precision):
                fix = "Try another --opset." if card.precision == "fp32" else "Export without --half or --int8."
                raise LookonceError(f"the {name} export disagrees with {weights} on {picture}: {gaps}. {fix}")
            for part in staged.parent.iterdir():
                write_atomic(folder / file.with_name(part.name), part.read_bytes())
            path, ms = folder / file.parts[0], milliseconds(backend, batch)
            log(
                f"{path}: {gaps} on {picture.name}; {ms:.1f} ms per image, where torch on the CPU takes {source_ms:.1f}"
            )
            figures = {"score_difference": gap.score, "box_difference": gap.box, "ms": ms, "torch_ms": source_ms}
            exports.append({"weights": str(weights), "format": name, "path": str(path), **figures})

    if "edgetpu" in settings.include:
        write_calibration(folder / f"{stem}.onnx", [picture.batch for picture in calibration])
    others = [name for name in settings.include if name not in OWN_FORMATS]
    commands = [converter_command(name, folder / f"{stem}.onnx", card, settings) for name in others]
    for name, command in zip(others, commands, strict=True):
        log(f"For {name}, run this with {CONVERTERS[name]}:\n  {command}")
    next_flags = ["--weights", str(path), "--source", "path/to/images"]
    if card.nms and "class_thresholds" in card.nms:
        next_flags += ["--conf", *map(str, settings.conf_thres)]
    log(f"Next: {typed_as('detect')} {shell_join(next_flags)}")
    return exports, commands


def plan_formats(settings: ExportSettings) -> list[str]:
    """The formats that we write ourselves, once the flags and the installed packages are known to allow them."""
    from utils.export.formats import OWN_FORMATS

    formats: list[str] = [name if name in OWN_FORMATS else "onnx" for name in settings.include]
    formats = list(dict.fromkeys(formats + ["torchscript"] * ("coreml" in settings.include)))
    if not formats:
        raise InputError("--include is empty. Name a format, such as onnx.")
    if len(settings.imgsz) > 2:
        raise InputError("--imgsz takes one side, or a height and a width.")
    if settings.half and settings.int8:
        raise InputError("--half and --int8 exclude each other. Give one.")
    if settings.int8 and settings.opset < 13:
        raise InputError("--int8 needs --opset 13 or more.")
    if settings.int8 and (other := next((name for name in settings.include if name not in OWN_FORMATS), None)):
        raise InputError(f"--int8: the converter for {other} quantizes by its own rules. Leave it out here.")
    for name in [*formats, *settings.include]:
        if flag := next((flag for flag in UNABLE.get(name, ()) if getattr(settings, flag)), None):
            raise InputError(f"{name} cannot be exported with --{flag}. Leave that out, or use --include onnx.")
    for name, keys in CONVERTER_FLAGS.items():
        if name not in settings.include and (unused := [flag_name(key) for key in keys if getattr(settings, key)]):
            warn(f"{' and '.join(unused)}: only for --include {name}, so not used.")
    defaults = resolve_settings(ExportSettings, {})
    if not settings.nms and (
        unused := [flag_name(key) for key in NMS_FLAGS if getattr(settings, key) != getattr(defaults, key)]
    ):
        warn(f"{' and '.join(unused)}: only with --nms, so not used.")
    packages = [] if formats == ["torchscript"] else ["onnx", "onnxruntime"]
    if "openvino" in formats:
        packages.append("openvino")
    require("this export", *packages)
    return formats


def export_card(card: ModelCard, settings: ExportSettings) -> ModelCard:
    from utils.inference.letterbox import fit_imgsz

    sides = [fit_imgsz(side, card.stride) for side in settings.imgsz or [card.imgsz]]
    return replace(
        card,
        imgsz=max(sides),
        size=None if settings.dynamic else (sides[-1], sides[0]),
        batch_size=None if settings.dynamic else settings.batch_size,
        precision="fp16" if settings.half else "int8" if settings.int8 else "fp32",
        layout=settings.layout,
        nms=nms_settings(card, settings) if settings.nms else None,
    )


def nms_settings(card: ModelCard, settings: ExportSettings) -> dict[str, Any]:
    """As the export's metadata stores them."""
    from utils.inference.class_settings import ambiguity_notes, conf_thresholds

    thresholds = conf_thresholds(settings.conf_thres, card)
    for note in ambiguity_notes(settings.conf_thres, (), card.names):
        log(note)
    nms = {"iou_thres": settings.iou_thres, "max_det": settings.max_det, "agnostic": settings.agnostic_nms}
    if isinstance(thresholds, float):
        return {"conf_thres": thresholds, **nms}
    return {"conf_thres": float(thresholds.min()), **nms, "class_thresholds": thresholds.tolist()}


def writer(
    graph: Graph, settings: ExportSettings, calibration: list[Pixels], scratch: Path
) -> Callable[[str, Path], None]:
    """A function that writes one format to a path. The ONNX file that several start from is made once."""
    from utils.export.formats import write_mindir, write_openvino
    from utils.export.graph import torchscript_bytes

    @cache
    def onnx_file(name: str = "onnx") -> Path:
        from utils.export.int8 import quantize
        from utils.export.onnx_file import onnx_bytes, to_onnx

        model = to_onnx(graph, settings.opset)
        if settings.int8:
            # ONNX Runtime has 8-bit kernels only where a convolution's output is quantized too.
            quantize(model, graph.card, calibration, outputs=name == "onnx")
        (scratch / f"{name}.onnx").write_bytes(onnx_bytes(model, graph.card))
        return scratch / f"{name}.onnx"

    def write(name: str, path: Path) -> None:
        if name == "openvino":
            write_openvino(onnx_file(name) if settings.int8 else onnx_file(), graph.card, path)
        elif name == "mindir":
            write_mindir(onnx_file(), graph.card, path, settings.mindspore_python)
        else:
            path.write_bytes(torchscript_bytes(graph) if name == "torchscript" else onnx_file().read_bytes())

    return write


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(ExportSettings, __doc__, yolov5_flags("export")), report, argv)


if __name__ == "__main__":
    sys.exit(main())
